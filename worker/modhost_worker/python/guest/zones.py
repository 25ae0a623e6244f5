"""Named time zones. They are read before the snapshot, so all mods share one copy."""

import binascii
import io
import json
from typing import Any


def read_zones() -> dict[str, bytes]:
    """The build puts a JSON object of each zone's TZif data, in base64, beside this file."""
    with open(__file__.removesuffix(".py") + ".json", "rb") as file:
        encoded = json.load(file)
    decoded = {text: binascii.a2b_base64(text) for text in set(encoded.values())}
    return {name: decoded[text] for name, text in encoded.items()}


def install_zones(zones: dict[str, bytes]) -> None:
    import zoneinfo

    def load_tzdata(key: str) -> io.BytesIO:
        if key not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")
        return io.BytesIO(zones[key])

    library: Any = zoneinfo
    library.reset_tzpath([])
    library._common.load_tzdata = load_tzdata
    library.available_timezones = lambda: set(zones)
