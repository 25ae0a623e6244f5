"""What a mod can reach through `$`. Each noun has a file in `nouns/`, found by its name."""
