"""Where the sample mods are."""

from pathlib import Path

REDACTOR = Path(__file__).parents[2] / "mods" / "secret-redactor"
