"""Output shapes from an operation's description, with the per-call sizes left symbolic."""

import re
from collections.abc import Iterator
from typing import Any

import torch

from cukiln import _native
from cukiln._interop import torch_dtypes

# Stands in for a size that depends on data. It is a multiple of every alignment that an operation asks for.
_UNKNOWN_SIZE = 1 << 14

Layout = tuple[torch.dtype, list[Any], list[Any]]


def _example(value: Any) -> Any:
    """The value that a symbol has in the call being traced, read without specialising on it."""
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return _UNKNOWN_SIZE if value.node.hint is None else value.node.hint
    if isinstance(value, torch.Tensor):
        return value.dtype, _example(list(value.shape)), _example(list(value.stride()))
    return [_example(item) for item in value] if isinstance(value, list | tuple) else value


def _evaluate(formula: str, counts: dict[str, Any]) -> Any:
    # The native module writes the formulas, from names, integers and the four operations.
    return eval(formula, {"__builtins__": {}}, counts)


def _names_in(formula: str) -> set[str]:
    return set(re.findall(r"[A-Za-z_]\w*", formula))


def _given_sizes(given: dict[str, Any], tensors: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, (_, shape, _) in tensors.items():
        value = given.get(name, [])
        for tensor in value if isinstance(value, list | tuple) else [value]:
            # A wrong rank is refused when the call runs.
            yield from zip(shape, tensor.shape, strict=False)


def _solve(formula: str, name: str, size: Any) -> Any:
    """The count for which a linear formula gives `size`, or None."""
    offset, step = _evaluate(formula, {name: 0}), _evaluate(formula, {name: 1})
    return (
        None
        if "/" in formula or formula.count(name) != 1 or step == offset
        else (size - offset) // (step - offset)
    )


def _symbolic_counts(
    examples: dict[str, int], given: dict[str, Any], tensors: dict[str, Any]
) -> dict[str, Any]:
    counts = {name: given[name] for name in examples if name in given}
    sizes = sorted(_given_sizes(given, tensors), key=lambda pair: len(pair[0]))
    for formula, size in sizes:
        names = _names_in(formula)
        if len(names) == 1 and (name := min(names)) not in counts:
            solved = size if formula == name else _solve(formula, name, size)
            if solved is not None:
                counts[name] = solved
    for formula, size in sizes:
        # The graph is specialised on what a model fixes, and on any count that no size gives away.
        if not _names_in(formula) or not _names_in(formula) <= counts.keys():
            int(size)
    return examples | counts


def _packed_strides(shape: list[Any]) -> list[Any]:
    strides: list[Any] = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    return strides


def output_layouts(described: _native.Operation, given: dict[str, Any]) -> dict[str, Layout]:
    """The dtype, shape and strides of each output that this call allocates."""
    fixed = {
        name: [int(size) for size in given[name]] if kind == "pair" else int(given[name])
        for name, kind, per_call in described.options
        if name in given and kind in ("integer", "pair") and not per_call
    }
    arguments = {name: _example(value) for name, value in given.items() if name != "workspace"}
    examples, tensors = described.trace(arguments | fixed)
    counts = _symbolic_counts(examples, given, tensors)
    layouts = {}
    for name, role, is_list in described.tensors:
        if role == "output" and not is_list and name in tensors and name not in given:
            dtype, shape_formulas, stride_formulas = tensors[name]
            shape = [_evaluate(formula, counts) for formula in shape_formulas]
            strides = [_evaluate(formula, counts) for formula in stride_formulas] or _packed_strides(shape)
            layouts[name] = torch_dtypes()[dtype], shape, strides
    return layouts
