import random
from datetime import UTC, datetime
from importlib import resources
from zoneinfo import ZoneInfo

import pytest

SCRIPT = """
export function register(on) {
  on('tool.call', ($, e) => {
    const show = ([zone, seconds]) =>
      new Date(seconds * 1000).toLocaleString(e.locale, { timeZone: zone, ...e.options })
    try {
      return { result: e.cases.map(show) }
    } catch (error) {
      return { result: String(error) }
    }
  })
}
"""
PYTHON = """
from datetime import datetime
from zoneinfo import ZoneInfo

def register(on):
    @on("tool.call")
    def show(api, e, next):
        local = (datetime.fromtimestamp(seconds, ZoneInfo(zone)) for zone, seconds in e["cases"])
        return {"result": [f"{each:%Y-%m-%d %H:%M:%S}" for each in local]}
"""
JULY = int(datetime(2027, 7, 1, 12, tzinfo=UTC).timestamp())


def packaged_zone(name):
    with resources.files("tzdata").joinpath("zoneinfo", name).open("rb") as file:
        return ZoneInfo.from_file(file)


def next_change(zone, start):
    """The first second of another offset, if half a year later has one."""
    low, high = start, start + 182 * 86_400
    before = datetime.fromtimestamp(low, zone).utcoffset()
    while high - low > 1:
        middle = (low + high) // 2
        same = datetime.fromtimestamp(middle, zone).utcoffset() == before
        low, high = (middle, high) if same else (low, middle)
    return high


@pytest.mark.parametrize(("file", "source"), [("clock.py", PYTHON), ("clock.js", SCRIPT)])
def test_every_zone_agrees_with_zoneinfo(modkit, write, file, source):
    chance, cases, expected = random.Random(1), [], []
    for name in resources.files("tzdata").joinpath("zones").read_text().split():
        zone = packaged_zone(name)
        for start in chance.randrange(-(10**9), JULY), JULY + chance.randrange(10**9):
            for seconds in (change := next_change(zone, start)) - 1, change:
                cases.append([name, seconds])
                expected.append(f"{datetime.fromtimestamp(seconds, zone):%Y-%m-%d %H:%M:%S}")
    modkit.load(write(file, source))
    assert modkit.call("Show", cases=cases, locale="sv-SE")["result"] == expected


@pytest.mark.parametrize(
    ("locale", "zone", "width", "name"),
    [
        ("en-US", "america/new_york", "short", "EDT"),
        ("en-US", "Europe/Berlin", "short", "GMT+2"),
        ("en-GB", "Europe/Berlin", "short", "CEST"),
        ("en-US", "Europe/Berlin", "long", "Central European Summer Time"),
        ("en-US", "Asia/Kathmandu", "longOffset", "GMT+05:45"),
        ("en-US", "America/Havana", "short", "GMT-4"),
    ],
)
def test_zones_are_named(modkit, write, locale, zone, width, name):
    modkit.load(write("clock.js", SCRIPT))
    shown = modkit.call(
        "Show", cases=[[zone, JULY]], locale=locale, options={"timeZoneName": width}
    )
    assert shown["result"][0].endswith(f" {name}")


def test_a_locale_that_is_not_served_is_an_error(modkit, write):
    def show(locale, **options):
        return modkit.call("Show", cases=[["UTC", JULY]], locale=locale, options=options)["result"]

    modkit.load(write("clock.js", SCRIPT))
    for locale in "de-DE", "en-AU", "en-US-u-hc-h23":
        assert show(locale).startswith(f"RangeError: The locale {locale} is not available")
    assert show("sv-SE", month="long").startswith("RangeError")
    assert show(["de-DE", "en-GB"]) == ["01/07/2027, 12:00:00"]
