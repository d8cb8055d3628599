"""NumPy's global generator, and each Generator, RandomState and SeedSequence that was made without a seed.

NumPy's classes cannot be changed, but all of them get missing entropy from one function, which is replaced here. A
SeedSequence keeps that value, and a bit generator keeps its SeedSequence, so both can be recognised among all objects.
"""

from __future__ import annotations

import functools
import pickle
import sys
from typing import Any

from . import entropy

_numpy: Any = None
"""The module numpy.random, once the app has imported it."""
_global_bit_generator: Any = None
"""The one that NumPy began with. The app can put another in its place."""
_is_global_unseeded = True
_saved_global_states: set[int] = set()
"""A library may save the state, seed the generator for a while, and restore the state. That leaves it unseeded."""

_streams: dict[int, str] = {}
"""Each value that stood in for a missing seed, and its stream, in the order of their making."""
_sequences: list[Any] = []
_bit_generators: list[Any] = []
_random_states: list[Any] = []


def watch(module: Any) -> None:
    global _numpy, _global_bit_generator
    # NumPy before 1.17 has no such generators, and a stub of NumPy has none either.
    source = sys.modules.get("numpy.random.bit_generator") or sys.modules.get("numpy.random._bit_generator")
    if source is None:
        return
    _numpy, _global_bit_generator = module, module.mtrand._rand._bit_generator
    vars(source)["randbits"] = _missing_seed
    for name, change in {"seed": _seed, "get_state": _get_state, "set_state": _set_state}.items():
        _replace(name, change)
    _reseed_global()


def find(objects: list[Any]) -> None:
    """Adds the unseeded generators among these objects to those that `reseed` seeds."""
    if not _streams:
        return
    classes = (_numpy.SeedSequence, _numpy.BitGenerator, _numpy.RandomState)
    known = {id(each) for each in (*_sequences, *_bit_generators, *_random_states)}
    found = [each for each in objects if issubclass(type(each), classes) and id(each) not in known]
    found += _restore_sequences([each for each in found if type(each) is _numpy.MT19937 and each._seed_seq is None])
    _sequences.extend(each for each in found if isinstance(each, _numpy.SeedSequence) and _lacks_seed(each))
    _bit_generators.extend(each for each in found if isinstance(each, _numpy.BitGenerator))
    _random_states.extend(each for each in found if isinstance(each, _numpy.RandomState))
    _bit_generators[:] = filter(_is_unseeded, _bit_generators)


def reseed() -> None:
    if _numpy is None:
        return
    _reseed_global()
    # A spawned sequence has its parent's entropy and a key. Each gets entropy of its own here, so that the count of a
    # parent's children, which a probe may have raised, can start again from 0.
    order = {value: index for index, value in enumerate(_streams)}
    streams = dict(_streams)
    _streams.clear()
    renewed: dict[tuple[int, object], int] = {}
    for sequence in sorted(_sequences, key=lambda each: order[each.entropy]):
        old, key = sequence.entropy, sequence.spawn_key
        if (old, key) not in renewed:
            stream = f"{streams[old]} {key}" if key else streams[old]
            renewed[old, key] = entropy.draw(stream)
            _streams[renewed[old, key]] = stream
        sequence.__init__(renewed[old, key], pool_size=sequence.pool_size)
    for generator in _bit_generators:
        generator.state = type(generator)(generator._seed_seq).state
    reseeded = set(map(id, _bit_generators))
    for state in _random_states:
        if id(state._bit_generator) in reseeded:
            # A RandomState makes normal values in pairs, and may be holding the second.
            state.set_state({**state._bit_generator.state, "has_gauss": 0, "gauss": 0.0})


def _missing_seed(bits: int) -> int:
    stream = f"numpy {entropy.caller()}"
    value = entropy.draw(stream, bits)
    # A copy of a generator is made without a seed, and then given the original's state.
    if entropy.is_tracking() and sys._getframe(1).f_globals.get("__name__") != "numpy.random._pickle":
        _streams[value] = stream
    return value


def _restore_sequences(generators: list[Any]) -> list[Any]:
    """RandomState.seed() with no argument drops its sequence, which can be found again by the state that it gave."""
    sequences = map(_numpy.SeedSequence, _streams if generators else ())
    by_second_word = {sequence.generate_state(2)[1]: sequence for sequence in sequences}
    restored = []
    for generator in generators:
        if sequence := by_second_word.pop(generator.state["state"]["key"][1], None):
            generator.__init__(sequence)
            restored.append(sequence)
    return restored


def _lacks_seed(sequence: Any) -> bool:
    value = getattr(sequence, "entropy", None)
    return isinstance(value, int) and value in _streams


def _is_unseeded(generator: Any) -> bool:
    if not _lacks_seed(generator._seed_seq):
        return False
    # Drawing never changes these fields. If they have changed, the app has assigned a state of its own.
    now, first = generator.state["state"], type(generator)(generator._seed_seq).state["state"]
    field = {"PCG64": "inc", "PCG64DXSM": "inc", "Philox": "key"}.get(type(generator).__name__)
    return field is None or str(now[field]) == str(first[field])


def _replace(name: str, change: Any) -> None:
    plain = getattr(_numpy, name)

    @functools.wraps(plain)
    def changed(*args: object, **options: object) -> object:
        return change(plain, *args, **options)

    changed.__module__, changed.__qualname__ = "numpy.random", name
    setattr(_numpy, name, changed)


def _reseed_global() -> None:
    if _is_global_unseeded and _numpy.mtrand._rand._bit_generator is _global_bit_generator:
        _numpy.seed()


def _seed(plain: Any, seed: object = None) -> None:
    global _is_global_unseeded
    plain([entropy.draw("numpy", 32) for _ in range(4)] if seed is None else seed)
    _is_global_unseeded = seed is None


def _get_state(plain: Any, *args: object, **options: object) -> object:
    if entropy.is_tracking() and _is_global_unseeded:
        _saved_global_states.add(_hash_global_state())
    return plain(*args, **options)


def _set_state(plain: Any, state: object) -> None:
    global _is_global_unseeded
    plain(state)
    _is_global_unseeded = entropy.is_tracking() and _hash_global_state() in _saved_global_states


def _hash_global_state() -> int:
    return hash(pickle.dumps(_numpy.mtrand._rand._bit_generator.state))
