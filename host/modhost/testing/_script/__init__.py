"""The host's side of `claude-code/testing`: it runs a mod's `*.test.ts` files in the sandbox.

A test file is loaded as a mod named `test`, and its stubs are that mod's hooks. The mods under
test go through the real loader and chain, and only the bottom of the chain is the kit's own.
"""

from modhost.testing._script.records import Listener, Verdict
from modhost.testing._script.runner import TEST_LIMITS, run_tests

__all__ = ["TEST_LIMITS", "Listener", "Verdict", "run_tests"]
