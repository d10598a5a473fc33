"""Loads the plug-in into SGLang's own back ends on a CPU, and records what its layers pass; see replay.py.

SGLANG_PLUGINS=cukiln python benchmarks/peers/engines/record_sglang.py sglang.json
"""

import json
import sys
import tempfile
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import torch
from recording import Recorder

from cukiln.integrations.sglang import plugin

SLOTS, DRAFTS, HIDDEN, GRAPH_TOKENS = 12, 4, 64, 512


def srt(name: str) -> Any:
    return resolve_name(f"sglang.srt.{name}")


class Request(NamedTuple):
    tokens: int
    computed: int
    slot: int
    #: The length of the prefix to cache, which SGLang rounds down to a chunk, and its slot.
    tracked: tuple[int, int] | None = None


#: Each step's mode, and whether it runs on the tables of a captured prefill.
STEPS = {
    "prefill": ("EXTEND", False, [Request(2100, 0, 1), Request(1, 0, 2), Request(2, 0, 3)]),
    "prefixes to cache": (
        "EXTEND",
        False,
        [Request(333, 0, 4, (333, 8)), Request(1, 2100, 1), Request(128, 0, 5, (128, 9))],
    ),
    "a prefix that ends its prefill": ("EXTEND", False, [Request(64, 128, 9, (192, 10))]),
    "a cached prefix in a graph": ("EXTEND", True, [Request(150, 320, 8, (470, 11)), Request(5, 0, 6)]),
    "padded decodes": ("DECODE", False, [Request(1, 2101, 1), Request(1, 1, 2), Request(1, 0, -1)]),
    "drafts": ("TARGET_VERIFY", False, [Request(DRAFTS, 2102, 1), Request(DRAFTS, 333, 4)]),
}


def kimi(heads: int, lower_bound: float | None) -> tuple[Any, Any]:
    sizes = {"head_dim": 128, "num_heads": heads, "short_conv_kernel_size": 4}
    config = SimpleNamespace(linear_attn_config=sizes, dtype=torch.bfloat16)
    layer = srt("models.kimi_linear:KimiDeltaAttention")(
        0, HIDDEN, config, safe_gate=lower_bound is not None, lower_bound=lower_bound
    )
    shape = srt("configs.mamba_utils:KimiLinearStateShape").create(
        tp_world_size=1, num_heads=heads, head_dim=128, conv_kernel_size=4
    )
    return layer, shape


def qwen() -> tuple[Any, Any]:
    config = srt("configs.qwen3_next:Qwen3NextConfig")(hidden_size=HIDDEN, dtype=torch.bfloat16)
    shape = srt("configs.mamba_utils:Mamba2StateShape").create(
        tp_world_size=1,
        intermediate_size=32 * 128,
        n_groups=16,
        num_heads=32,
        head_dim=128,
        state_size=128,
        conv_kernel=4,
    )
    return srt("models.qwen3_next:Qwen3GatedDeltaNet")(config, 0), shape


#: Each model's rule, its layer on one rank, and the dtype of its states.
MODELS: dict[str, tuple[str, Any, torch.dtype]] = {
    "Kimi-Linear": ("kda", lambda: kimi(32, None), torch.float32),
    "KDA with a bound, bf16 states": ("kda", lambda: kimi(12, -5.0), torch.bfloat16),
    "Qwen3-Next": ("gdn", qwen, torch.float32),
}


def runner_of(rule: str, layer: Any, shape: Any, state_dtype: torch.dtype) -> Any:
    """SGLang's own pools, in as much of a model runner as a back end reads."""
    dtypes = srt("configs.mamba_utils:Mamba2StateDType")(conv=torch.bfloat16, temporal=state_dtype)
    parameters = srt(f"configs.mamba_utils:{'KimiLinear' if rule == 'kda' else 'Mamba2'}CacheParams")
    runner = mock.Mock(model=layer, device="cpu", dtype=torch.bfloat16, page_size=1, is_draft_worker=False)
    runner.server_args.enable_mis = False
    runner.spec_algorithm.supports_ragged_verify.return_value = False
    runner.model_config.hf_config = runner.model_config.hf_text_config = SimpleNamespace()
    runner.runner_ids.state_ids().ids = runner.runner_ids.request_ids().ids = lambda ids: ids
    runner.req_to_token_pool = srt("mem_cache.memory_pool:HybridReqToTokenPool")(
        size=4,
        mamba_size=SLOTS,
        mamba_spec_state_size=4,
        row_width=8,
        device="cpu",
        enable_memory_saver=False,
        cache_params=parameters(shape=shape, layers=[0], dtype=dtypes),
        mamba_layer_ids=[0],
        enable_mamba_extra_buffer=False,
        speculative_num_draft_tokens=DRAFTS,
        enable_overlap_schedule=False,
    )
    runner.token_to_kv_pool = srt("mem_cache.memory_pool:MHATokenToKVPool")(
        size=8,
        page_size=1,
        dtype=torch.bfloat16,
        head_num=1,
        head_dim=8,
        layer_num=1,
        device="cpu",
        enable_memory_saver=False,
        enable_alt_stream=False,
    )
    runner.req_to_token_pool.state.bind_routes(runner.token_to_kv_pool.layer_router)
    return runner


def batch_of(runner: Any, mode: str, requests: list[Request], rows: int) -> Any:
    def integers(values: Any) -> torch.Tensor:
        return torch.tensor(list(values), dtype=torch.int32)

    tokens, computed = [request.tokens for request in requests], [request.computed for request in requests]
    lengths = integers(tokens) + integers(computed)
    numbers = torch.arange(1, len(requests) + 1)
    runner.req_to_token_pool.req_index_to_mamba_index_mapping[numbers] = integers(r.slot for r in requests)
    batch = srt("model_executor.forward_batch_info:ForwardBatch")(
        forward_mode=srt("model_executor.forward_mode:ForwardMode")[mode],
        batch_size=len(requests),
        input_ids=torch.zeros(rows, dtype=torch.int64),
        positions=torch.zeros(rows, dtype=torch.int64),
        req_pool_indices=numbers,
        seq_lens=lengths,
        seq_lens_cpu=lengths,
        seq_lens_sum=int(lengths.sum()),
        out_cache_loc=None,
    )
    if mode == "TARGET_VERIFY":
        batch.spec_info = SimpleNamespace(draft_token_num=DRAFTS, ragged_verify_layout=None)
    if mode == "EXTEND":
        batch.extend_num_tokens = rows
        batch.extend_seq_lens, batch.extend_seq_lens_cpu = integers(tokens), tokens
        batch.extend_prefix_lens, batch.extend_prefix_lens_cpu = integers(computed), computed
        batch.extend_start_loc = integers(accumulate(tokens[:-1], initial=0))
    if any(request.tracked for request in requests):
        ends, slots = zip(*(request.tracked or (-1, 0) for request in requests), strict=True)
        batch.mamba_track_mask = integers(ends) >= 0
        batch.mamba_track_seqlens, batch.mamba_track_indices = torch.tensor(ends), torch.tensor(slots)
    return batch


class Caught(Exception):
    pass


def inputs_of(rule: str, layer: Any, batch: Any, rows: int) -> dict[str, Any]:
    hidden = torch.zeros(rows, HIDDEN)
    with mock.patch.object(layer.attn, "forward", side_effect=Caught) as attention:
        try:
            layer(hidden, None, batch, None) if rule == "kda" else layer(hidden, batch)
        except Caught:
            return dict(attention.call_args.kwargs)
    raise AssertionError("the layer ran no attention")


def record_model(name: str) -> dict[str, Any]:
    rule, build, state_dtype = MODELS[name]
    layer, shape = build()
    runner = runner_of(rule, layer, shape, state_dtype)
    triton = srt("layers.attention.linear.utils:LinearAttnKernelBackend").TRITON
    choice = srt("layers.attention.linear.utils:LinearAttnBackends")(
        decode=triton, prefill=triton, verify=triton
    )
    with srt("runtime_context:get_model")().override(linear_attn_backends=choice):
        backend = srt(f"layers.attention.linear.{rule}_backend:{rule.upper()}AttnBackend")(runner)
    record = Recorder(
        *("Module", "ForwardBatch", "ForwardMode", "ForwardMetadata", "MambaAttnBackendBase", "State"),
        *("KDAKernelDispatcher", "GDNKernelDispatcher", "LinearAttnKernelBase", "LinearAttnKernelBackend"),
        *("KDAPrefillGraphMetadata", "GDNPrefillGraphMetadata"),
    )
    model = {
        "rule": rule,
        "backend": record(backend),
        "layer": record(layer.attn),
        "pools": record(backend.state_layer_cache(0)),
        "steps": {},
    }
    for title, (mode, is_in_graph, requests) in STEPS.items():
        rows = GRAPH_TOKENS if is_in_graph else sum(request.tokens for request in requests)
        batch = batch_of(runner, mode, requests, rows)
        (backend.init_prefill_graph_metadata if is_in_graph else backend.init_forward_metadata)(batch)
        model["steps"][title] = {
            "method": "forward_decode" if mode == "DECODE" else "forward_extend",
            "arguments": record(inputs_of(rule, layer, batch, rows) | {"forward_batch": batch}),
            "forward_metadata": record(backend.forward_metadata),
            "prefill_graph_metadata": record(backend.prefill_graph_metadata),
        }
    return model


def main() -> None:
    srt("plugins:load_plugins")()
    srt("runtime_context:get_context")().override_server_args(
        device="cpu",
        chunked_prefill_size=8192,
        _mamba_cache_chunk_size=64,
        mamba_radix_cache_strategy="extra_buffer",
    ).install()
    with tempfile.TemporaryDirectory() as folder:
        ranks = srt("distributed.parallel_state")
        ranks.init_distributed_environment(1, 0, f"file://{folder}/ranks", 0, "gloo")
        ranks.initialize_model_parallel()
    torch.set_default_dtype(torch.bfloat16)
    # Only the layouts of floats are kept, so the projections' Triton kernels need not run.
    with (
        torch.inference_mode(),
        srt("runtime_context:get_parallel")().override(tp_rank=0, attn_tp_rank=0),
        mock.patch("triton.runtime.JITFunction.run"),
        mock.patch("torch.Tensor.pin_memory", lambda tensor: tensor),
    ):
        models = {name: record_model(name) for name in MODELS}
    assert plugin.declined == {"the layer is not on an NVIDIA GPU": len(MODELS)}, plugin.declined
    release = import_module("sglang").__version__
    Path(sys.argv[1]).write_text(json.dumps({"engine": "sglang", "release": release, "models": models}))


if __name__ == "__main__":
    main()
