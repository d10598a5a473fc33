"""The back end for flash-linear-attention's convolution and gated norm, which lies below their autograd."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from cukiln import conv, norm
from cukiln._fla.offer import FLOATS, Offer, Result
from cukiln._rules import Rule, has_bf16_tensor_cores
from cukiln._streams import as_heads

if TYPE_CHECKING:
    from cukiln._fla.backend import CukilnBackend


def _packed(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.contiguous()


class ModuleCall(Offer):
    module: ClassVar[str]
    function: ClassVar[str]

    def _rules(self) -> Iterator[Rule]:
        device = self.x.device
        yield self.x.dtype in FLOATS, "x is not a 16- or 32-bit float"
        yield self.weight is None or self.weight.dtype in FLOATS, "weight is not a 16- or 32-bit float"
        yield from self._own_rules()
        yield (
            self.x.is_cuda and torch.version.hip is None and all(x.device == device for x in self._tensors()),
            "its tensors are not on one NVIDIA GPU",
        )
        yield has_bf16_tensor_cores(device), "its GPU is too old"

    def _own_rules(self) -> Iterator[Rule]:
        raise NotImplementedError


class _ConvCall(ModuleCall):
    module = "fla.modules.causal_conv1d.ops"

    def _tokens(self, tensor: Tensor) -> Tensor:
        """As (batch, tokens, channels)."""
        return tensor.flatten(2)

    def _states(self) -> list[Tensor | None]:
        raise NotImplementedError

    def _filter(self) -> tuple[Any, ...]:
        return _packed(self.weight), _packed(self.bias), "silu" if self.activation else None

    def _own_rules(self) -> Iterator[Rule]:
        x, weight, offsets = self.x, self.weight, getattr(self, "cu_seqlens", None)
        yield (
            weight is not None and weight.dim() == 2 and 2 <= weight.shape[1] <= 4,
            "the width is not 2 to 4",
        )
        yield self.activation in (None, "silu", "swish"), "the activation is not SiLU"
        yield self.bias is None or self.bias.dtype == weight.dtype, "bias and weight differ in dtype"
        yield self.residual is None or self.residual.shape == x.shape, "residual does not match x"
        sequences, _, channels = self._tokens(x).shape
        yield channels == weight.shape[0], "x and weight differ in channels"
        if offsets is not None:
            yield sequences == 1 and offsets.dim() == 1, "cu_seqlens comes with a batch"
            yield offsets.dtype in (torch.int32, torch.int64), "cu_seqlens is neither int32 nor int64"
            sequences = len(offsets) - 1
        yield sequences <= 1 << 20, "it has over 2^20 sequences"
        for state in self._states():
            yield (
                state is None or (state.shape, state.dtype) == ((sequences, *weight.shape), x.dtype),
                "a state is not (N, D, W) in the dtype of x",
            )

    def _with_residual(self, y: Tensor) -> Tensor:
        y = y.view(self.x.shape).detach()
        return y if self.residual is None else y.add_(self.residual)


@dataclass
class ConvForwardCall(_ConvCall):
    function = "causal_conv1d_fwd"

    x: Tensor
    weight: Tensor
    bias: Tensor | None
    residual: Tensor | None
    initial_state: Tensor | None = None
    output_final_state: bool = False
    activation: str | None = None
    cu_seqlens: Tensor | None = None
    cu_seqlens_cpu: Tensor | None = None
    chunk_indices: Tensor | None = None
    chunk_size: int = 64
    layout_fallback: bool = False

    def _states(self) -> list[Tensor | None]:
        return [self.initial_state]

    def run(self) -> Result:
        y, state = conv.causal_fwd(
            self._tokens(self.x),
            *self._filter(),
            cu_seqlens=self.cu_seqlens,
            initial_state=self.initial_state,
            output_final_state=bool(self.output_final_state),
            state_columns=self.weight.shape[1],
        )
        return self._with_residual(y), state


@dataclass
class ConvBackwardCall(_ConvCall):
    function = "causal_conv1d_bwd"

    x: Tensor
    dy: Tensor
    dht: Tensor | None
    weight: Tensor | None = None
    bias: Tensor | None = None
    residual: Tensor | None = None
    initial_state: Tensor | None = None
    activation: str | None = None
    cu_seqlens: Tensor | None = None
    cu_seqlens_cpu: Tensor | None = None
    chunk_indices: Tensor | None = None
    chunk_size: int = 64
    layout_fallback: bool = False

    def _states(self) -> list[Tensor | None]:
        return [self.initial_state, self.dht]

    def _own_rules(self) -> Iterator[Rule]:
        yield from super()._own_rules()
        yield (self.dy.shape, self.dy.dtype) == (self.x.shape, self.x.dtype), "dy does not match x"

    def run(self) -> Result:
        dx, dw, db, dh0 = conv.causal_bwd(
            self._tokens(self.dy),
            self._tokens(self.x),
            *self._filter(),
            cu_seqlens=self.cu_seqlens,
            initial_state=self.initial_state,
            final_state_grad=self.dht,
        )
        return dx.view(self.x.shape), dw, db, None if self.residual is None else self.dy, dh0


@dataclass
class ConvUpdateCall(_ConvCall):
    function = "causal_conv1d_update"

    x: Tensor
    cache: Tensor | None
    residual: Tensor | None = None
    weight: Tensor | None = None
    bias: Tensor | None = None
    activation: str | None = None

    def _tokens(self, tensor: Tensor) -> Tensor:
        """Each row is a sequence, whether they come as (N, D), (N, 1, D) or (1, N, D)."""
        return (tensor if tensor.dim() == 2 else tensor.flatten(2).flatten(0, 1)).unsqueeze(1)

    def _states(self) -> list[Tensor | None]:
        return [self.cache]

    def _own_rules(self) -> Iterator[Rule]:
        yield self.cache is not None, "it has no cache"
        yield self.x.dim() == 2 or 1 in self.x.shape[:2], "x has several tokens for a sequence"
        yield from super()._own_rules()

    def run(self) -> Result:
        assert self.cache is not None
        y = conv.causal_update(self._tokens(self.x), self.cache, *self._filter())
        return self._with_residual(y), self.cache


class _NormCall(ModuleCall):
    module = "fla.modules.norm.fused_norm_gate"

    def _inputs(self) -> tuple[Any, ...]:
        activation = "sigmoid" if self.activation == "sigmoid" else "silu"
        return as_heads(self.x), as_heads(self.g), _packed(self.weight), activation, self.eps

    def _own_rules(self) -> Iterator[Rule]:
        x = self.x
        yield self.is_rms_norm, "it subtracts the mean"
        yield self.bias is None, "the norm has a bias"
        yield self.activation in ("sigmoid", "silu", "swish"), "the gate is neither a sigmoid nor SiLU"
        yield x.dim() == 2 and len(x) <= 1 << 30 and 0 < x.shape[1] <= 2048, "x is not rows of up to 2048"
        yield (self.g.shape, self.g.dtype) == (x.shape, x.dtype), "g does not match x"


@dataclass
class NormForwardCall(_NormCall):
    function = "layer_norm_gated_fwd"

    x: Tensor
    g: Tensor
    weight: Tensor | None
    bias: Tensor | None
    activation: str = "swish"
    eps: float = 1e-5
    residual: Tensor | None = None
    out_dtype: torch.dtype | None = None
    residual_dtype: torch.dtype | None = None
    is_rms_norm: bool = False

    def _own_rules(self) -> Iterator[Rule]:
        yield from super()._own_rules()
        yield self.residual is None, "the norm has a residual"
        yield {self.out_dtype, self.residual_dtype} <= {None, self.x.dtype}, "the norm changes the dtype"

    def run(self) -> Result:
        y, rstd = norm.gated_fwd(*self._inputs(), with_rstd=True)
        assert rstd is not None
        return y[0, 0].detach(), None, rstd[0, 0], self.x


@dataclass
class NormBackwardCall(_NormCall):
    function = "layer_norm_gated_bwd"

    dy: Tensor
    x: Tensor
    g: Tensor
    weight: Tensor | None
    bias: Tensor | None
    activation: str = "swish"
    eps: float = 1e-5
    mean: Tensor | None = None
    rstd: Tensor | None = None
    dresidual: Tensor | None = None
    has_residual: bool = False
    is_rms_norm: bool = False
    x_dtype: torch.dtype | None = None
    recompute_output: bool = False

    def _own_rules(self) -> Iterator[Rule]:
        yield from super()._own_rules()
        yield self.dresidual is None and not self.has_residual, "the norm has a residual"
        yield {self.x_dtype, self.dy.dtype} <= {None, self.x.dtype}, "the norm changes the dtype"

    def run(self) -> Result:
        dx, dg, dw = norm.gated_bwd(as_heads(self.dy), *self._inputs())
        gradients = dx[0, 0], dg[0, 0], dw, None, None
        return (*gradients, norm.gated_fwd(*self._inputs())[0][0, 0]) if self.recompute_output else gradients


def verify(
    backend: CukilnBackend, kind: type[ModuleCall], /, *args: Any, **kwargs: Any
) -> tuple[bool, str | None]:
    try:
        call = kind(*args, **kwargs)
    except TypeError as error:
        reason: str | None = f"its arguments are not the known ones ({error})"
    else:
        reason = call.objection()
    if reason is not None:
        backend.declined[reason] += 1
    return reason is None, reason and f"cuKiln declines the call: {reason}"


@torch.no_grad()
def _run(backend: CukilnBackend, kind: type[ModuleCall], /, *args: Any, **kwargs: Any) -> Result:
    backend.calls[kind.function] += 1
    return kind(*args, **kwargs).run()


@cache
def register_modules(backend: CukilnBackend) -> None:
    register = importlib.import_module("fla.backends").register
    for kind in (ConvForwardCall, ConvBackwardCall, ConvUpdateCall, NormForwardCall, NormBackwardCall):
        function = getattr(importlib.import_module(kind.module), kind.function)
        hook = register(function, backend=type(backend), verifier=partial(verify, backend, kind))
        hook(partial(_run, backend, kind))
