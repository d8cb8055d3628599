"""Gives each worker randomness of its own, and the same randomness again when it is given the same seed.

From the start of the import, each library's module notes which of its generators were made without a seed. Those are
seeded from `entropy` when a worker starts, and again before its session's first request. A generator that the app
seeded is never touched.
"""

from __future__ import annotations

import gc
import os
from typing import Any

from ..after_import import after_import
from . import entropy, numpy_generators, standard_library, torch_generator


def watch() -> None:
    standard_library.watch()
    after_import("numpy.random", numpy_generators.watch)
    after_import("torch", torch_generator.watch)
    os.register_at_fork(before=entropy.count_fork, after_in_child=_start_child)


def find_generators(objects: list[Any]) -> None:
    """Call it once the import is complete, with every object that the garbage collector knows."""
    standard_library.save_shared_state()
    numpy_generators.find(objects)


def start_worker(seed: bytes | None) -> None:
    standard_library.restore_shared_state()
    _reseed(seed, "lifespan")


def start_session(seed: bytes) -> None:
    # Generators that probes made and dropped must not count. The import's objects are frozen, so this is quick.
    gc.collect()
    numpy_generators.find(gc.get_objects())
    _reseed(seed, "session")
    entropy.stop_tracking()


def _reseed(seed: bytes | None, phase: str) -> None:
    entropy.restart(seed, phase)
    standard_library.reseed()
    numpy_generators.reseed()
    torch_generator.reseed()
    if seed is None:
        entropy.stop_tracking()


def _start_child() -> None:
    """In a worker's child, Python seeds the `random` module from the system, and leaves other generators alone."""
    if entropy.is_seeded():
        entropy.branch()
        standard_library.reseed_shared()
