"""Full-attention layers: decode steps over a cache that grows in place, and what surrounds Qwen's prefill."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers.cache_utils import DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from cukiln import attention, rope
from cukiln._rules import Rule
from cukiln._streams import readable
from cukiln.integrations.transformers._pages import Pages
from cukiln.integrations.transformers._replacement import (
    HALVES,
    Replacement,
    are_plain,
    is_unobserved,
    needs_gradients,
)

_LATENT, _KEY_PART = 512, 64


class DecodeAttention(Replacement):
    def module_rules(self) -> Iterator[Rule]:
        yield (
            self.module.config._attn_implementation in ("sdpa", "eager"),
            "its attention is neither sdpa nor eager",
        )

    def _inference_rules(self, x: Tensor, kwargs: dict[str, Any]) -> Iterator[Rule]:
        layer = self.module
        yield not needs_gradients(x, layer), "it needs gradients"
        yield not torch.compiler.is_compiling(), "it is being compiled"
        yield "past_key_values" not in kwargs, "its cache has an old name"
        yield x.dtype in HALVES, "it is not all in bfloat16 or float16"
        yield (
            not torch.is_autocast_enabled() or torch.get_autocast_dtype("cuda") == x.dtype,
            "autocast has another dtype",
        )
        yield (
            not kwargs.get("output_attentions", layer.config.output_attentions),
            "its attention weights are wanted",
        )
        yield not (layer.training and layer.attention_dropout), "it has dropout"

    def _step_rules(self, x: Tensor, mask: Tensor | None, cache: Any) -> Iterator[Rule]:
        layer = self.module
        yield cache is not None and layer.layer_idx < len(cache.layers), "its cache is empty"
        held = cache.layers[layer.layer_idx]
        yield type(held) is DynamicLayer and not cache.offloading, "its cache is not a dynamic one on the GPU"
        yield held.get_seq_length() > 0 and len(x) > 0, "its cache is empty"
        yield held.keys.dtype == held.values.dtype == x.dtype, "its cache has another dtype"
        yield (
            mask is None or (type(mask) is Tensor and mask.shape[1:] == (1, 1, held.get_seq_length() + 1)),
            "its mask is of another kind",
        )


class LatentAttention(DecodeAttention):
    work = "absorbed MLA decode"

    def module_rules(self) -> Iterator[Rule]:
        layer = self.module
        yield from super().module_rules()
        yield are_plain(layer.kv_b_proj), "kv_b_proj is sharded or quantised, or has hooks or a wrapper"
        yield (
            (layer.kv_lora_rank, layer.qk_rope_head_dim) == (_LATENT, _KEY_PART),
            "its cached rows are not 512 + 64 wide",
        )
        yield layer.qk_nope_head_dim == layer.v_head_dim == 128, "its heads are not 128 wide"
        yield (
            layer.num_heads <= 128 and layer.num_key_value_groups == 1,
            "it has over 128 heads, or grouped ones",
        )

    def call_rules(
        self, hidden_states: Tensor, attention_mask: Tensor | None, cache: Any = None, **kwargs: Any
    ) -> Iterator[Rule]:
        yield from self._inference_rules(hidden_states, kwargs)
        yield hidden_states.shape[1] == 1, "its prefill is PyTorch's"
        yield from self._step_rules(hidden_states, attention_mask, cache)
        yield (
            self.module.kv_b_proj.weight.dtype == hidden_states.dtype,
            "its input and its weights differ in dtype",
        )

    def run(
        self, hidden_states: Tensor, attention_mask: Tensor | None, cache: Any = None, **kwargs: Any
    ) -> tuple[Tensor, None]:
        layer, x = self.module, hidden_states
        q = (
            layer.q_proj(x)
            if layer.q_lora_rank is None
            else layer.q_b_proj(layer.q_a_layernorm(layer.q_a_proj(x)))
        )
        q_nope, q_pe = q.view(len(x), layer.num_heads, -1).split([layer.qk_nope_head_dim, _KEY_PART], 2)
        latent, key_part = layer.kv_a_proj_with_mqa(x).split([_LATENT, _KEY_PART], 2)
        pages = Pages.append(cache.layers[layer.layer_idx], layer.kv_a_layernorm(latent), key_part)
        w_k, w_v = readable(layer.kv_b_proj.weight).unflatten(0, (layer.num_heads, -1)).chunk(2, 1)
        q = attention.mla_absorb_k(q_nope, q_pe, w_k)[:, None]
        if attention_mask is None:
            out = attention.mla_decode(
                q, pages.by_page()[:, :, 0], pages.table, pages.lengths(), layer.scaling
            )
        else:
            # Pages cannot leave out a token. The heads are the rows of one query.
            rows = pages.rows[:, : pages.length].transpose(1, 2)
            out = scaled_dot_product_attention(
                q, rows, rows[..., :_LATENT], attention_mask, scale=layer.scaling
            )
        return layer.o_proj(attention.mla_absorb_v(readable(out[:, 0]), w_v).view(len(x), 1, -1)), None


class GatedAttention(DecodeAttention):
    work = "rotation and paged decode"

    def module_rules(self) -> Iterator[Rule]:
        yield from super().module_rules()
        yield self.module.head_dim in (64, 128, 256), "its heads are not 64, 128 or 256 wide"
        # Their results are rotated in place.
        yield is_unobserved(self.module.q_norm, self.module.k_norm), "its norms have hooks or a wrapper"

    def call_rules(
        self,
        hidden_states: Tensor,
        position_embeddings: Any,
        attention_mask: Tensor | None,
        cache: Any = None,
        **kwargs: Any,
    ) -> Iterator[Rule]:
        yield from self._inference_rules(hidden_states, kwargs)
        if hidden_states.shape[1] == 1:
            yield from self._step_rules(hidden_states, attention_mask, cache)
        else:
            yield self.module.config._attn_implementation == "sdpa", "its prefill does not use sdpa"

    def run(
        self,
        hidden_states: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        attention_mask: Tensor | None,
        cache: Any = None,
        **kwargs: Any,
    ) -> tuple[Tensor, None]:
        layer, x = self.module, hidden_states
        tokens = x.shape[:2]
        q, gate = layer.q_proj(x).flatten(0, 1).unflatten(1, (-1, 2 * layer.head_dim)).chunk(2, 2)
        k, v = (
            part(x).flatten(0, 1).unflatten(1, (-1, layer.head_dim)) for part in (layer.k_proj, layer.v_proj)
        )
        q, k = layer.q_norm(q), layer.k_norm(k)
        # Both halves of a rotated head have the same angles.
        table = torch.cat([half[..., : half.shape[2] // 2] for half in position_embeddings], 2).float()
        width = table.shape[2]
        rope.apply_rotary(q[..., :width], table.expand(*tokens, width).flatten(0, 1), k[..., :width])
        if tokens[1] == 1:
            out = self._decode(q, k, v, attention_mask, cache)
        else:
            q, k, v = (part.unflatten(0, tokens).transpose(1, 2) for part in (q, k, v))
            if cache is not None:
                k, v = cache.update(k, v, layer.layer_idx, kwargs=kwargs)
            out, _ = sdpa_attention_forward(layer, q, k, v, attention_mask, scaling=layer.scaling, **kwargs)
            out = out.flatten(0, 1)
        return layer.o_proj((out * gate.sigmoid()).flatten(1).unflatten(0, tokens)), None

    def _decode(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, cache: Any) -> Tensor:
        layer = self.module
        pages = Pages.append(cache.layers[layer.layer_idx], k, v)
        if mask is not None:
            # Pages cannot leave out a token. The heads of a group are the rows of one query.
            grouped = q.unflatten(1, (k.shape[1], -1))
            return scaled_dot_product_attention(grouped, *pages.views, mask, scale=layer.scaling).flatten(
                1, 2
            )
        keys, values = pages.by_page().chunk(2, 3)
        return attention.paged_decode(
            q, (keys, values), block_tables=pages.table, seq_lens=pages.lengths(), sm_scale=layer.scaling
        )
