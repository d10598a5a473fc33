"""cuKiln under SGLang's linear-attention layers, with `SGLANG_PLUGINS=cukiln`; see docs/integrations.md."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from cukiln.integrations._engines.plugin import Plugin

if TYPE_CHECKING:
    from cukiln.integrations._engines.kernels import Shape

__all__ = ["load", "plugin", "register"]

#: Its `calls`, `declined` and `faults` count what it has done in this process.
plugin = Plugin("SGLang", "SGLANG_PLUGINS", "1.0.1")

_Rule = Literal["kda", "gdn"]
_RULES: tuple[_Rule, ...] = ("kda", "gdn")
_LINEAR = "sglang.srt.layers.attention.linear"

_CONVOLVE = "layer forward_batch mixed_qkv conv_states cache_indices"
_DECODE = "mixed_qkv a b A_log dt_bias scale ssm_states cache_indices num_v_heads head_v_dim"
_EXTEND = "q k v g beta ssm_states cache_indices query_start_loc"
_BACKEND_METHODS = {
    "kda": {"__init__": "model_runner", "_convolve_prefill": f"{_CONVOLVE} block_table"},
    "gdn": {"__init__": "model_runner", "_convolve_prefill": _CONVOLVE},
}
_KERNEL_METHODS = {
    "kda": {
        "packed_decode": f"{_DECODE} lower_bound kwargs",
        "extend": f"{_EXTEND} A_log dt_bias lower_bound beta_is_raw return_intermediate_states kwargs",
    },
    "gdn": {
        "packed_decode": f"{_DECODE} kwargs",
        "extend": f"{_EXTEND} inplace_update use_qk_l2norm_in_kernel out output_indices kwargs",
    },
}


def load() -> None:
    """The entry point, which SGLang calls in each of its processes."""
    if plugin.is_switched_on():
        register()


@cache
def register() -> None:
    """Registers the hooks, which SGLang applies after it has loaded its plug-ins."""
    plugin.enter(import_module("sglang").__version__)
    _require_contract()
    hooks = import_module("sglang.srt.plugins.hook_registry")
    around = partial(hooks.HookRegistry.register, hook_type=hooks.HookType.AROUND)
    for rule in _RULES:
        backend = f"{_LINEAR}.{rule}_backend.{rule.upper()}AttnBackend"
        around(f"{backend}.__init__", partial(_build_backend, rule))
        around(f"{backend}._convolve_prefill", _convolve_prefill)
    around(f"{_LINEAR}.gdn_backend.use_track_state_snapshot", _takes_snapshots)


def _triton_kernel(rule: _Rule) -> type:
    return getattr(import_module(f"{_LINEAR}.kernels.{rule}_triton"), f"Triton{rule.upper()}Kernel")


def _require_contract() -> None:
    from cukiln.integrations._engines.sglang_kernels import CHUNK_TOKENS

    for rule in _RULES:
        backend = getattr(import_module(f"{_LINEAR}.{rule}_backend"), f"{rule.upper()}AttnBackend")
        for owner, methods in (backend, _BACKEND_METHODS), (_triton_kernel(rule), _KERNEL_METHODS):
            for name, parameters in methods[rule].items():
                plugin.require_method(owner, name, parameters)
    plugin.require_method(import_module(f"{_LINEAR}.gdn_backend"), "use_track_state_snapshot", "kernel")
    chunk = import_module("sglang.kernels.ops.attention.fla.chunk_delta_h").CHUNK_SIZE
    plugin.require(chunk == CHUNK_TOKENS, f"its chunks have {chunk} tokens, not {CHUNK_TOKENS}")


def _build_backend(rule: _Rule, build: Callable[..., None], backend: Any, model_runner: Any) -> None:
    """Runs after the weights are loaded, and before any graph is captured."""
    build(backend, model_runner)
    layer_class = import_module("sglang.srt.layers.radix_linear_attention").RadixLinearAttention
    layers = [layer for layer in model_runner.model.modules() if isinstance(layer, layer_class)]
    settings = import_module("sglang.srt.runtime_context")
    if settings.get_exec().deterministic.enable_deterministic_inference:
        return plugin.decline("inference is deterministic")
    schedule = settings.get_schedule()
    chunk = schedule.chunked_prefill_size
    max_tokens = chunk if chunk is not None and chunk > 0 else schedule.max_prefill_tokens
    _start(rule, backend, layers, model_runner.dtype, max_tokens, backend.req_to_token_pool.size)


def _shape_of(rule: _Rule, layer: Any, dtype: Any, pools: Any) -> Shape:
    from cukiln.integrations._engines.kernels import Shape

    return Shape(
        rule=rule,
        heads=layer.num_k_heads,
        value_heads=layer.num_v_heads,
        head_size=layer.head_k_dim,
        value_head_size=layer.head_v_dim,
        has_lower_bound=layer.lower_bound is not None,
        width=layer.conv_weights.shape[-1],
        conv_activation=layer.activation if rule == "gdn" else "silu",
        has_conv_bias=layer.bias is not None,
        dtype=dtype,
        conv_weight_dtype=layer.conv_weights.dtype,
        conv_state_dtype=pools.conv[0].dtype,
        state_dtype=pools.temporal.dtype,
        device=pools.temporal.device,
    )


def _start(
    rule: _Rule, backend: Any, layers: list[Any], dtype: Any, max_tokens: int, max_sequences: int
) -> None:
    from cukiln.integrations._engines import kernels, sglang_kernels

    # A draft model, or a stage of a pipeline, may have no linear layer.
    if not layers:
        return
    shape, *others = {_shape_of(rule, layer, dtype, backend.state_pool.mamba_cache) for layer in layers}
    if others:
        return plugin.decline("the layers differ in shape")
    if reason := shape.objection():
        return plugin.decline(reason)
    mixin: Any = sglang_kernels.KdaKernel if rule == "kda" else sglang_kernels.GdnKernel
    kernels.preload(mixin.manifest(shape), shape.device)
    original = _triton_kernel(rule)
    members = {"__module__": __name__, "plugin": plugin, "original": original}
    kernel_class = type(f"Cukiln{rule.upper()}Kernel", (mixin, original), members)
    kernel = kernel_class(shape, kernels.shared_prefill(shape, max_tokens, max_sequences))

    dispatcher = backend.kernel_dispatcher
    dispatcher.extend_kernel = kernel
    if type(dispatcher.decode_kernel) is not original:
        plugin.decline("another kernel than Triton's was chosen for decode")
    elif getattr(backend, "_round_beta_to_input_dtype", False):
        plugin.decline("decode rounds beta")
    else:
        dispatcher.decode_kernel = kernel
    plugin.log.info("cuKiln runs %d linear-attention layers.", len(layers))


def _is_ours(kernel: Any) -> bool:
    return getattr(kernel, "plugin", None) is plugin


def _convolve_prefill(
    convolve: Callable[..., Any],
    backend: Any,
    layer: Any,
    forward_batch: Any,
    mixed_qkv: Any,
    conv_states: Any,
    cache_indices: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    kernel = backend.kernel_dispatcher.extend_kernel
    if _is_ours(kernel):
        offsets, prefixes = backend.forward_metadata.query_start_loc, forward_batch.extend_prefix_lens
        mixed = kernel.convolve(layer, mixed_qkv, conv_states, cache_indices, offsets, prefixes)
        if mixed is not None:
            is_split = kernel.shape.rule == "kda"
            return mixed.split([layer.q_dim, layer.k_dim, layer.v_dim], -1) if is_split else mixed
    return convolve(backend, layer, forward_batch, mixed_qkv, conv_states, cache_indices, *args, **kwargs)


def _takes_snapshots(original: Callable[[Any], bool], kernel: Any) -> bool:
    """SGLang would otherwise ask for every chunk's state in bf16, to keep one."""
    return _is_ours(kernel) or original(kernel)
