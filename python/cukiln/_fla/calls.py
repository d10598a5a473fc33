"""Calls of flash-linear-attention's delta rules: whether cuKiln computes them as asked, and how.

Whatever the function itself would refuse is declined, and so still gets its own error.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from cukiln import gdn, kda
from cukiln._fla.offer import FLOATS, Offer, Result
from cukiln._rules import Rule
from cukiln._streams import is_aligned, readable
from cukiln.modeling.delta import delta_rule

_INTEGERS = (torch.int32, torch.int64)


def _f32_copy(state: Tensor | None) -> Tensor | None:
    return None if state is None else readable(state.float().contiguous())


class Call(Offer):
    """What the four functions share."""

    #: Gated DeltaNet has one gate for each head, and KDA one for each channel.
    has_scalar_gate: ClassVar[bool] = False

    def _needs_gradients(self) -> bool:
        return torch.is_grad_enabled() and any(x.requires_grad for x in self._tensors())

    def _state_shape(self) -> tuple[int, ...]:
        sequences = self.q.shape[0] if self.cu_seqlens is None else len(self.cu_seqlens) - 1
        return sequences, self.v.shape[2], self.v.shape[3], self.v.shape[3]

    def _rules(self) -> Iterator[Rule]:
        q, v = self.q, self.v
        yield (
            q.is_cuda and all(x.device == q.device for x in self._tensors()),
            "its tensors are not on one NVIDIA GPU",
        )
        yield torch.version.hip is None, "its GPU is not NVIDIA's"
        yield q.dim() == v.dim() == 4 and q.shape[:2] == v.shape[:2], "q and v are not (B, T, heads, size)"
        yield q.shape == self.k.shape, "q and k do not match"
        yield (
            {x.dtype for x in (q, self.k, v, self.g, self.beta)} <= FLOATS,
            "an input is not a 16- or 32-bit float",
        )
        yield q.shape[3] == v.shape[3] and q.shape[3] in (64, 128), "K and V are not both 64 or both 128"
        yield 0 < v.shape[2] <= 256 and v.shape[2] % q.shape[2] == 0, "HV is not a multiple of H up to 256"
        gates = v.shape[:3] if self.has_scalar_gate else v.shape
        yield self.g.shape == gates, "g is not one for each token and gate"
        yield (
            self.use_beta_sigmoid_in_kernel or not self.allow_neg_eigval,
            "allow_neg_eigval lacks the sigmoid",
        )
        if self.cu_seqlens is not None:
            yield q.shape[0] == 1 and self.cu_seqlens.dim() == 1, "cu_seqlens comes with a batch"
            yield self.cu_seqlens.dtype in _INTEGERS, "cu_seqlens is neither int32 nor int64"
        if self.use_gate_in_kernel:
            yield self.A_log is None or self.A_log.numel() == v.shape[2], "A_log is not one for each head"
            yield (
                self.dt_bias is None or self.dt_bias.numel() == gates[2:].numel(),
                "dt_bias is not one for each gate",
            )
            yield self.lower_bound is None or -1e30 < self.lower_bound <= 0, "lower_bound is out of range"

    def _new_out(self, every_token_is_written: bool) -> Tensor:
        return self.v.new_empty(self.v.shape) if every_token_is_written else self.v.new_zeros(self.v.shape)

    def _new_final_state(self) -> Tensor | None:
        return self.v.new_empty(self._state_shape(), dtype=torch.float32) if self.output_final_state else None

    def _shared_arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = {name: readable(getattr(self, name)) for name in "qkv"}
        arguments["g"] = self.g if self.has_scalar_gate else readable(self.g)
        arguments["beta"] = self.beta if self.beta.dim() == 3 else self.beta.contiguous()
        for name in ("use_qk_l2norm_in_kernel", "use_gate_in_kernel", "use_beta_sigmoid_in_kernel"):
            arguments[name] = bool(getattr(self, name))
        if self.use_gate_in_kernel:
            arguments["lower_bound"] = self.lower_bound
            if self.A_log is not None:
                arguments["A_log"] = self.A_log.float().contiguous().view(-1)
            if self.dt_bias is not None:
                arguments["dt_bias"] = self.dt_bias.float().contiguous().view(self.g.shape[2:])
        return arguments | {
            "scale": self.scale,
            "cu_seqlens": self.cu_seqlens,
            "allow_neg_eigval": bool(self.allow_neg_eigval),
        }


class _ChunkCall(Call):
    def _rules(self) -> Iterator[Rule]:
        if (context := self.cp_context) is not None:
            yield (
                getattr(context, "layout", None) in ("contiguous", "zigzag"),
                "its cp_context is of an unknown kind",
            )
            yield (
                context.group is not None and context.cu_seqlens_cpu is not None and len(self.v) == 1,
                "its cp_context is incomplete, or comes with a batch",
            )
            yield not self.use_graph and context.pre_num_ranks_dev is None, "it captures context parallelism"
            yield (
                self.initial_state is None
                and not (self.output_final_state or self.return_intermediate_states),
                "cp_context comes with states",
            )
        yield from super()._rules()
        yield (
            {self.q.dtype, self.k.dtype, self.v.dtype} in ({torch.bfloat16}, {torch.float16}),
            "q, k and v are not all bfloat16 or all float16",
        )
        yield self.beta.shape == self.v.shape[:3], "beta is not (B, T, HV)"
        yield (
            self.transpose_state_layout is None or not self.state_v_first,
            "the state's layout is given twice",
        )
        if self.use_graph and self.cu_seqlens is not None:
            yield (
                self.max_num_seqs in (None, len(self.cu_seqlens) - 1),
                "cu_seqlens is not padded to max_num_seqs",
            )
        if self.return_intermediate_states:
            yield (
                not (torch.is_grad_enabled() or self.disable_recompute or self.use_graph),
                "intermediate states come with gradients enabled, disable_recompute or use_graph",
            )
        if self.initial_state is not None:
            yield (
                self.initial_state.shape == self._state_shape(),
                "initial_state is not one for each sequence",
            )

    def _new_intermediate_states(self) -> Tensor:
        lengths = [self.v.shape[1]]
        if self.cu_seqlens is not None:
            lengths = (
                (self.cu_seqlens if self.cu_seqlens_cpu is None else self.cu_seqlens_cpu).diff().tolist()
            )
        count = sum(-(-length // self.chunk_size) for length in lengths)
        return self.k.new_empty(len(self.v), count, *self._state_shape()[1:])

    def run(self) -> Result:
        states: dict[str, Any] = {
            "initial_state": _f32_copy(self.initial_state),
            "state_v_first": bool(self.state_v_first or self.transpose_state_layout),
        }
        if self._needs_gradients() or self.cp_context is not None:
            arguments = self._shared_arguments() | states
            return delta_rule(
                **arguments, output_final_state=bool(self.output_final_state), cp_context=self.cp_context
            )
        # Tokens that belong to no sequence come back as zeros.
        offsets = self.cu_seqlens_cpu
        covered = offsets is not None and (int(offsets[0]), int(offsets[-1])) == (0, self.v.shape[1])
        out, final_state = self._new_out(self.cu_seqlens is None or covered), self._new_final_state()
        intermediates = self._new_intermediate_states() if self.return_intermediate_states else None
        (gdn if self.has_scalar_gate else kda).fwd(
            **self._shared_arguments(),
            out=out,
            **states,
            final_state=final_state,
            intermediate_states=intermediates,
            intermediate_tokens=self.chunk_size,
        )
        return (out, final_state) if intermediates is None else (out, final_state, intermediates)


class _RecurrentCall(Call):
    def _rules(self) -> Iterator[Rule]:
        yield not self._needs_gradients(), "it needs gradients"
        yield from super()._rules()
        v, state = self.v, self.initial_state
        yield self.beta.shape in (v.shape, v.shape[:3]), "beta is neither (B, T, HV) nor like v"
        if self.out is not None:
            yield (
                (self.out.shape, self.out.dtype) == (v.shape, v.dtype) and is_aligned(self.out),
                "out is not like v",
            )
        if state is not None:
            yield state.shape[1:] == self._state_shape()[1:], "initial_state is not (N, HV, K, V)"
            yield (
                self.ssm_state_indices is not None or len(state) == self._state_shape()[0],
                "initial_state is not one for each sequence",
            )
        if self.inplace_final_state:
            yield state is not None and state.dtype in (torch.float32, torch.bfloat16), "no f32 or bf16 state"
            yield (
                state is not None and is_aligned(state) and state[:1].is_contiguous(),
                "the states are strided",
            )

    def run(self) -> Result:
        slots = self.ssm_state_indices
        final_state = self.initial_state if self.inplace_final_state else self._new_final_state()
        arguments = self._shared_arguments()
        arguments["state_v_first"] = bool(self.state_v_first)
        if slots is not None:
            accepted = None if self.num_accepted_tokens is None else self.num_accepted_tokens.to(slots.dtype)
            arguments |= {"state_pool": final_state, "state_indices": slots, "num_accepted_tokens": accepted}
        else:
            initial_state = final_state if self.inplace_final_state else _f32_copy(self.initial_state)
            arguments |= {"initial_state": initial_state, "final_state": final_state}
        out = self._new_out(self.cu_seqlens is None) if self.out is None else self.out
        decode = (gdn if self.has_scalar_gate else kda).decode
        if self.q.dtype == self.k.dtype == self.v.dtype:
            decode(**arguments, out=out)
        else:
            widened = {name: arguments[name].float() for name in "qkv"}
            out.copy_(decode(**arguments | widened, out=out.float()))
        return out, final_state


@dataclass
class _Tokens:
    q: Tensor
    k: Tensor
    v: Tensor
    g: Tensor
    beta: Tensor


@dataclass
class KdaChunkCall(_ChunkCall, _Tokens):
    """`fla.ops.kda.chunk_kda`."""

    scale: float | None = None
    initial_state: Tensor | None = None
    output_final_state: bool = False
    use_qk_l2norm_in_kernel: bool = False
    use_gate_in_kernel: bool = False
    use_beta_sigmoid_in_kernel: bool = False
    allow_neg_eigval: bool = False
    safe_gate: bool = False
    lower_bound: float | None = None
    disable_recompute: bool = False
    return_intermediate_states: bool = False
    state_v_first: bool = False
    cu_seqlens: Tensor | None = None
    cu_seqlens_cpu: Tensor | None = None
    cp_context: object = None
    use_graph: bool = False
    max_num_seqs: int | None = None
    _: KW_ONLY
    A_log: Tensor | None = None
    dt_bias: Tensor | None = None
    chunk_size: int = 64
    transpose_state_layout: bool | None = None

    def _rules(self) -> Iterator[Rule]:
        yield from super()._rules()
        yield self.chunk_size in (32, 64), "chunk_size is neither 32 nor 64"
        if self.safe_gate and self.use_gate_in_kernel:
            yield self.lower_bound is not None and -5 <= self.lower_bound < 0, "safe_gate lacks a safe bound"
        if self.initial_state is not None:
            yield self.initial_state.dtype == torch.float32, "initial_state is not float32"


@dataclass
class KdaRecurrentCall(_RecurrentCall, _Tokens):
    """`fla.ops.kda.fused_recurrent.fused_recurrent_kda_fwd`, which `fused_recurrent_kda` calls."""

    A_log: Tensor | None = None
    dt_bias: Tensor | None = None
    initial_state: Tensor | None = None
    scale: float | None = None
    output_final_state: bool = False
    inplace_final_state: bool = True
    state_v_first: bool = False
    cu_seqlens: Tensor | None = None
    ssm_state_indices: Tensor | None = None
    num_accepted_tokens: Tensor | None = None
    use_qk_l2norm_in_kernel: bool = False
    use_gate_in_kernel: bool = False
    use_beta_sigmoid_in_kernel: bool = False
    allow_neg_eigval: bool = False
    lower_bound: float | None = None
    out: Tensor | None = None

    def _rules(self) -> Iterator[Rule]:
        yield from super()._rules()
        slots, accepted, sequences = self.ssm_state_indices, self.num_accepted_tokens, self._state_shape()[0]
        if slots is not None:
            yield self.inplace_final_state, "it reads a pool and writes elsewhere"
            yield (
                slots.dtype in _INTEGERS and len(slots) == sequences,
                "the indices are not one for each sequence",
            )
            yield slots.dim() == 1 or (slots.dim(), slots.stride(-1)) == (2, 1), "the indices are strided"
            yield self.v.shape[0] * self.v.shape[1] <= slots.numel(), "it has more tokens than slots"
            yield accepted is None or accepted.shape == (sequences,), "num_accepted_tokens is not (N)"


@dataclass
class GdnChunkCall(_ChunkCall, _Tokens):
    """`fla.ops.gated_delta_rule.chunk_gated_delta_rule`."""

    has_scalar_gate = True
    lower_bound = None

    scale: float | None = None
    initial_state: Tensor | None = None
    output_final_state: bool = False
    use_qk_l2norm_in_kernel: bool = False
    use_beta_sigmoid_in_kernel: bool = False
    allow_neg_eigval: bool = False
    state_v_first: bool = False
    cu_seqlens: Tensor | None = None
    cu_seqlens_cpu: Tensor | None = None
    chunk_indices: Tensor | None = None
    cp_context: object = None
    return_intermediate_states: bool = False
    disable_recompute: bool = False
    use_graph: bool = False
    max_num_seqs: int | None = None
    _: KW_ONLY
    use_gate_in_kernel: bool = False
    A_log: Tensor | None = None
    dt_bias: Tensor | None = None
    chunk_size: int = 64
    transpose_state_layout: bool | None = None

    def _rules(self) -> Iterator[Rule]:
        yield self.g is not None, "it has no gate"
        yield from super()._rules()
        yield self.chunk_size in (16, 32, 64), "chunk_size is not 16, 32 or 64"
        yield self.A_log is not None or not self.use_gate_in_kernel, "the gate lacks A_log"
        yield self.chunk_indices is None or not self.use_graph, "chunk_indices comes with use_graph"


@dataclass
class GdnRecurrentCall(_RecurrentCall):
    """`fused_recurrent_gated_delta_rule_fwd`, which `fused_recurrent_gated_delta_rule` calls."""

    has_scalar_gate = True
    lower_bound = ssm_state_indices = None

    q: Tensor
    k: Tensor
    v: Tensor
    g: Tensor | None = None
    gk: Tensor | None = None
    gv: Tensor | None = None
    beta: Tensor | None = None
    A_log: Tensor | None = None
    dt_bias: Tensor | None = None
    scale: float | None = None
    initial_state: Tensor | None = None
    output_final_state: bool = False
    inplace_final_state: bool = False
    use_qk_l2norm_in_kernel: bool = False
    use_beta_sigmoid_in_kernel: bool = False
    allow_neg_eigval: bool = False
    state_v_first: bool = False
    cu_seqlens: Tensor | None = None
    out: Tensor | None = None

    def __post_init__(self) -> None:
        self.use_gate_in_kernel = self.A_log is not None
        if self.g is None and self.A_log is None:
            self.g = self.v.new_zeros(self.v.shape[:3])

    def _rules(self) -> Iterator[Rule]:
        yield self.gk is None and self.gv is None, "it has a gate for each key or value channel"
        yield self.g is not None and self.beta is not None, "it lacks g or beta"
        yield from super()._rules()
