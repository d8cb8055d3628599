"""Refuses an import that reads a variable whose value differs from one worker to the next."""

from __future__ import annotations

import os
from typing import Any

from .importer import Importer


def watch(names: list[str], importer: Importer) -> None:
    # The import has a TMPDIR of its own, and is refused only if it leaves files there.
    late = set(names) - {"TMPDIR"}
    if not late:
        return
    # A copy of the whole environment asks only for the names that are in it, so it never asks for these.
    for name in late:
        os.environ.pop(name, None)
    environment_class: Any = type(os.environ)
    plain_get = environment_class.__getitem__

    def get(environment: object, key: str | bytes) -> object:
        try:
            return plain_get(environment, key)
        except KeyError:
            name = os.fsdecode(key)
            if name in late and importer.is_importing():
                importer.refuse(
                    f"The import reads the variable {name}, which gets its value only after the fork. "
                    "Read it in the app's lifespan, or in a request."
                )
            raise

    environment_class.__getitem__ = get
