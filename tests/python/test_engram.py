import functools

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import cukiln
from cukiln.engram import engram_gate_fwd, engram_hash, fused_weight
from cukiln.modeling.engram import EngramGateFn, engram_gate
from cukiln.torch.engram import engram_gate_ref, engram_hash_ref, make_offsets
from gradients import assert_matches_fp64, assert_near, bf16, leaves_of, results_and_gradients, saved_bytes
from support import assert_captures, assert_compiles, assert_same

gpu = pytest.mark.gpu
gate = functools.partial(engram_gate, clamp_value=1e-6, eps=1e-20)
gate_ref = functools.partial(engram_gate_ref, clamp_value=1e-6, eps=1e-20)


def gate_inputs(*leading, streams=4, hidden=264):
    shape = (*leading, streams, hidden)
    return [bf16(*shape), bf16(*shape), bf16(*leading, hidden), bf16(streams, hidden), bf16(streams, hidden)]


@pytest.mark.parametrize(
    ("device", "hash_"), [("cpu", engram_hash_ref), pytest.param("cuda", engram_hash, marks=gpu)]
)
def test_hash_floors_negative_hashes(device, hash_):
    ids = torch.tensor([[1, 2, 3], [99999, 5, 7]], dtype=torch.int32, device=device)
    multipliers = torch.tensor([[3, 5, 7], [2**62 + 1, 2**61 + 3, 11]], device=device)
    sizes = torch.tensor([[[5, 7], [11, 13]], [[101, 103], [107, 109]]], dtype=torch.int32, device=device)
    assert make_offsets(sizes).tolist() == [[0, 5, 12, 23], [0, 101, 204, 311]]
    rows = hash_(ids, multipliers, sizes, make_offsets(sizes))
    assert rows.tolist() == [[[4, 7, 18, 25], [2, 6, 19, 30]], [[7, 108, 242, 349], [11, 157, 308, 362]]]


@gpu
@pytest.mark.parametrize("add_residual", [True, False])
@pytest.mark.parametrize(
    ("leading", "streams", "hidden"), [((), 4, 8), ((2, 70), 2, 1000), ((33,), 8, 520), ((9,), 4, 7168)]
)
def test_gradients_match_fp64(leading, streams, hidden, add_residual):
    layers = (functools.partial(layer, add_residual=add_residual) for layer in (gate, gate_ref))
    assert_matches_fp64(*layers, gate_inputs(*leading, streams=streams, hidden=hidden))


@gpu
def test_takes_a_permuted_key():
    x, k, *rest = gate_inputs(19)
    permuted = k.transpose(0, 1).contiguous().transpose(0, 1)
    assert_same(*(results_and_gradients(gate, leaves_of([x, key, *rest])) for key in (permuted, k)))


@gpu
def test_takes_slices_of_one_projection_at_any_offset():
    x, _, _, *gains = gate_inputs(19)
    for offset in (0, 3):
        wide = bf16(19, 5 * 264 + 8)[:, offset : offset + 5 * 264].unflatten(1, (5, 264))
        sliced, copied = [wide[:, :4], wide[:, 4]], [wide[:, :4].contiguous(), wide[:, 4].contiguous()]
        assert_same(*(results_and_gradients(gate, leaves_of([x, *kv, *gains])) for kv in (sliced, copied)))


@gpu
def test_trains_on_any_number_of_sms():
    cukiln.config.set_num_sms(7)
    try:
        assert_matches_fp64(gate, gate_ref, gate_inputs(50))
    finally:
        cukiln.config.set_num_sms(cukiln.config.get_device_num_sms())


@gpu
def test_takes_a_broadcast_gradient():
    assert_matches_fp64(
        lambda *five: gate(*five).sum(0), lambda *five: gate_ref(*five).sum(0), gate_inputs(19)
    )
    leaves = leaves_of(gate_inputs(19))
    output = gate(*leaves)
    dense = torch.autograd.grad(output, leaves, torch.ones_like(output), retain_graph=True)
    assert_same(torch.autograd.grad(output.sum(), leaves), dense)


@gpu
@pytest.mark.parametrize("run", [gate, functools.partial(checkpoint, gate, use_reentrant=False)])
def test_adds_to_the_main_grad_of_backward_time(run):
    inputs = gate_inputs(19)
    leaves, exact = leaves_of(inputs), leaves_of(inputs, torch.float64)
    output = run(*leaves)
    leaves[3].main_grad = torch.ones(4, 264, device="cuda")
    output.sum().backward()
    gate_ref(*exact).sum().backward()
    assert leaves[3].grad is None
    assert_near(leaves[3].main_grad, exact[3].grad + 1, 1e-4)
    assert_near(leaves[4].grad, exact[4].grad, 0)


@gpu
def test_zero_tokens_give_zero_weight_gradients():
    output, *gradients = results_and_gradients(gate, leaves_of(gate_inputs(2, 0)))
    assert output.shape == (2, 0, 4, 264)
    assert_same(gradients[3:], [torch.zeros_like(gradients[3])] * 2)


@gpu
@pytest.mark.parametrize("clamp_value", [1e-6, 0.0])
def test_zero_keys_and_large_gains_stay_finite(clamp_value):
    x, k, v, weight_hidden, weight_embed = gate_inputs(6)
    k[:3] = 0
    x[2:4] = 0
    leaves = leaves_of([x, k, v, weight_hidden * 1e4, weight_embed * 1e4])
    tensors = results_and_gradients(lambda *five: EngramGateFn.apply(*five, clamp_value, 1e-20), leaves)
    assert all(tensor.isfinite().all() for tensor in tensors)


@gpu
def test_saves_the_inputs_the_fused_weight_and_four_scores():
    leaves = leaves_of(gate_inputs(19))
    assert (
        saved_bytes(lambda: gate(*leaves)) == sum(leaf.nbytes for leaf in leaves) + 4 * 4 * 264 + 16 * 19 * 4
    )


@gpu
def test_names_a_bad_tensor():
    x, k, v, *gains = gate_inputs(2, 3)
    with pytest.raises(cukiln.ArgumentError, match=r"v has shape \(3, 2, 264\); expected \(2, 3, 264\)"):
        gate(x, k, v.transpose(0, 1), *gains)
    with pytest.raises(cukiln.ArgumentError, match=r"k .*f32"):
        gate(x, k.float(), v, *gains)
    with pytest.raises(cukiln.ArgumentError, match="hidden is 12"):
        gate(*gate_inputs(2, hidden=12))


@gpu
def test_refuses_second_order_gradients():
    leaves = leaves_of(gate_inputs(3))
    with pytest.raises(cukiln.Error, match="first-order"):
        torch.autograd.grad(gate(*leaves).sum(), leaves, create_graph=True)


@gpu
def test_runs_in_a_graph_and_compiled():
    def step(*inputs):
        leaves = leaves_of(inputs)
        output = gate(*leaves)
        return output.detach(), torch.autograd.grad(output, leaves, inputs[1])

    def raw(x, k, v, weight_hidden, weight_embed):
        return engram_gate_fwd(x, k, v, fused_weight(weight_hidden, weight_embed), 1e-20, 1e-6, False)

    assert_captures(step, gate_inputs(19), gate_inputs(19))
    assert_compiles(raw, gate_inputs(19), gate_inputs(33))
    inputs = gate_inputs(2, 19)
    compiled = torch.compile(gate, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same(*(results_and_gradients(layer, leaves_of(inputs)) for layer in (compiled, gate)))


@gpu
def test_main_grad_works_in_a_compiled_model():
    inputs, totals = gate_inputs(19), []
    torch._dynamo.reset()
    for layer in (torch.compile(gate, backend="aot_eager"), gate):
        leaves = leaves_of(inputs)
        leaves[4].main_grad = torch.zeros(4, 264, device="cuda")
        layer(*leaves).sum().backward()
        assert leaves[4].grad is None
        totals.append(leaves[4].main_grad)
    assert totals[0].any()
    assert_same(*totals)
