"""The `tzdata` package, as the images of the interpreters take it in."""

import base64
from pathlib import Path

import tzdata

ZONES_VERSION = tzdata.__version__.encode()  # For the key of an image.


def read_zones() -> dict[str, str]:
    """Each zone's TZif file in base64, by its name."""
    folder = Path(tzdata.__file__).parent
    names = (folder / "zones").read_text().split()
    return {
        name: base64.b64encode((folder / "zoneinfo" / name).read_bytes()).decode() for name in names
    }
