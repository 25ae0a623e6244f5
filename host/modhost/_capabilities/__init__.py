"""What a mod can reach through `$`."""
