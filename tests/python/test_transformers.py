"""`accelerate` on tiny models. On the host, each operation's reference stands in for its kernels."""

import copy
import pickle

import pytest
import torch
import transformers

import cukiln
from cukiln.integrations.transformers import _replacement, accelerate
from host_operations import run_on_host
from support import assert_same
from tiny_models import SETTINGS, tiny_model

pytestmark = pytest.mark.usefixtures("reference_code")
every_family = pytest.mark.parametrize("family", SETTINGS)
both_rules = pytest.mark.parametrize("family", ["kimi_linear", "qwen3_next"])


@pytest.fixture
def on_host(monkeypatch):
    monkeypatch.setattr(_replacement, "runs_on", lambda device: True)
    return run_on_host(monkeypatch)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cpu":
        request.getfixturevalue("on_host")
    return request.param


def tokens(batch, length, device):
    return torch.randint(2, 64, (batch, length), generator=torch.Generator().manual_seed(length)).to(device)


def typical_error(found, exact):
    """Of most rows, since rounding can send a token to another expert."""
    return float(((found.float() - exact).norm(dim=-1) / exact.norm(dim=-1)).quantile(0.75))


def assert_as_close(family, device, run, declined=None, **changes):
    """As close to the f32 model as transformers' own bf16, within the noise of so small a sample."""
    model = tiny_model(family, device, **changes)
    exact, theirs = run(tiny_model(family, device, torch.float32, **changes)), run(model)
    report = accelerate(model)
    ours = run(model)
    assert report.left == {}
    if declined is None:
        declined = ["its prefill is PyTorch's"] if family == "kimi_linear" else []
    assert {reason.split(": ")[1] for reason in report.declined} == set(declined)
    for place, results in enumerate(zip(ours, theirs, exact, strict=True)):
        errors = [typical_error(found, results[2]) for found in results[:2]]
        assert errors[0] <= 1.5 * errors[1] < 0.3, place


@torch.no_grad()
def in_steps(model, ids, lengths, mask=None, between=lambda cache: cache):
    """The logits of each call, with one cache."""
    cache, logits, end = transformers.DynamicCache(config=model.config), [], 0
    for length in lengths:
        end += length
        logits.append(
            model(ids[:, end - length : end], None if mask is None else mask[:, :end], cache=cache).logits
        )
        cache = between(cache)
    return torch.cat(logits, 1)


@every_family
def test_a_dry_run_names_every_layer_and_changes_nothing(family):
    model = tiny_model(family)
    report = accelerate(model, dry_run=True)
    expected = {
        "RMS norm",
        "residual and norm in one pass",
        "SwiGLU in its product",
        "convolution, delta rule and gated norm",
    }
    expected |= {"absorbed MLA decode" if family == "kimi_linear" else "rotation and paged decode"}
    expected |= set() if family == "qwen3_5_text" else {"router", "experts"}
    assert (set(report.replaced.values()), report.left) == (expected, {})
    assert not any("forward" in vars(module) for module in model.modules())
    assert all("NVIDIA GPU" in reason for reason in accelerate(model).left.values())


@every_family
def test_prefill_decode_and_a_second_prompt_match(family, device):
    def run(model):
        logits = in_steps(model, tokens(2, 52, device), [35, *[1] * 6, 7, *[1] * 4])
        return logits[:, :35], logits[:, 35:41], logits[:, 41:]

    assert_as_close(family, device, run)


@both_rules
def test_a_prompt_of_one_token_and_a_cache_that_outgrows_its_pages(family, device, monkeypatch):
    monkeypatch.setattr("cukiln.integrations.transformers._pages.PAGE_TOKENS", 16)
    assert_as_close(
        family,
        device,
        lambda model: [in_steps(model, tokens(1, 36, device), [1] * 36)],
        ["its cache is empty"],
    )


@both_rules
def test_left_and_right_padding_match(family, device):
    mask = torch.ones(3, 20, dtype=torch.long, device=device)
    mask[0, :9] = mask[1, 7:12] = 0
    assert_as_close(
        family, device, lambda model: [in_steps(model, tokens(3, 20, device), [12, *[1] * 8], mask)[mask > 0]]
    )


@both_rules
@pytest.mark.parametrize("change", ["reorder", "copy"])
def test_a_cache_can_be_reordered_or_copied_between_steps(family, device, change):
    def between(cache):
        if change == "copy":
            return copy.deepcopy(cache)
        cache.reorder_cache(torch.tensor([1, 1, 0], device=device))
        return cache

    assert_as_close(
        family, device, lambda model: [in_steps(model, tokens(3, 12, device), [5, *[1] * 7], None, between)]
    )


@both_rules
@pytest.mark.parametrize("beams", [1, 3])
def test_generate_scores_its_tokens_as_the_original_does(family, device, beams):
    model, prompt = tiny_model(family, device), tokens(2, 9, device)
    report = accelerate(model)
    result = model.generate(
        prompt,
        max_new_tokens=6,
        num_beams=beams,
        do_sample=False,
        output_scores=True,
        return_dict_in_generate=True,
    )
    ours = model.compute_transition_scores(
        result.sequences, result.scores, getattr(result, "beam_indices", None), normalize_logits=beams == 1
    )
    report.undo()
    with torch.no_grad():
        theirs = (
            model(result.sequences)
            .logits[:, 8:-1]
            .float()
            .log_softmax(-1)
            .gather(2, result.sequences[:, 9:, None])[..., 0]
        )
    assert (ours - theirs).abs().median() < 0.05


@every_family
def test_gradients_match(family, device):
    def run(model):
        model.train().zero_grad()
        ids = tokens(2, 40, device)
        model(ids, labels=ids).loss.backward()
        # A few numbers each are too noisy to compare apart.
        units = [(weight.grad.float().flatten(), weight.numel() < 1000) for weight in model.parameters()]
        small = torch.cat([grad for grad, is_small in units if is_small])
        return [small[None], *(grad.view(16, -1) for grad, is_small in units if not is_small)]

    # With every expert chosen, rounding cannot move a token's whole gradient to another.
    assert_as_close(family, device, run, ["it needs gradients"], num_experts_per_tok=8, n_group=1)


@both_rules
def test_weights_stay_and_undoing_restores_every_bit_and_keeps_the_cache(family, device):
    model, ids = tiny_model(family, device), tokens(1, 9, device)
    weights, before = copy.deepcopy(model.state_dict()), in_steps(model, ids, [6, 1, 1, 1])
    report = accelerate(model)
    assert accelerate(model).replaced == report.replaced
    assert_same(dict(model.state_dict()), dict(weights))
    assert list(model.state_dict()) == list(weights)
    ours = in_steps(model, ids, [6, 1, 1, 1])
    assert not torch.equal(ours, before)
    assert_same(in_steps(pickle.loads(pickle.dumps(model)), ids, [6, 1, 1, 1]), ours)
    halfway = in_steps(
        model, ids, [6, 1, 1, 1], None, lambda cache: (cache.get_seq_length() == 7 and report.undo()) or cache
    )
    assert typical_error(halfway, before.float()) < 0.1
    assert_same(in_steps(model, ids, [6, 1, 1, 1]), before)


@pytest.mark.gpu
@both_rules
def test_a_static_cache_and_torch_compile_work(family):
    model, ids = tiny_model(family, "cuda"), tokens(2, 9, "cuda")
    expected = in_steps(model, ids, [7, 1, 1])
    accelerate(model)
    torch._dynamo.reset()
    cache, step = (
        transformers.StaticCache(model.config, 16),
        torch.compile(model, backend="aot_eager", fullgraph=True),
    )
    with torch.no_grad():
        logits = [
            model(ids[:, :7], cache=cache).logits,
            *(step(token, cache=cache).logits for token in ids[:, 7:].split(1, 1)),
        ]
    assert typical_error(torch.cat(logits, 1)[:, 7:], expected[:, 7:].float()) < 0.1


class Doubling(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize(
    ("changes", "name", "reason"),
    [
        ({"linear_head_dim": 32}, "model.layers.0.self_attn", "64 or 128"),
        ({"linear_conv_kernel_dim": 5}, "model.layers.0.self_attn", "2 to 4"),
        ({"hidden_act": "gelu"}, "model.layers.1.mlp", "SiLU"),
        ({"norm_topk_prob": False}, "model.layers.1.mlp.gate", "normalise"),
        ({"kv_lora_rank": 256}, "model.layers.1.self_attn", "512 + 64"),
        ({"dtype": torch.float16}, "model.layers.1.mlp", "bfloat16"),
    ],
)
def test_what_would_be_computed_otherwise_is_left_with_a_reason(changes, name, reason):
    report = accelerate(tiny_model("kimi_linear", **changes), dry_run=True)
    assert reason in report.left[name]
    assert name not in report.replaced


def test_adapters_and_hooks_that_come_later_still_take_effect(on_host):
    model, ids, seen = tiny_model("kimi_linear"), tokens(2, 40, "cpu"), []
    report = accelerate(model)
    linear_layer, sparse_layer = model.model.layers
    linear_layer.self_attn.v_proj.__class__ = sparse_layer.mlp.shared_experts.up_proj.__class__ = Doubling
    hook = linear_layer.post_attention_layernorm.register_forward_hook(lambda *_: seen.append(True))
    with torch.no_grad():
        ours = model(ids, output_router_logits=True)
        assert (seen, len(ours.router_logits)) == ([True], 1)
        assert any("wrapper" in reason for reason in report.declined)
        hook.remove()
        report.undo()
        assert typical_error(ours.logits, model(ids).logits.float()) < 0.05


def test_a_hook_keeps_the_queries_from_before_their_rotation(on_host):
    model, seen = tiny_model("qwen3_next"), []
    accelerate(model)
    norm = model.model.layers[1].self_attn.q_norm
    norm.register_forward_hook(lambda module, given, result: seen.append((result, result.clone())))
    in_steps(model, tokens(2, 6, "cpu"), [5, 1])
    assert [torch.equal(*pair) for pair in seen] == [True, True]


def test_a_model_of_another_family_is_refused():
    with pytest.raises(cukiln.ArgumentError, match="kimi_linear, qwen3_next"):
        accelerate(torch.nn.Linear(2, 2))
