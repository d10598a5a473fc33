"""RMS norms, and the decoder layer that joins the second one to its residual."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from cukiln._rules import Rule
from cukiln.integrations.transformers._replacement import HALVES, Replacement, are_whole, is_unobserved
from cukiln.modeling.norm import add_rms_norm, rms_norm

_LONGEST_ROW = 16384


def _settings(norm: Any) -> dict[str, Any]:
    """Kimi-Linear's norm multiplies by its weight, and Qwen's by one more."""
    if hasattr(norm, "variance_epsilon"):
        return {"weight": norm.weight, "eps": norm.variance_epsilon}
    return {"weight": norm.weight, "eps": norm.eps, "zero_centred": True}


def _norm_rules(norm: Any) -> Iterator[Rule]:
    yield are_whole(norm.weight), "its weight is sharded or quantised"
    yield norm.weight.dtype in HALVES, "it is not in bfloat16 or float16"
    yield len(norm.weight) <= _LONGEST_ROW, "its rows are too long"


class Norm(Replacement):
    work = "RMS norm"

    def parameters(self) -> list[str]:
        return ["hidden_states" if hasattr(self.module, "variance_epsilon") else "x"]

    def module_rules(self) -> Iterator[Rule]:
        return _norm_rules(self.module)

    def call_rules(self, *args: Any, **kwargs: Any) -> Iterator[Rule]:
        yield len(args) == 1 and not kwargs, "its arguments are not the known ones"
        yield args[0].dtype == self.module.weight.dtype, "its input and its weight differ in dtype"

    def run(self, x: Tensor) -> Tensor:
        return rms_norm(x, **_settings(self.module))


class DecoderLayer(Replacement):
    work = "residual and norm in one pass"

    def parameters(self) -> list[str]:
        rest = ["attention_mask", "position_ids", "cache"]
        if self._is_kimi():
            return ["hidden_states", *rest, "use_cache", "kwargs"]
        return ["hidden_states", "position_embeddings", *rest, "kwargs"]

    def module_rules(self) -> Iterator[Rule]:
        yield from _norm_rules(self.module.post_attention_layernorm)
        yield is_unobserved(self.module.post_attention_layernorm), "its norm has hooks or a wrapper"

    def call_rules(self, *args: Any, **kwargs: Any) -> Iterator[Rule]:
        yield len(args) == 1 and "past_key_values" not in kwargs, "its arguments are not the known ones"
        dtype = self.module.post_attention_layernorm.weight.dtype
        yield args[0].dtype == dtype, "its input and its weights differ in dtype"
        yield (
            not torch.is_autocast_enabled() or torch.get_autocast_dtype("cuda") == dtype,
            "autocast has another dtype",
        )

    def run(self, hidden_states: Tensor, attention_mask: Tensor | None = None, **kwargs: Any) -> Tensor:
        layer = self.module
        x = layer.input_layernorm(hidden_states)
        if layer.block_type == "linear_attention":
            rest = {
                name: value
                for name, value in kwargs.items()
                if name not in ("position_embeddings", "position_ids", "use_cache" if self._is_kimi() else "")
            }
            x = (layer.self_attn if self._is_kimi() else layer.linear_attn)(
                hidden_states=x, attention_mask=attention_mask, **rest
            )
        else:
            x, _ = layer.self_attn(hidden_states=x, attention_mask=attention_mask, **kwargs)
        x, residual = add_rms_norm(x, hidden_states, **_settings(layer.post_attention_layernorm))
        x = layer.mlp(x)
        return residual + (x[0] if isinstance(x, tuple) else x)

    def _is_kimi(self) -> bool:
        return hasattr(self.module.post_attention_layernorm, "variance_epsilon")
