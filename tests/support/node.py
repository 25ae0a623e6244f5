"""The npm packages that `npm ci` installs for the tests."""

from pathlib import Path

import pytest

NODE_MODULES = Path(__file__).parents[2] / "node_modules"


def needs(*packages):
    missing = [name for name in packages if not (NODE_MODULES / name).is_dir()]
    return pytest.mark.skipif(bool(missing), reason=f"it needs {', '.join(missing)}: run `npm ci`")
