"""Changes a module as soon as the app imports it, before any other module can take a name from it."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable

Change = Callable[[Any], None]


class _Loader:
    def __init__(self, loader: Any, name: str) -> None:
        self._loader = loader
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _changes[self._name](module)


class _Finder:
    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _changes or name in self._finding or name in sys.modules:
            return None
        self._finding.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding.remove(name)
        # A folder that merely has the module's name is a namespace package, which has no origin.
        if spec is None or spec.origin is None:
            return None
        spec.loader = _Loader(spec.loader, name)
        found: ModuleSpec = spec
        return found


_changes: dict[str, Change] = {}


def after_import(name: str, change: Change) -> None:
    if not _changes:
        sys.meta_path.insert(0, _Finder())
    _changes[name] = change
    if name in sys.modules:
        change(sys.modules[name])
