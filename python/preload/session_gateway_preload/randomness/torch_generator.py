"""PyTorch's default generator. It remembers its seed, which tells whether the app has given it another."""

from __future__ import annotations

import functools
from typing import Any

from . import entropy

_torch: Any = None
_stand_in_seed: int | None = None


def watch(torch: Any) -> None:
    global _torch, _stand_in_seed
    if "default_generator" not in vars(torch):
        return
    _torch, _stand_in_seed = torch, torch.initial_seed()
    torch.seed = torch.random.seed = functools.wraps(torch.seed)(_seed)
    if entropy.is_seeded():
        _seed()


def reseed() -> None:
    if _torch and _torch.initial_seed() == _stand_in_seed:
        _seed()


def _seed() -> int:
    global _stand_in_seed
    _stand_in_seed = entropy.draw("torch", 63)
    _torch.manual_seed(_stand_in_seed)
    return _stand_in_seed
