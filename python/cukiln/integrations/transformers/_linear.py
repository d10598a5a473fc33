"""Linear-attention layers: the convolution, the delta rule and the gated norm between their projections."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear
from transformers.cache_utils import LinearAttentionLayer

from cukiln import gdn, kda
from cukiln._rules import Rule
from cukiln._streams import readable
from cukiln.integrations.transformers._constants import count_to, order_by_kind
from cukiln.integrations.transformers._replacement import (
    HALVES,
    Replacement,
    are_plain,
    are_whole,
    is_unobserved,
    needs_gradients,
)
from cukiln.modeling.conv import causal_conv
from cukiln.modeling.delta import delta_rule
from cukiln.modeling.gated_norm import gated_rms_norm

#: What these mean depends on which other packages are installed.
_UNKNOWN_ARGUMENTS = ("cu_seq_lens_q", "cu_seqlens", "seq_idx", "cache_params")


class Projections(NamedTuple):
    #: q, k and v side by side.
    mixed: Tensor
    g: Tensor
    beta: Tensor
    gate: Tensor


class Parts(NamedTuple):
    key_heads: int
    heads: int
    size: int
    norm: Any
    out_proj: Any
    #: The owner of A_log and dt_bias.
    gate: Any


def _has_many_rows(x: Tensor) -> bool:
    """Then it is cheaper to rearrange the weights than the results."""
    return x.shape[0] * x.shape[1] >= x.shape[2]


def _together(x: Tensor, projections: tuple[Any, ...]) -> Tensor:
    return linear(x, torch.cat([projection.weight for projection in projections]))


class LinearLayer(Replacement):
    work = "convolution, delta rule and gated norm"

    def parts(self) -> Parts:
        raise NotImplementedError

    def project(self, x: Tensor) -> Projections:
        raise NotImplementedError

    def module_rules(self) -> Iterator[Rule]:
        layer, parts = self.module, self.parts()
        inner = [layer.conv1d, parts.norm] + ([] if parts.gate is layer else [parts.gate])
        yield is_unobserved(*inner), "its convolution, gate or norm has hooks or a wrapper"
        yield (
            are_whole(layer.conv1d.weight, parts.norm.weight, parts.gate.A_log, parts.gate.dt_bias),
            "it is sharded or quantised",
        )
        yield (
            parts.size in (64, 128) and getattr(layer, "head_k_dim", parts.size) == parts.size,
            "its heads are not 64 or 128 wide",
        )
        yield parts.heads <= 256, "it has over 256 heads"
        yield (
            layer.activation in ("silu", "swish") and layer.conv1d.bias is None,
            "its convolution is not SiLU without a bias",
        )
        yield 2 <= layer.conv_kernel_size <= 4, "its convolution is not 2 to 4 wide"
        yield parts.norm.activation in ("sigmoid", "silu"), "its norm has another activation"

    def call_rules(
        self, hidden_states: Tensor, cache: Any = None, attention_mask: Tensor | None = None, **kwargs: Any
    ) -> Iterator[Rule]:
        dtype = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled() else hidden_states.dtype
        yield dtype in HALVES, "it computes in neither bfloat16 nor float16"
        yield (
            all(kwargs.get(name) is None for name in _UNKNOWN_ARGUMENTS),
            "its batch is packed, or its cache has an old name",
        )
        if cache is not None:
            states = cache.layers[self.module.layer_idx]
            yield (
                type(states) is LinearAttentionLayer and not cache.offloading,
                "its cache is of another kind",
            )
            yield not states.record_past, "its cache records the past, for drafts"
            yield states.dtype in (None, dtype), "its cache has another dtype"

    def run(
        self, hidden_states: Tensor, cache: Any = None, attention_mask: Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        layer, parts, index = self.module, self.parts(), self.module.layer_idx
        if attention_mask is not None:
            hidden_states = (hidden_states * attention_mask[:, :, None]).to(hidden_states.dtype)
        given = self.project(hidden_states)
        gates = {
            "A_log": parts.gate.A_log.float().view(-1),
            "dt_bias": parts.gate.dt_bias.float().view(given.g.shape[2:]),
        }
        taps, state = (
            (None, None) if cache is None else (cache.get_conv_state(index), cache.get_recurrent_state(index))
        )
        is_training = needs_gradients(hidden_states, layer)
        if taps is not None and state is not None and hidden_states.shape[1] == 1 and not is_training:
            out = self._decode(given, gates, taps, state)
            cache.increase_count(index, 0)
        else:
            if taps is not None and state is not None and is_training:
                # The cache will overwrite them before the backward pass.
                taps, state = taps.clone(), state.clone()
            out, state = self._prefill(given, gates, taps, state, keeps_state=cache is not None)
            if cache is not None:
                cache.update_conv_state(given.mixed.mT, index, conv_kernel_size=layer.conv_kernel_size)
                cache.update_recurrent_state(state, index)
        return parts.out_proj(out.flatten(2))

    def _decode(self, given: Projections, gates: dict[str, Any], taps: Tensor, state: Tensor) -> Tensor:
        norm = self.parts().norm
        return (gdn if given.g.dim() == 3 else kda).fused_decode(
            *given,
            self.module.conv1d.weight[:, 0],
            norm.weight,
            taps,
            state,
            count_to(len(state), state),
            eps=norm.variance_epsilon,
            activation=norm.activation,
            state_v_first=False,
            **gates,
        )

    def _prefill(
        self,
        given: Projections,
        gates: dict[str, Any],
        taps: Tensor | None,
        state: Tensor | None,
        keeps_state: bool,
    ) -> tuple[Tensor, Tensor | None]:
        key_heads, heads, size, norm, *_ = self.parts()
        mixed, _ = causal_conv(given.mixed, self.module.conv1d.weight[:, 0], None, "silu", initial_state=taps)
        q, k, v = mixed.unflatten(2, (-1, size)).split([key_heads, key_heads, heads], 2)
        out, state = delta_rule(
            q,
            k,
            v,
            given.g,
            given.beta,
            **gates,
            initial_state=state,
            output_final_state=keeps_state,
            state_v_first=False,
        )
        return gated_rms_norm(out, given.gate, norm.weight, norm.activation, norm.variance_epsilon), state


class KimiLinearLayer(LinearLayer):
    def parts(self) -> Parts:
        layer = self.module
        return Parts(
            layer.num_heads, layer.num_heads, layer.head_dim, layer.o_norm, layer.o_proj, layer.forget_gate
        )

    def project(self, x: Tensor) -> Projections:
        layer = self.module
        forget = layer.forget_gate
        three, narrow = (
            (layer.q_proj, layer.k_proj, layer.v_proj),
            (forget.f_a_proj, layer.g_a_proj, layer.b_proj),
        )
        if _has_many_rows(x) and are_plain(*three):
            mixed = _together(x, three)
        elif are_plain(*three) and not (
            torch.is_grad_enabled() or torch.is_autocast_enabled() or torch.compiler.is_compiling()
        ):
            mixed = x.new_empty(*x.shape[:2], 3 * layer.qkv_dim)
            for projection, columns in zip(three, mixed.flatten(0, 1).chunk(3, 1), strict=True):
                torch.mm(x.flatten(0, 1), projection.weight.T, out=columns)
        else:
            mixed = torch.cat([projection(x) for projection in three], -1)
        if are_plain(*narrow):
            g, gate, beta = _together(x, narrow).split([len(projection.weight) for projection in narrow], 2)
        else:
            g, gate, beta = (projection(x) for projection in narrow)
        by_head = (layer.num_heads, layer.head_dim)
        return Projections(
            mixed,
            readable(forget.f_b_proj(g).unflatten(2, by_head)),
            beta,
            layer.g_b_proj(gate).unflatten(2, by_head),
        )


class Qwen35LinearLayer(LinearLayer):
    def parts(self) -> Parts:
        layer = self.module
        return Parts(
            layer.num_k_heads, layer.num_v_heads, layer.head_v_dim, layer.norm, layer.out_proj, layer
        )

    def project(self, x: Tensor) -> Projections:
        layer = self.module
        gate = layer.in_proj_z(x).unflatten(2, (layer.num_v_heads, -1))
        return Projections(layer.in_proj_qkv(x), layer.in_proj_a(x), layer.in_proj_b(x), gate)


class Qwen3NextLinearLayer(Qwen35LinearLayer):
    """Its projections give everything of one key head, and then of the next."""

    def project(self, x: Tensor) -> Projections:
        layer = self.module
        key_heads, heads, size, *_ = self.parts()
        order, widths = (
            order_by_kind(x, key_heads, heads // key_heads),
            [(2 * key_heads + heads) * size, heads * size],
        )
        if _has_many_rows(x) and are_plain(layer.in_proj_qkvz):
            weights = layer.in_proj_qkvz.weight.unflatten(0, (-1, size)).index_select(0, order).flatten(0, 1)
            mixed, gate = (linear(x, weight) for weight in weights.split(widths))
        else:
            mixed, gate = (
                layer.in_proj_qkvz(x)
                .unflatten(2, (-1, size))
                .index_select(2, order)
                .flatten(2)
                .split(widths, 2)
            )
        beta, g = layer.in_proj_ba(x).unflatten(2, (key_heads, 2, -1)).movedim(3, 0).flatten(3)
        return Projections(mixed, g, beta, gate.unflatten(2, (heads, size)))
