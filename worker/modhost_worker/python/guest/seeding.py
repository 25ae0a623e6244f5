"""Seeds the `random` module when a mod first uses it.

Every clone of a loaded mod would share a seed that was drawn earlier. A mod that uses `random`
while it loads asks the host for the seed then, and so is known to be one that cannot be cloned.
"""

import os
import random
from collections.abc import Callable
from typing import Any

# Every other method of the generator comes down to one of these.
_READERS = "random", "getrandbits", "getstate"
_SEED_BYTES = 32  # Left alone, it asks for 2,496 in ten calls.


def seed_on_first_use() -> None:
    generator: Any = random._inst  # type: ignore[attr-defined, unused-ignore]
    overrides, seed, setstate = vars(generator), generator.seed, generator.setstate

    def reader(name: str) -> Callable[..., Any]:
        read = getattr(generator, name)

        def seed_and_read(*arguments: Any) -> Any:
            if name in overrides:
                set_seed(int.from_bytes(os.urandom(_SEED_BYTES)))
            return read(*arguments)

        return seed_and_read

    def set_seed(a: Any = None, version: int = 2) -> None:
        if a is None:
            overrides.update(readers)
            generator.gauss_next = None
        else:
            seed(a, version)
            note_seeded()

    def set_state(state: Any) -> None:
        setstate(state)
        note_seeded()

    def note_seeded() -> None:
        for name in _READERS:
            overrides.pop(name, None)

    readers = {name: reader(name) for name in _READERS}
    vars(random).update(readers, seed=set_seed, setstate=set_state)
    overrides.update(readers, seed=set_seed, setstate=set_state)
