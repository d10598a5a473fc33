"""Loads the plug-in into vLLM's own layers on a CPU, and records what they pass it; see replay.py.

VLLM_PLUGINS=cukiln python benchmarks/peers/engines/record_vllm.py vllm.json
"""

import json
import pkgutil
import sys
import tempfile
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import torch
from recording import Recorder

from cukiln.integrations.vllm import plugin

SLOTS, DRAFTS, HIDDEN = 40, 3, 64
CHECKPOINT_CLASSES = ("MambaPrefillCheckpointMetadata", "MambaPrefillCheckpointExporter")
EXPORTER = "vllm.model_executor.layers.mamba.checkpoint:MambaPrefillCheckpointExporter"
LAYERS = "vllm.model_executor.layers.mamba.gdn"


class Request(NamedTuple):
    tokens: int
    computed: int
    #: The first of its slots.
    slot: int
    #: Set for a request whose tokens are drafts.
    accepted: int | None = None
    #: After how many tokens a prefix is cached, and in which slot.
    checkpoint: tuple[int, int] | None = None


PADDING = Request(0, 0, 0)
STEPS = {
    "prefill into reused slots": [
        Request(2100, 0, 1, checkpoint=(2048, 30)),
        Request(1, 0, 5),
        Request(2, 0, 9),
        Request(333, 0, 13, checkpoint=(64, 34)),
    ],
    "decodes beside a cached prefix": [
        Request(1, 2100, 1),
        Request(1, 1, 5),
        Request(150, 2048, 30, checkpoint=(128, 38)),
        Request(5, 0, 17),
    ],
    "a second chunk": [Request(70, 333, 13)],
    "padded decodes": [Request(1, 2101, 1), Request(1, 2, 5), Request(1, 2, 9), PADDING],
    "padded drafts": [Request(4, 2102, 1, 1), Request(4, 3, 5, 1), Request(2, 3, 9, 1), PADDING],
    "accepted drafts": [Request(4, 2105, 1, 3), Request(1, 7, 5, 4), Request(4, 5, 9, 2)],
    "drafts among prefills": [
        Request(4, 2107, 1, 2),
        Request(1, 403, 13),
        Request(3, 8, 5, 1),
        Request(200, 64, 34, checkpoint=(192, 39)),
    ],
    "drafts before a prefill": [Request(4, 2111, 1, 4), Request(90, 0, 21)],
    "drafts beside a decode": [Request(1, 404, 13), Request(4, 2112, 1, 1)],
}


def kimi(heads: int, **more: Any) -> dict[str, Any]:
    return {"linear_attn_config": {"head_dim": 128, "num_heads": heads, "short_conv_kernel_size": 4, **more}}


def qwen(heads: int) -> dict[str, Any]:
    sizes = {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4}
    return {"linear_num_key_heads": heads, "linear_num_value_heads": 2 * heads, **sizes}


GLM = {
    "linear_head_dim": 128,
    "linear_num_heads": 16,
    "linear_conv_kernel_dim": 4,
    "linear_lower_bound": -5.0,
}
#: Each model's class, its configuration on one rank, and further arguments.
MODELS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "Kimi-Linear": (f"{LAYERS}.kimi_gdn_linear_attn:KimiGatedDeltaNetAttention", kimi(32), {}),
    "Kimi K3": (
        "vllm.models.kimi_k3.nvidia.kda:KimiK3DeltaAttention",
        kimi(12, use_full_rank_gate=True, gate_lower_bound=-5.0),
        {},
    ),
    "GLM-5.3-Flash": ("vllm.models.glm5next.common.kda:Glm5NextLinearAttention", GLM, {}),
    "Qwen3-Next": (
        f"{LAYERS}.qwen_gdn_linear_attn:QwenGatedDeltaNetAttention",
        qwen(16),
        {"gqa_interleaved_layout": True},
    ),
    "Qwen3.5": (f"{LAYERS}.qwen_gdn_linear_attn:QwenGatedDeltaNetAttention", qwen(16), {}),
}


def engine_config(model_config: SimpleNamespace) -> Any:
    configs = import_module("vllm.config")
    config = configs.VllmConfig(device_config=configs.DeviceConfig("cpu"))
    config.model_config = SimpleNamespace(
        dtype=torch.bfloat16, hf_text_config=model_config, hf_config=model_config, is_moe=False
    )
    config.speculative_config = mock.Mock(
        num_speculative_tokens=DRAFTS, enable_adaptive_verification=False, parallel_drafting=False
    )
    config.speculative_config.max_num_new_slots_for_drafting = 0
    config.cache_config.enable_prefix_caching = True
    config.cache_config.mamba_block_size = 64
    config.compilation_config.cudagraph_mode = configs.CUDAGraphMode.NONE
    config.scheduler_config.max_num_batched_tokens = 8192
    return config


def plan_of(builder: Any, requests: list[Request]) -> Any:
    offsets = torch.tensor([0, *accumulate(request.tokens for request in requests)], dtype=torch.int32)
    lengths = torch.tensor([request.tokens + request.computed for request in requests], dtype=torch.int32)
    first = torch.tensor([request.slot for request in requests], dtype=torch.int32)[:, None]
    table = (first + torch.arange(DRAFTS + 1, dtype=torch.int32)) * (first > 0)
    builder.mamba_aligned_state_indices = table
    batch = import_module("vllm.v1.attention.backend").CommonAttentionMetadata(
        query_start_loc=offsets,
        query_start_loc_cpu=offsets,
        seq_lens=lengths,
        seq_lens_cpu_upper_bound=lengths,
        num_reqs=len(requests),
        num_actual_tokens=int(offsets[-1]) + requests.count(PADDING),
        max_query_len=max(request.tokens for request in requests),
        max_seq_len=int(lengths.max()),
        block_table_tensor=table,
        slot_mapping=None,
        is_prefilling=torch.tensor(
            [r.accepted is None and (r.tokens > 1 or r.computed < r.tokens) for r in requests]
        ),
        mamba_prefill_checkpoints={row: r.checkpoint for row, r in enumerate(requests) if r.checkpoint},
    )
    accepted = torch.tensor([request.accepted or 1 for request in requests], dtype=torch.int32)
    drafts = torch.tensor([request.tokens - 1 if request.accepted else -1 for request in requests])
    plan = builder.build(0, batch, accepted, drafts)
    assert plan.num_spec_decodes == sum(request.accepted is not None for request in requests)
    return plan


def record_step(layer: Any, config: Any, plan: Any, record: Recorder) -> dict[str, Any]:
    """Without a GPU the plug-in hands each call on to vLLM's method, where it is caught."""
    calls: list[dict[str, Any]] = []
    hidden = torch.zeros(plan.num_actual_tokens + 3, HIDDEN)
    catchers: dict[str, Any] = {
        name: lambda _, *arguments, name=name: calls.append({"method": name, "arguments": record(arguments)})
        for name in layer.methods
    }
    with (
        mock.patch.multiple(layer.original, **catchers),
        import_module("vllm.forward_context").set_forward_context({layer.prefix: plan}, config),
    ):
        layer(hidden) if layer.rule == "gdn" else layer(hidden, None)
    (call,) = calls
    return call | {"plan": record(plan), "out": layer.methods[call["method"]].split().index("core_attn_out")}


def record_model(name: str) -> dict[str, Any]:
    class_name, sizes, arguments = MODELS[name]
    model_config = SimpleNamespace(hidden_size=HIDDEN, hidden_act="silu", rms_norm_eps=1e-6, **sizes)
    config = engine_config(model_config)
    record = Recorder("Module", "GDNAttentionMetadata", "CacheConfig", *CHECKPOINT_CLASSES)
    with import_module("vllm.config").set_current_vllm_config(config):
        layer = pkgutil.resolve_name(class_name)(
            model_config, config, "model.layers.0.attention", **arguments
        )
        assert layer.plugin is plugin
        # What a GPU would have chosen.
        if layer.rule == "gdn":
            layer._checkpoint_alignment = 64
            layer._checkpoint_exporter = pkgutil.resolve_name(EXPORTER)(state_len=3)
            vars(layer)["_checkpoint_buffer_spec"] = layer._checkpoint_buffer_spec
            layer.enable_fused_gdn_spec_decode = not layer.gqa_interleaved_layout
        spec = layer.get_kv_cache_spec(config)
        layer.bind_kv_cache(torch.zeros(SLOTS, 1, 1, spec.page_size_bytes, dtype=torch.int8))
        builder = layer.get_attn_backend().get_builder_cls()(
            spec, [layer.prefix], config, torch.device("cpu")
        )
        steps = {
            title: record_step(layer, config, plan_of(builder, requests), record)
            | {"tokens": sum(request.tokens for request in requests)}
            for title, requests in STEPS.items()
        }
    return {"layer": record(layer), "steps": steps}


def main() -> None:
    vars(import_module("vllm.utils.torch_utils"))["PIN_MEMORY"] = False
    import_module("vllm.platforms").current_platform.current_device = lambda: torch.device("cpu")
    import_module("vllm.plugins").load_general_plugins()
    distributed, configs = import_module("vllm.distributed"), import_module("vllm.config")
    with (
        tempfile.TemporaryDirectory() as folder,
        configs.set_current_vllm_config(configs.VllmConfig(device_config=configs.DeviceConfig("cpu"))),
    ):
        distributed.init_distributed_environment(1, 0, f"file://{folder}/ranks", 0, "gloo")
        distributed.initialize_model_parallel()
    torch.set_default_dtype(torch.bfloat16)
    verified = mock.patch.object(configs.VllmConfig, "num_spec_tokens_for_verification", DRAFTS)
    with torch.inference_mode(), verified:
        models = {name: record_model(name) for name in MODELS}
    assert plugin.declined == {"the layer is not on an NVIDIA GPU": len(MODELS)}, plugin.declined
    release = import_module("vllm").__version__
    Path(sys.argv[1]).write_text(json.dumps({"engine": "vllm", "release": release, "models": models}))


if __name__ == "__main__":
    main()
