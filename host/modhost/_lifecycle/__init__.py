"""Sessions and their mods through their lives: loading, admission, crashes, blame and recovery."""
