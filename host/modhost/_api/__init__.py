"""The public classes. They wire the layers below together."""
