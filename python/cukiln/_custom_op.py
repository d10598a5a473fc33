"""Operations as PyTorch custom operators, for torch.compile, torch.export and fake tensors.

Each operation gets two on first need: `cukiln::<family>_<name>` allocates every output, and `..._out` writes
to those that are passed. Both return a tensor for each output, since an operator that mutates can return no
list or optional. An output that was passed or is unused comes back as a placeholder.
"""

import contextlib
import functools
from typing import Any

import torch

from cukiln import _native, _no_gradient
from cukiln._errors import ArgumentError
from cukiln._symbolic import output_layouts

# Above the rank of any real output.
_PLACEHOLDER_RANK = 7
_SCHEMA_TYPES = {"integer": "SymInt", "real": "float", "flag": "bool", "pair": "SymInt[]"}
_LIBRARY = torch.library.Library("cukiln", "FRAGMENT")


class _Operator:
    def __init__(self, name: str, takes_outputs: bool) -> None:
        self.described = _native.Operation(name)
        self.outputs = [tensor for tensor, role, _ in self.described.tensors if role == "output"]
        self.name = name.replace(".", "_") + ("_out" if takes_outputs else "")
        types = {}
        for place, (tensor, role, is_list) in enumerate(self.described.tensors):
            if role != "output" or takes_outputs:
                alias = "" if role == "input" else f"(a{place}!)"
                types[tensor] = f"Tensor{alias}[]" if is_list else f"Tensor{alias}?"
        if takes_outputs:
            types["workspace"] = "Tensor(w!)?"
        for option, kind, _ in self.described.options:
            types[option] = _SCHEMA_TYPES.get(kind, "ScalarType" if kind == "dtype" else "str") + "?"
        self.types = types

        # With defaults, an exported program outlives the addition of an option.
        options = {option for option, _, _ in self.described.options}
        parameters = ", ".join(
            f"{kind} {parameter}{'=None' if parameter in options else ''}"
            for parameter, kind in types.items()
        )
        results = ", ".join("Tensor" for _ in self.outputs)
        layout_tag = getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order)
        _LIBRARY.define(f"{self.name}({parameters}) -> ({results})", tags=(layout_tag,))
        _LIBRARY.impl(self.name, self.run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"cukiln::{self.name}", self.fake, lib=_LIBRARY)

    def run(self, *values: Any) -> Any:
        given = self.named(values)
        outputs = self.described.run_dispatched(given)
        assert outputs is not None, "the dispatcher passes plain tensors"
        return self.results(given, dict(zip(self.outputs, outputs, strict=True)))

    def fake(self, *values: Any) -> Any:
        given = self.named(values)
        device = _first_tensor(given).device
        outputs = {
            name: torch.empty_strided(shape, strides, dtype=dtype, device=device)
            for name, (dtype, shape, strides) in output_layouts(self.described, given).items()
        }
        return self.results(given, outputs)

    def named(self, values: tuple[Any, ...]) -> dict[str, Any]:
        pairs = zip(self.types, values, strict=False)
        return {name: value for name, value in pairs if value is not None and not _is_empty_list(value)}

    def results(self, given: dict[str, Any], outputs: dict[str, Any]) -> Any:
        results = [
            _first_tensor(given).new_empty((0,) * _PLACEHOLDER_RANK, dtype=torch.uint8)
            if name in given or not isinstance(outputs.get(name), torch.Tensor)
            else outputs[name]
            for name in self.outputs
        ]
        return results[0] if len(results) == 1 else tuple(results) or None


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and not value


def _first_tensor(given: dict[str, Any]) -> torch.Tensor:
    first = next(iter(given.values()))
    return first[0] if isinstance(first, list | tuple) else first


_operator = functools.cache(_Operator)


@torch.compiler.assume_constant_result
def _signature(name: str, given: tuple[str, ...]) -> tuple[str, tuple[tuple[str, str], ...], tuple[str, ...]]:
    """Registers the operator that takes these arguments, and gives its name, parameters and outputs."""
    operator = _operator(name, False)
    if not set(given) <= set(operator.types):
        operator = _operator(name, True)
    for unknown in set(given) - set(operator.types):
        expected = "the current stream" if unknown == "stream" else ", ".join(operator.types)
        raise ArgumentError(f"{name}: a traced call takes no argument {unknown!r}; expected {expected}")
    for tensor, role, is_list in operator.described.tensors:
        if role == "output" and is_list and tensor not in given:
            raise ArgumentError(f"{name}: {tensor} is missing; a traced call cannot allocate a list")
    return operator.name, tuple(operator.types.items()), tuple(operator.outputs)


@torch.compiler.assume_constant_result
def _dtype_named(name: str) -> torch.dtype:
    from cukiln._interop import torch_dtypes

    return torch_dtypes()[_native.dtype_index(name)]


def call(name: str, arguments: dict[str, Any]) -> tuple[Any, ...]:
    """What `Operation.__call__` does, in code that Dynamo can trace."""
    given = tuple(key for key, value in arguments.items() if value is not None)
    operator, parameters, outputs = _signature(name, given)
    values = []
    for parameter, kind in parameters:
        value = arguments.get(parameter)
        if kind.endswith("[]"):
            value = [] if value is None else list(value)
        elif kind == "ScalarType?" and isinstance(value, str):
            value = _dtype_named(value)
        values.append(value)
    tracked: list[torch.Tensor] = []
    for tensor in _tensors_in(values) if torch.is_grad_enabled() else ():
        if tensor.requires_grad and all(tensor is not other for other in tracked):
            tracked.append(tensor)
    with torch.no_grad() if tracked else contextlib.nullcontext():
        results = getattr(torch.ops.cukiln, operator)(*values)
    results = (results,) if len(outputs) == 1 else results or ()
    if tracked:
        results = [
            result if result.dim() == _PLACEHOLDER_RANK else _no_gradient.traced(name, result, tracked)
            for result in results
        ]
        written = [value for value, (_, kind) in zip(values, parameters, strict=True) if "!" in kind]
        for tensor in _tensors_in(written):
            if tensor.is_floating_point():
                tensor.copy_(_no_gradient.traced(name, tensor.detach(), tracked))
    return tuple(
        arguments.get(output) if result.dim() == _PLACEHOLDER_RANK else result
        for output, result in zip(outputs, results, strict=True)
    )


def _tensors_in(values: list[Any]) -> list[torch.Tensor]:
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return [item for item in items if isinstance(item, torch.Tensor)]
