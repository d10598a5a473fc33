"""Calling an operation by its description."""

import os
import sys
import types
from typing import Any

from cukiln import _native


def _has_torch() -> bool:
    return "torch" in sys.modules


# What torch.compiler.assume_constant_result does, without importing PyTorch. Dynamo must not trace
# sys.modules, which its own imports change under it.
vars(_has_torch)["_dynamo_marked_constant"] = True


def is_traced() -> bool:
    if not _has_torch():
        return False
    import torch

    return torch.compiler.is_dynamo_compiling()


class Operation:
    """An operation, called with the tensors and options that `cukiln ops NAME` lists, by keyword.

    None leaves an argument out. Outputs and `workspace` that are left out come from PyTorch's allocator, and
    `stream` defaults to the current one. The result holds every output, in the description's order, with None
    for those that the options do not use.
    """

    __module__ = "cukiln"

    def __init__(self, name: str) -> None:
        self.name = name
        self._described = _native.Operation(name)
        self._run = self._described.run

    def __call__(self, /, **arguments: Any) -> tuple[Any, ...]:
        if not is_traced():
            outputs = self._run(arguments)
            if outputs is not None:
                return outputs
        from cukiln import _custom_op

        return _custom_op.call(self.name, arguments)

    def workspace_bytes(self, /, **arguments: Any) -> int:
        """The size of the `workspace` that a call with these arguments needs."""
        return self._described.workspace_bytes(arguments)

    def __reduce__(self) -> tuple[type["Operation"], tuple[str]]:
        return Operation, (self.name,)

    def __repr__(self) -> str:
        return f"cukiln.Operation({self.name!r})"


def load_operations(library: str | os.PathLike[str]) -> types.SimpleNamespace:
    """Loads a library from `cukiln_add_operations`, and returns a module for each of its families."""
    modules = {}
    for family, source in _native.load_operations(library).items():
        name = f"cukiln._loaded_{family}"
        # torch.compile finds a function's globals through sys.modules.
        modules[family] = sys.modules.setdefault(name, types.ModuleType(name))
        exec(compile(source, f"<{family} operations>", "exec"), vars(modules[family]))
    return types.SimpleNamespace(**modules)
