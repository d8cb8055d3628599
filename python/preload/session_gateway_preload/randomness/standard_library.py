"""The `random` module, its instances, and `uuid.uuid4`."""

from __future__ import annotations

import functools
import random
import uuid
import weakref
from typing import Any

from . import entropy

_plain_seed = random.Random.seed
_plain_getstate = random.Random.getstate
_plain_setstate = random.Random.setstate
_plain_uuid4 = uuid.uuid4

_shared: random.Random = vars(random)["_inst"]
"""The generator behind the module's functions."""
_shared_state: Any = None

_unseeded: dict[int, tuple[weakref.ref[random.Random], str]] = {}
"""Each generator that has no seed, and its stream, by the generator's ID and in the order of their making."""
_streams_of_saved_states: dict[int, str] = {}
"""A library may save a state, seed the generator for a while, and restore the state. That leaves it unseeded."""


def watch() -> None:
    methods: dict[str, Any] = {"seed": _seed, "getstate": _getstate, "setstate": _setstate}
    for name, method in methods.items():
        setattr(random.Random, name, functools.wraps(getattr(random.Random, name))(method))
        setattr(random, name, getattr(_shared, name))
    uuid.uuid4 = _uuid4
    _note(_shared, "random")


def save_shared_state() -> None:
    global _shared_state
    _shared_state = _plain_getstate(_shared)


def restore_shared_state() -> None:
    """Python seeds the module anew in every fork, even if the app had seeded it."""
    _plain_setstate(_shared, _shared_state)


def reseed() -> None:
    for reference, stream in list(_unseeded.values()):
        generator = reference()
        if generator is not None:
            _plain_seed(generator, entropy.draw(stream))


def reseed_shared() -> None:
    _plain_seed(_shared, entropy.draw("random"))


def _note(generator: random.Random, stream: str | None) -> None:
    """A stream of None says that the app has seeded the generator."""
    key, unseeded = id(generator), _unseeded
    if stream is None:
        unseeded.pop(key, None)
    elif entropy.is_tracking() and key not in unseeded:
        unseeded[key] = (weakref.ref(generator, lambda _: unseeded.pop(key, None)), stream)


def _seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    stream = None if a is not None else "random" if self is _shared else f"random {entropy.caller()}"
    _note(self, stream)
    _plain_seed(self, entropy.draw(stream) if stream and entropy.is_seeded() else a, version)


def _getstate(self: random.Random) -> Any:
    state = _plain_getstate(self)
    if entropy.is_tracking() and id(self) in _unseeded:
        _streams_of_saved_states[hash(state[1])] = _unseeded[id(self)][1]
    return state


def _setstate(self: random.Random, state: Any) -> None:
    _plain_setstate(self, state)
    _note(self, _streams_of_saved_states.get(hash(tuple(state[1]))))


@functools.wraps(_plain_uuid4)
def _uuid4() -> uuid.UUID:
    return uuid.UUID(int=entropy.draw("uuid4"), version=4) if entropy.is_seeded() else _plain_uuid4()
