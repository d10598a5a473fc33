"""The bf16 products and the expert layer, at the sizes of real models."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

import cukiln
from cukiln import gemm, moe
from cukiln.torch import gemm as products
from cukiln.torch import moe as reference
from support import assert_captures, assert_compiles, assert_each_row_near

#: The hidden size and an expert's width.
KIMI, QWEN = (2304, 1024), (2048, 512)
EXPERTS, CHOSEN = 40, 8


def normal(*shape, deviation=1.0, device="cuda"):
    return torch.randn(shape, dtype=torch.bfloat16, device=device) * deviation


def weights(*shape, device="cuda"):
    return normal(*shape, deviation=shape[-1] ** -0.5, device=device)


def routed(tokens, hidden, width, device="cuda"):
    """The arguments of `experts`, with a few of them far busier than the rest."""
    torch.manual_seed(tokens)
    top, ids = (normal(tokens, EXPERTS, device=device).float() + normal(EXPERTS, device=device)).topk(CHOSEN)
    matrices = (weights(EXPERTS, *shape, device=device) for shape in [(2 * width, hidden), (hidden, width)])
    return normal(tokens, hidden, device=device), ids, top.softmax(-1), *matrices


def shared_expert(hidden, width):
    shapes = {"gate": (width, hidden), "up": (width, hidden), "down": (hidden, width)}
    return {f"shared_{name}_proj": weights(*shape) for name, shape in shapes.items()}


def test_the_reference_applies_each_slots_expert():
    x, ids, factors, gate_up, down = routed(3, 16, 8, device="cpu")
    ids[1, 1:] = -1
    gate, up = (gate_up[ids[1, 0]].double() @ x[1].double()).chunk(2)
    expected = factors[1, 0] * (down[ids[1, 0]].double() @ (gate * gate.sigmoid() * up))
    torch.testing.assert_close(reference.experts(x, ids, factors, gate_up, down)[1], expected)


def test_shapes_and_errors_need_no_gpu():
    with FakeTensorMode():
        shapes = [(7, 64), (7, 4), (4, 48, 64), (4, 64, 24), (16, 64)]
        x, logits, gate_up, down, shared = (
            torch.empty(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes
        )
        out, ids, _ = moe.layer(x, logits, gate_up, down, 2)
        assert (out.shape, out.dtype, ids.shape) == ((7, 64), torch.bfloat16, (7, 2))
        with pytest.raises(cukiln.ArgumentError, match="shared_up_proj"):
            moe.layer(x, logits, gate_up, down, 2, shared_gate_proj=shared)


@pytest.mark.gpu
@pytest.mark.parametrize("m", [1, 100, 4096])
@pytest.mark.parametrize(("n", "k"), [KIMI, (1000, 7168)])
def test_dense_rows_are_as_near_as_torchs(m, n, k):
    a, b = normal(m, k), weights(n, k)
    exact = products.bf16(a, b)
    assert ((gemm.bf16(a, b) - exact).norm(dim=1) <= 1.1 * (a @ b.T - exact).norm(dim=1)).all()


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [1, 100, 3000])
def test_a_groups_rows_have_the_bits_of_its_dense_product(tokens):
    _, ids, _, gate_up, _ = routed(tokens, *KIMI)
    groups, (gate, up) = ids.flatten().sort().values, gate_up.chunk(2, 1)
    a = normal(len(groups), KIMI[0])
    result = gemm.bf16_grouped(a, gate, up=up, group_ends=groups.bincount(minlength=EXPERTS).cumsum(0).int())
    torch.testing.assert_close(
        result.double(), products.bf16_grouped(a, gate, groups, up), rtol=2**-7, atol=1e-3
    )
    for group in groups.unique().tolist():
        assert torch.equal(result[groups == group], gemm.bf16(a[groups == group], gate[group], up=up[group]))


@pytest.mark.gpu
def test_saturated_gates_stay_finite():
    a, b = torch.ones(1, 8, dtype=torch.bfloat16, device="cuda"), normal(64, 8, deviation=300)
    torch.testing.assert_close(gemm.bf16(a, b, up=b).double(), products.bf16(a, b, b), rtol=2**-7, atol=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [KIMI, QWEN])
def test_a_token_gives_the_same_bits_in_any_batch(sizes):
    arguments = x, ids, factors, *matrices = routed(3000, *sizes)
    shared = shared_expert(*sizes)
    assert_each_row_near(moe.experts(*arguments), reference.experts(*arguments), 0.0015)
    whole = moe.experts(*arguments, **shared)
    for tokens in (0, 1, 64, 65, 500):
        part = moe.experts(x[:tokens], ids[:tokens], factors[:tokens], *matrices, **shared)
        assert torch.equal(part, whole[:tokens])


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [20, 700])
def test_the_ranks_of_expert_parallelism_add_up(tokens):
    arguments = x, ids, factors, gate_up, down = routed(tokens, *QWEN)
    every, total = torch.arange(EXPERTS, dtype=torch.int32, device="cuda"), 0
    for rank in range(4):
        local = torch.where(every % 4 == rank, every // 4, -1)
        total += moe.experts(x, ids, factors, gate_up[rank::4], down[rank::4], expert_map=local).double()
    assert_each_row_near(total, reference.experts(*arguments), 0.0015)


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [20, 700])
def test_a_nan_token_spoils_no_other(tokens):
    x, _, _, *matrices = routed(tokens, *QWEN)
    logits = normal(tokens, EXPERTS)
    clean = moe.layer(x, logits, *matrices, CHOSEN)[0]
    x[0], logits[0] = torch.nan, torch.nan
    assert torch.equal(moe.layer(x, logits, *matrices, CHOSEN)[0][1:], clean[1:])


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [20, 700])
def test_the_layer_is_qwens_and_replays_with_other_routes(tokens):
    x, _, _, *matrices = routed(tokens, *QWEN)
    shared, logits, gates = shared_expert(*QWEN), torch.randn(tokens, EXPERTS, device="cuda"), normal(tokens)

    def layer(x, logits, gates):
        return moe.layer(x, logits, *matrices, CHOSEN, scoring_func="softmax", shared_logits=gates, **shared)

    top, ids = logits.topk(CHOSEN)
    gate, up, down = shared.values()
    expected = gates.double().sigmoid()[:, None] * products.bf16(products.bf16(x, gate, up), down)
    expected += reference.experts(x, ids, top.softmax(-1), *matrices)
    assert_each_row_near(layer(x, logits, gates)[0], expected, 0.0015)
    assert_captures(layer, (x, logits, gates), (-x, -logits, gates))


@pytest.mark.gpu
def test_experts_compile():
    assert_compiles(moe.experts, *(routed(tokens, *QWEN) for tokens in (20, 700)))
