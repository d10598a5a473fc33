"""What the plug-in mixes into SGLang's Triton kernel classes, which still take the calls that it declines."""

from typing import Any, ClassVar

import torch
from torch import Tensor

import cukiln
from cukiln import conv
from cukiln.integrations._engines.kernels import Entry, Prefill, Shape
from cukiln.integrations._engines.plugin import Plugin

#: The unit of `track_chunk_idx`.
CHUNK_TOKENS = 64

_RING = frozenset(
    {"replayssm_d", "replayssm_k", "replayssm_g", "replayssm_write_pos", "replayssm_force_flush"}
)
#: Arguments of `extend` that only tell other kernels how to do the same work.
_HINTS = frozenset(
    """
    a b output layer_id forward_metadata prefill_metadata query_start_loc_i64 extend_seq_lens_cpu
    extend_prefix_lens is_spec_decode chunk_indices chunk_offsets state_checkpoint_cu_starts
    num_state_checkpoints state_checkpoint_every_n_tokens state_checkpoint_indices track_ssm_h_batch_src
    """.split()  # noqa: SIM905
)
_TRACKING = frozenset({"track_state", "track_chunk_idx"})
_GATES = frozenset({"A_log", "dt_bias"})


class Kernel:
    #: Other arguments of `extend` that the subclass honours.
    known: ClassVar[frozenset[str]]

    # The plug-in sets these on each class that it makes.
    plugin: ClassVar[Plugin]
    original: ClassVar[Any]

    def __init__(self, shape: Shape, prefill: Prefill) -> None:
        self.original.__init__(self)
        self.shape = shape
        self.prefill = prefill

    def takes(self, kind: str, objection: str | None) -> bool:
        if objection is None:
            self.plugin.begin_call(kind)
        else:
            self.plugin.decline(objection)
        return objection is None

    def convolve(
        self, layer: Any, x: Tensor, pool: Tensor, slots: Tensor, offsets: Tensor, prefix_lengths: Tensor
    ) -> Tensor | None:
        if torch.compiler.is_compiling() or not self.takes("convolve", _unloaded(self.shape.dtype, x=x)):
            return None
        mixed, _ = conv.causal_fwd(
            x[None],
            layer.conv_weights,
            layer.bias,
            "silu",
            cu_seqlens=offsets,
            state_pool=pool,
            state_indices=slots,
            initial_state_indices=torch.where(prefix_lengths > 0, slots, -1),
        )
        return mixed[0]

    def packed_decode(self, mixed_qkv: Tensor, a: Tensor, b: Tensor, **options: Any) -> Tensor:
        if torch.compiler.is_compiling() or not self.takes(
            "decode", self._decode_objection(options) or _unloaded(self.shape.dtype, q=mixed_qkv, a=a, b=b)
        ):
            return self.original.packed_decode(self, mixed_qkv, a, b, **options)
        rows = (len(mixed_qkv), 1, self.shape.value_heads)
        out = getattr(cukiln, self.shape.rule).decode(
            *self.shape.split(_aligned(mixed_qkv)[:, None]),
            a.reshape(rows) if self.shape.rule == "gdn" else _aligned(a).reshape(*rows, self.shape.head_size),
            b.reshape(rows),
            options["scale"],
            state_pool=options["ssm_states"],
            state_indices=options["cache_indices"],
            **self._gates(options),
        )
        return out.transpose(0, 1)

    def _decode_objection(self, options: dict[str, Any]) -> str | None:
        if any(options.get(name) is not None for name in _RING):
            return "ReplaySSM decodes"
        known = {"scale", "ssm_states", "cache_indices", "num_v_heads", "head_v_dim", "lower_bound"}
        return _unknown(options, _RING | _GATES | known)

    def _gates(self, options: dict[str, Any]) -> dict[str, Any]:
        dt_bias = options["dt_bias"].float()
        return {
            "A_log": options["A_log"].float().flatten(),
            "dt_bias": dt_bias.view(self.shape.value_heads, -1) if self.shape.rule == "kda" else dt_bias,
            "lower_bound": options.get("lower_bound"),
        }

    def _extend_objection(self, options: dict[str, Any], needs_states: bool) -> str | None:
        if needs_states and options.get("track_state") is None:
            return "every chunk's state is wanted"
        known = {"ssm_states", "cache_indices", "query_start_loc"}
        return _unknown(options, _HINTS | _TRACKING | _GATES | self.known | known)

    def _extend(self, options: dict[str, Any], **arguments: Any) -> None:
        """SGLang clears a slot before it reuses it, so every sequence starts from its slot."""
        pool, slots, tracked = options["ssm_states"], options["cache_indices"], options.get("track_state")
        if tracked is not None:
            # Checkpoints have the pool's dtype, to which SGLang rounds these in the end.
            checkpoints = tracked if tracked.dtype == pool.dtype else pool.new_empty(tracked.shape)
            rows = torch.arange(len(slots), dtype=slots.dtype, device=slots.device)
            arguments |= {
                "checkpoints": checkpoints,
                "checkpoint_positions": options["track_chunk_idx"].to(slots.dtype)[:, None] * CHUNK_TOKENS,
                "checkpoint_indices": rows[:, None],
            }
        self.prefill(cu_seqlens=options["query_start_loc"], state_pool=pool, state_indices=slots, **arguments)
        if tracked is not None and checkpoints is not tracked:
            tracked.copy_(checkpoints)


class KdaKernel(Kernel):
    known = frozenset({"lower_bound", "beta_is_raw", "return_intermediate_states", "track_ssm_h_src"})

    @staticmethod
    def manifest(shape: Shape) -> list[Entry]:
        return [shape.convolution_entry("causal_fwd"), *map(shape.recurrence_entry, ("fwd", "decode"))]

    def extend(self, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, **options: Any) -> Any:
        if torch.compiler.is_compiling() or not self.takes("extend", self._objection(q, g, beta, options)):
            return self.original.extend(self, q, k, v, g, beta, **options)
        out = v.new_empty(v.shape)
        self._extend(options, q=q, k=k, v=v, g=_aligned(g), beta=beta, out=out, **self._gates(options))
        return (out, None) if options.get("return_intermediate_states") else out

    def _objection(self, q: Tensor, g: Tensor, beta: Tensor, options: dict[str, Any]) -> str | None:
        if options.get("A_log") is None or options.get("dt_bias") is None or not options.get("beta_is_raw"):
            return "the gates come activated"
        # Prefixes that end with their sequence are taken from its slot.
        rows = options.get("track_ssm_h_src")
        needs_states = bool(options.get("return_intermediate_states")) and (rows is None or len(rows) > 0)
        return self._extend_objection(options, needs_states) or _unloaded(
            self.shape.dtype, q=q, g=g, beta=beta
        )


class GdnKernel(Kernel):
    known = frozenset({"needs_track_state"})

    @staticmethod
    def manifest(shape: Shape) -> list[Entry]:
        return [
            shape.convolution_entry("causal_fwd"),
            shape.recurrence_entry("fwd", g_dtype="f32", beta_dtype="f32", use_gate_in_kernel=False),
            shape.recurrence_entry("decode"),
        ]

    def extend(self, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, **options: Any) -> Any:
        if torch.compiler.is_compiling() or not self.takes("extend", self._objection(q, g, beta, options)):
            return self.original.extend(self, q, k, v, g, beta, **options)
        # SGLang relies on zeros in a graph's rows that belong to no sequence.
        out = v.new_zeros(v.shape)
        activated = {"use_gate_in_kernel": False, "use_beta_sigmoid_in_kernel": False}
        self._extend(options, q=q, k=k, v=v, g=g, beta=beta, out=out, **activated)
        return out, None, None

    def _objection(self, q: Tensor, g: Tensor, beta: Tensor, options: dict[str, Any]) -> str | None:
        return (
            self._extend_objection(options, bool(options.get("needs_track_state")))
            or _unloaded(self.shape.dtype, q=q)
            or _unloaded(torch.float32, g=g, beta=beta)
        )


def _aligned(rows: Tensor) -> Tensor:
    """A slice of a projection that also holds beta, for a few heads, need not lie on 16 bytes."""
    steps = rows.data_ptr(), *(stride * rows.element_size() for stride in rows.stride()[:-1])
    return rows.clone(memory_format=torch.contiguous_format) if any(step % 16 for step in steps) else rows


def _unknown(options: dict[str, Any], known: frozenset[str]) -> str | None:
    names = sorted(options.keys() - known)
    return f"a call passes {', '.join(names)}" if names else None


def _unloaded(dtype: torch.dtype, **tensors: Tensor) -> str | None:
    """Another dtype would need a kernel that was not loaded at start-up."""
    for name, tensor in tensors.items():
        if tensor.dtype != dtype:
            return f"{name} is {tensor.dtype}, not {dtype}"
    return None
