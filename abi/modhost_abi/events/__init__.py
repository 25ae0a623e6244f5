"""The events and calls that exist, the shapes that they take, and matching them."""
