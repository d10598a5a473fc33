"""A call that flash-linear-attention offers to its back ends."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from cukiln._rules import Rule, first_broken

Result = tuple[Tensor | None, ...]

FLOATS = {torch.bfloat16, torch.float16, torch.float32}


class Offer:
    """A subclass's fields are the function's parameters, in order, so an unknown one cannot be ignored."""

    def __getattr__(self, name: str) -> Any:
        """Tells type checkers that the subclasses have the fields used here, each in its own place."""
        raise AttributeError(name)

    def run(self) -> Result:
        raise NotImplementedError

    def objection(self) -> str | None:
        """Why cuKiln should not take this call, or None."""
        return first_broken(self._rules())

    def _rules(self) -> Iterator[Rule]:
        raise NotImplementedError

    def _tensors(self) -> list[Tensor]:
        return [x for name, x in vars(self).items() if isinstance(x, Tensor) and name != "cu_seqlens_cpu"]
