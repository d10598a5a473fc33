"""cuKiln under vLLM's linear-attention layers, with `VLLM_PLUGINS=cukiln`; see docs/integrations.md."""

import dataclasses
from functools import cache
from importlib import import_module
from typing import Any

from cukiln.integrations._engines.plugin import Plugin

__all__ = ["load", "plugin", "register"]

#: Its `calls`, `declined` and `faults` count what it has done in this process.
plugin = Plugin("vLLM", "VLLM_PLUGINS", "0.36.0")

_MIXINS = {
    "vllm.model_executor.layers.mamba.gdn.kimi_gdn_linear_attn.KimiGatedDeltaNetAttention": "KimiLayer",
    "vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn.QwenGatedDeltaNetAttention": "QwenLayer",
    "vllm.models.kimi_k3.nvidia.kda.KimiK3DeltaAttention": "KimiLayer",
    "vllm.models.glm5next.common.kda.Glm5NextLinearAttention": "GlmLayer",
}
_READ_FIELDS = """
    num_prefills num_prefill_tokens num_decodes num_decode_tokens num_spec_decodes num_spec_decode_tokens
    num_actual_tokens checkpoint has_initial_state spec_query_start_loc non_spec_query_start_loc
    spec_state_indices_tensor non_spec_state_indices_tensor spec_token_indx non_spec_token_indx
    num_accepted_tokens
"""


def load() -> None:
    """The entry point, which vLLM calls in each of its processes."""
    if plugin.is_switched_on():
        register()


@cache
def register() -> None:
    """Makes the layers that vLLM builds from now on in this process run on cuKiln."""
    plugin.enter(import_module("vllm").__version__)
    custom_op = import_module("vllm.model_executor.custom_op")
    pluggable = custom_op.PluggableLayer
    choose_class = pluggable.__new__

    # A replacement must derive from the layer. Importing all the layers here would load their models in every
    # process, before a worker has chosen its GPU, so each is replaced when it is first built.
    def choose_class_or_replacement(cls: type, *args: Any, **kwargs: Any) -> Any:
        mixin = _MIXINS.get(f"{cls.__module__}.{cls.__name__}")
        if mixin is not None:
            taken = custom_op.op_registry_oot.get(cls.__name__)
            if taken is None:
                pluggable.register_oot(_replacement(cls, mixin), name=cls.__name__)
            elif getattr(taken, "plugin", None) is not plugin:
                plugin.decline(f"another plug-in replaces {cls.__name__}")
        return choose_class(cls, *args, **kwargs)

    pluggable.__new__ = staticmethod(choose_class_or_replacement)


def _require_metadata() -> None:
    from cukiln.integrations._engines.vllm_step import PADDING_SLOT

    for module, name, fields in (
        ("vllm.v1.attention.backends.gdn_attn", "GDNAttentionMetadata", _READ_FIELDS),
        (
            "vllm.model_executor.layers.mamba.checkpoint",
            "MambaPrefillCheckpointMetadata",
            "checkpoint_offsets state_indices",
        ),
    ):
        found = {field.name for field in dataclasses.fields(getattr(import_module(module), name))}
        missing = sorted(set(fields.split()) - found)
        plugin.require(not missing, f"{name} has no {', '.join(missing)}")
    padding = import_module("vllm.v1.attention.backends.utils").NULL_BLOCK_ID
    plugin.require(padding == PADDING_SLOT, f"its padding slot is {padding}, not {PADDING_SLOT}")


def _replacement(original: type, mixin_name: str) -> type:
    from cukiln.integrations._engines import vllm_layers

    mixin = getattr(vllm_layers, mixin_name)
    for name, parameters in mixin.methods.items():
        plugin.require_method(original, name, parameters)
    _require_metadata()
    layout = import_module("vllm.model_executor.layers.mamba.mamba_utils")
    members = {
        "__module__": __name__,
        "plugin": plugin,
        "original": original,
        "forward_context": staticmethod(import_module("vllm.forward_context").get_forward_context),
        "has_channels_first": layout.is_conv_state_dim_first(),
        "is_batch_invariant": import_module("vllm.envs").VLLM_BATCH_INVARIANT,
    }
    if mixin.breaks_graphs:
        run_eagerly = import_module("vllm.compilation.breakable_cudagraph").eager_break_during_capture
        members |= {name: run_eagerly(getattr(mixin, name)) for name in mixin.methods}
    return type(f"Cukiln{original.__name__}", (mixin, original), members)
