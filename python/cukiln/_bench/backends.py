"""How a family offers another library's routine to `cukiln bench`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Case:
    """The settings and the filled tensors, by the names that `cukiln ops` lists. All back ends share them."""

    settings: dict[str, Any]
    tensors: dict[str, list[Tensor]]

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name][0]

    def __contains__(self, name: str) -> bool:
        return name in self.tensors


@dataclass(frozen=True)
class Implementation:
    """Both functions work on PyTorch's current stream."""

    #: One call. It is timed, and must be fit for capture in a graph.
    run: Callable[[], object]
    #: If `run` leaves its results elsewhere, puts them in the case's outputs. Only for the check.
    finish: Callable[[], object] = lambda: None


class Unsupported(Exception):
    """Drops the back end from this case, with the message as a warning. So does a failed import."""


Make = Callable[[Case], Implementation]

registered: dict[tuple[str, str], Make] = {}


def backend(operation: str, name: str) -> Callable[[Make], Make]:
    """Registers a function that sets a back end up for a case. Imports and changes of layout belong in it."""

    def register(make: Make) -> Make:
        registered[operation, name] = make
        return make

    return register
