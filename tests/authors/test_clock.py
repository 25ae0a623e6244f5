from datetime import datetime

import pytest

from support import libraries


def milliseconds(moment):
    return datetime.fromisoformat(f"{moment}Z").timestamp() * 1000


@pytest.mark.parametrize("name", ["hours-py", "hours-ts"])
def test_business_hours_follow_daylight_saving(modkit, tmp_path, name):
    def is_open():
        return "result" in modkit.call("Deploy")

    modkit.load(libraries.build(name, tmp_path))
    modkit.clock.now = milliseconds("2027-03-27T07:30")  # The day before Berlin's clocks change.
    assert not is_open()
    modkit.clock.advance(24 * 3_600_000)
    assert is_open()
    modkit.clock.now = milliseconds("2027-10-30T15:30")
    assert not is_open()
    modkit.clock.advance(24 * 3_600_000)
    assert is_open()


PYTHON = """
import time
loaded = time.time() * 1000

def register(on):
    @on("tool.call")
    async def sleep(api, e, next):
        await api.clock.sleep(250)
        return {"result": [loaded, time.time() * 1000]}
"""
SCRIPT = """
const loaded = Date.now()
export function register(on) {
  on('tool.call', async ($) => (await $.clock.sleep(250), { result: [loaded, +new Date()] }))
}
"""


@pytest.mark.parametrize(("file", "source"), [("m.py", PYTHON), ("m.js", SCRIPT)], ids=["py", "js"])
def test_a_timer_fires_at_its_own_time_of_day(modkit, write, file, source):
    modkit.load(write(file, source))
    waiting = modkit.start("tool.call", {"tool": "Sleep"})
    modkit.clock.advance(1_000)
    assert waiting.result() == {"result": [0, 250]}
