"""NeMo Gym connects to Ray before it serves. A connection cannot be forked, so each worker makes its own."""

from __future__ import annotations

from typing import Any, Callable

from .after_import import after_import
from .importer import Importer

_postponed: list[Callable[[], object]] = []


def postpone_ray(importer: Importer) -> None:
    def change(server_utils: Any) -> None:
        plain_initialize = getattr(server_utils, "initialize_ray", None)
        if plain_initialize is None:
            return

        def initialize_ray(*args: object, **options: object) -> None:
            if importer.is_importing():
                _postponed.append(lambda: plain_initialize(*args, **options))
            else:
                plain_initialize(*args, **options)

        server_utils.initialize_ray = initialize_ray

    after_import("nemo_gym.server_utils", change)


def connect_to_ray() -> None:
    for initialize in _postponed:
        initialize()
