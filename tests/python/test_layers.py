"""The differentiable norm, SwiGLU, rotation and router."""

import pytest
import torch
from torch.nn import functional

import cukiln
from cukiln.modeling.norm import add_rms_norm, rms_norm
from cukiln.modeling.rope import rotary
from cukiln.modeling.router import topk_gate
from cukiln.modeling.swiglu import swiglu
from gradients import assert_matches_fp64, assert_near, bf16, fp32, leaves_of, results_and_gradients
from support import assert_same

pytestmark = pytest.mark.gpu


def norm_ref(x, weight=1.0):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


@pytest.mark.parametrize("make", [bf16, fp32])
@pytest.mark.parametrize("shape", [(40,), (3, 50, 1001)])
def test_norm_gradients_match_fp64(make, shape):
    x, weight = make(*shape), make(shape[-1])
    assert_matches_fp64(rms_norm, norm_ref, [x, weight])
    assert_matches_fp64(lambda x: rms_norm(x, out_scale=0.3), lambda x: norm_ref(x, 0.3), [x])


def test_norm_passes_gradients_through_its_sum():
    inputs = [fp32(2, 9, 264), fp32(2, 9, 264), fp32(264)]
    assert_matches_fp64(add_rms_norm, lambda x, r, w: (norm_ref(x + r, w), x + r), inputs)
    assert_matches_fp64(lambda x, r: add_rms_norm(x, r)[0], lambda x, r: norm_ref(x + r), inputs[:2])
    assert_matches_fp64(lambda x, r: add_rms_norm(x, r)[1], torch.add, inputs[:2])


def swiglu_ref(x, limit=torch.inf):
    gate, linear = x.chunk(2, -1)
    return functional.silu(gate.clamp(max=limit)) * linear.clamp(-limit, limit)


@pytest.mark.parametrize("make", [bf16, fp32])
@pytest.mark.parametrize("hidden", [264, 21])
def test_swiglu_gradients_match_fp64(make, hidden):
    x = make(2, 20, 2 * hidden)
    assert_matches_fp64(swiglu, swiglu_ref, [x])
    assert_matches_fp64(
        lambda x, w: swiglu(x, w, routed_scaling_factor=2.5, clamp_value=0.7),
        lambda x, w: swiglu_ref(x, 0.7) * w[..., None] * 2.5,
        [x, fp32(2, 20)],
    )


def test_swiglu_keeps_padding_out_of_results_and_gradients():
    ends = torch.tensor([3, 8, 19], dtype=torch.int32, device="cuda")
    live = torch.tensor([row < 3 or 8 <= row < 19 for row in range(40)], device="cuda")[:, None]
    assert_matches_fp64(
        lambda x: swiglu(x, psum_num_tokens_per_expert=ends, token_alignment=8),
        lambda x: swiglu_ref(x.where(live, 0)),
        [fp32(40, 128).where(live, torch.nan)],
    )


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotation_gradients_match_fp64(interleaved):
    table, positions = fp32(50, 64), torch.randint(47, (2, 9), device="cuda")
    cos, sin = table[positions + 3, None].double().chunk(2, -1)

    def turned(x):
        a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
        return torch.stack((a * cos - b * sin, a * sin + b * cos), -1 if interleaved else -2).flatten(-2)

    options = {"positions": positions, "interleaved": interleaved, "seqlen_offset": 3}
    query, key = bf16(2, 9, 5, 64), bf16(2, 9, 1, 64)
    assert_matches_fp64(
        lambda q, k: rotary(q, table, k, **options), lambda q, k: (turned(q), turned(k)), [query, key]
    )
    assert_matches_fp64(lambda q: rotary(q, table, **options), turned, [query])
    with pytest.raises(cukiln.ArgumentError, match="cos_sin_cache requires a gradient"):
        rotary(query, table.requires_grad_())


def test_router_gradients_match_fp64():
    logits, bias, mask = fp32(30, 36), fp32(36), torch.rand(30, device="cuda") > 0.2
    options = {
        "bias": bias,
        "mask": mask,
        "routed_scaling_factor": 1.5,
        "use_shared_as_routed": True,
        "num_shared_experts": 2,
    }

    def layer(logits):
        routes = topk_gate(logits, 6, num_sequences=3, **options)
        return routes.topk_weights[:, :6], routes.scores_sum

    def reference(logits):
        scores = functional.softplus(logits).sqrt()
        chosen = scores.gather(1, (scores + bias).topk(6).indices)
        shares = scores / scores.sum(1, keepdim=True) * mask[:, None]
        return 1.5 * chosen / chosen.sum(1, keepdim=True) * mask[:, None], shares.view(3, 10, 36).sum(1)

    assert_matches_fp64(layer, reference, [logits])


def test_router_follows_fixed_routes_and_leaves_them_unchanged():
    fixed = torch.tensor([[3, 1], [0, 0]], device="cuda")
    is_fixed = torch.tensor([True, False], device="cuda")
    logits = torch.arange(8.0, device="cuda").repeat(2, 1).requires_grad_()
    routes = topk_gate(logits, 2, fixed_topk_idx=fixed, fix_routing_mask=is_fixed)
    routes.topk_weights[:, 0].sum().backward()
    assert routes.topk_idx.tolist() == [[3, 1], [7, 6]] and fixed.tolist() == [[3, 1], [0, 0]]
    assert logits.grad.nonzero().tolist() == [[0, 1], [0, 3], [1, 6], [1, 7]]


def test_the_layers_train_in_one_compiled_graph():
    table = fp32(50, 16)

    def block(x, residual, weight):
        y, z = add_rms_norm(x, residual, weight)
        weights = topk_gate(y, 4, routed_scaling_factor=2.0).topk_weights
        return rotary(swiglu(y, weights[:, 0]).unflatten(1, (2, 16)), table), z

    inputs = [fp32(9, 64), fp32(9, 64), fp32(64)]
    torch._dynamo.reset()
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    ours, eager = (results_and_gradients(layer, leaves_of(inputs)) for layer in (compiled, block))
    assert_same(ours[:2], eager[:2])
    for actual, expected in zip(ours, eager, strict=True):
        assert_near(actual, expected, 1e-6)
