import pytest

from worker.python_driver import Mod, hook_source


@pytest.fixture
def make():
    mods = []

    def make(*arguments, **options):
        mods.append(Mod(*arguments, **options))
        return mods[-1]

    yield make
    for mod in mods:
        mod.sandbox.close()


@pytest.fixture
def hook(make):
    return lambda body, event="tool.call", **more: make(hook_source(body, event), **more).load()
