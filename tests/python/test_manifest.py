"""`cukiln manifest` lists the kernels that the integrations call, and no others. Nothing here compiles."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("transformers")

import transformers

from cukiln import _native
from cukiln.integrations._engines import sglang_kernels, vllm_step
from cukiln.integrations._engines.kernels import Shape
from cukiln.integrations.transformers import _replacement, accelerate
from host_operations import run_on_host
from tiny_models import SETTINGS, tiny_config, tiny_model

TOOL = Path(_native.__file__).parent / "bin" / "cukiln"


@pytest.fixture
def calls(monkeypatch, reference_code):
    """The manifest entries of the calls that a model makes."""
    monkeypatch.setattr(_replacement, "runs_on", lambda device: True)
    return run_on_host(monkeypatch)


def tool(*words):
    done = subprocess.run([TOOL, *words, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def manifest_of(folder, *options):
    tool("manifest", folder, "-o", folder / "listed.json", *options)
    return json.loads((folder / "listed.json").read_text())["kernels"]


def variants_of(folder, entries):
    (folder / "entries.json").write_text(json.dumps({"archs": ["sm_90a"], "kernels": entries}))
    return {item["kernel"] for item in tool("precompile", folder / "entries.json", "--dry-run")["variants"]}


def serve(model):
    """Prompts, decode steps and a second prompt on the same cache; then a padded batch, with beams."""
    ids, mask = torch.randint(2, 64, (3, 30)), torch.ones(3, 30, dtype=torch.long)
    mask[0, :2] = 0
    cache = transformers.DynamicCache(config=model.config)
    with torch.no_grad():
        for part in ids[:1, :9].split([1, 1, 6, 1], 1):
            model(part, cache=cache)
    model.generate(ids, attention_mask=mask, max_new_tokens=2, num_beams=2)


def train(model):
    ids = torch.randint(2, 64, (2, 9))
    model.train()(ids, labels=ids, use_cache=False).loss.backward()


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *((family, {}) for family in SETTINGS),
        ("kimi_linear", {"dtype": torch.float16, "q_lora_rank": 48, "n_group": 1}),
        ("kimi_linear", {"n_shared_experts": 2, "mlp_layer_types": ["sparse"] * 2, "linear_head_dim": 32}),
        ("qwen3_next", {"dtype": torch.float16, "linear_conv_kernel_dim": 3}),
        ("qwen3_next", {"mlp_only_layers": [0], "partial_rotary_factor": 0.5, "norm_topk_prob": False}),
        ("qwen3_next", {"decoder_sparse_step": 3, "layer_types": ["full_attention"] * 2}),
    ],
)
def test_it_lists_exactly_what_serving_calls(family, changes, calls, tmp_path):
    model = tiny_model(family, **changes)
    model.config.dtype = model.dtype
    model.config.save_pretrained(tmp_path)
    accelerate(model)
    serve(model)
    assert variants_of(tmp_path, manifest_of(tmp_path)) == variants_of(tmp_path, calls)


@pytest.mark.parametrize("family", SETTINGS)
def test_training_adds_exactly_the_backward_passes_and_mixed_precision(family, calls, tmp_path, monkeypatch):
    model = tiny_model(family)
    model.config.save_pretrained(tmp_path)
    accelerate(model)
    serve(model)
    train(model)
    # In this order, autocast has read the true state that it will restore.
    with torch.autocast("cpu", torch.bfloat16), monkeypatch.context() as patch:
        patch.setattr(torch, "is_autocast_enabled", lambda *_: True)
        patch.setattr(torch, "get_autocast_dtype", lambda _: torch.bfloat16)
        serve(model.float().eval())
        train(model)
    assert not torch.is_autocast_enabled("cpu")
    assert variants_of(tmp_path, manifest_of(tmp_path, "--training")) == variants_of(tmp_path, calls)


@pytest.mark.parametrize("rule", ["kda", "gdn"])
@pytest.mark.parametrize(("engine", "drafts"), [("vllm", False), ("vllm", True), ("sglang", False)])
def test_it_lists_exactly_what_a_plug_in_preloads(rule, engine, drafts, tmp_path):
    """On one of two ranks, with the dtypes that the engines give these models."""
    is_kimi = rule == "kda"
    shape = Shape(
        rule=rule,
        heads=16 if is_kimi else 8,
        value_heads=16,
        head_size=128,
        value_head_size=128,
        has_lower_bound=False,
        width=4,
        conv_activation="silu",
        has_conv_bias=False,
        dtype=torch.bfloat16,
        conv_weight_dtype=torch.float32 if is_kimi else torch.bfloat16,
        conv_state_dtype=torch.bfloat16,
        state_dtype=torch.float32 if is_kimi or engine == "sglang" else torch.bfloat16,
        device=torch.device("cpu"),
    )
    if engine == "vllm":
        norm = vllm_step.Norm(torch.ones(128, dtype=torch.bfloat16), "sigmoid" if is_kimi else "silu", 1e-5)
        preloaded = vllm_step.manifest(shape, norm if is_kimi or drafts else None, drafts)
    else:
        preloaded = (sglang_kernels.KdaKernel if is_kimi else sglang_kernels.GdnKernel).manifest(shape)
    transformers.AutoConfig.for_model("kimi_linear" if is_kimi else "qwen3_next").save_pretrained(tmp_path)
    listed = manifest_of(tmp_path, "--engine", engine, "--tensor-parallel", "2", *["--drafts", "3"] * drafts)
    assert variants_of(tmp_path, listed) == variants_of(tmp_path, preloaded)


_QWEN = {"head_dim": 128, "linear_num_value_heads": 48, "num_hidden_layers": 6, "full_attention_interval": 3}
_ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.5}}


@pytest.mark.parametrize(
    "published",
    [
        *({"model_type": name} for name in ("kimi_linear", "qwen3_next", "qwen3_5", "qwen3_5_moe")),
        {
            "model_type": "kimi_linear",
            "torch_dtype": "bfloat16",
            "num_hidden_layers": 3,
            "first_k_dense_replace": 0,
            "head_dim": 72,
            "q_lora_rank": None,
            "linear_attn_config": {
                "kda_layers": [1, 2],
                "full_attn_layers": [3],
                "num_heads": 16,
                "head_dim": 64,
                "short_conv_kernel_size": 3,
            },
            "num_experts": 64,
            "num_experts_per_token": 4,
            "num_expert_group": 4,
            "topk_group": 2,
            "num_shared_experts": 2,
            "moe_renormalize": True,
        },
        {"model_type": "qwen3_next", "torch_dtype": "float16", "partial_rotary_factor": 0.5} | _QWEN,
        {"model_type": "qwen3_5", "text_config": {"model_type": "qwen3_5_text"} | _QWEN | _ROPE},
        {"model_type": "qwen3_5_moe", "dtype": "bfloat16", "text_config": {"num_experts": 64} | _QWEN},
    ],
    ids=lambda published: published["model_type"],
)
def test_a_config_is_read_as_transformers_reads_it(published, tmp_path):
    """What transformers saves has every default filled in, and its own names for Kimi's sizes and layers."""
    (tmp_path / "config.json").write_text(json.dumps(published))
    listed = manifest_of(tmp_path)
    transformers.AutoConfig.from_pretrained(tmp_path).save_pretrained(tmp_path)
    saved = json.loads((tmp_path / "config.json").read_text())
    for key in ("linear_attn_config", "first_k_dense_replace", "partial_rotary_factor"):
        saved.pop(key, None)
    (tmp_path / "config.json").write_text(json.dumps(saved))
    assert manifest_of(tmp_path) == listed


@pytest.mark.gpu
def test_the_sample_generates_from_a_bundle_with_no_compiler(tmp_path):
    sample = Path(__file__).parents[2] / "samples" / "model_bundle" / "serve.py"
    tiny_config("kimi_linear").save_pretrained(tmp_path)
    for step in ("build", "generate"):
        command = [sys.executable, sample, step, tmp_path / "config.json", tmp_path / "model.bundle"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "left:" not in done.stdout
    assert done.stdout.endswith("kernels from the bundle, 0 compiles\n")
