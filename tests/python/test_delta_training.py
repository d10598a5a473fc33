"""The delta rule's gradients, through its autograd function."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch.utils.checkpoint import checkpoint

import cukiln
from cukiln import kda
from cukiln.modeling._context_parallel import states_from_other_ranks
from cukiln.modeling.delta import delta_rule, new_saved
from cukiln.torch.kda import kda_recurrence
from gradients import assert_near, leaves_of, results_and_gradients, saved_bytes
from support import assert_captures, assert_same
from test_delta import FUSED, inputs, with_scalar_gate

gpu = pytest.mark.gpu
both_rules = pytest.mark.parametrize("rule", [dict, with_scalar_gate], ids=["kda", "gdn"])
TOKENS = ("q", "k", "v", "g", "beta")


def differentiate(layer, tensors, dtype=None, **options):
    """The output, the final state and every tensor's gradient, by name."""
    results = results_and_gradients(
        lambda *leaves: layer(**dict(zip(tensors, leaves, strict=True)), **options),
        leaves_of(tensors.values(), dtype),
    )
    return dict(zip(["out", "final_state", *tensors], results, strict=True))


ours = partial(delta_rule, output_final_state=True)


def assert_right(tensors, layer=ours, limit=0.008, **options):
    found = differentiate(layer, tensors, **options)
    for name, exact in differentiate(kda_recurrence, tensors, torch.float64, **options).items():
        # A head's one number is a single sum with cancellation.
        assert_near(found[name], exact, 4 * limit if exact.dim() == 1 else limit, name)
    return found


def offsets(*values):
    return torch.tensor(values, device="cuda")


@gpu
@both_rules
@pytest.mark.parametrize(
    "options",
    [{}, {"lower_bound": -5.0, "state_v_first": False, "scale": 0.3}, {"allow_neg_eigval": True}],
)
def test_gradients_match_fp64(rule, options):
    assert_right(rule(inputs(150, value_heads=6, batch=2)), **options)


@gpu
@both_rules
def test_gradients_of_activated_fp16_inputs_with_heads_of_64(rule):
    tensors = rule(inputs(130, heads=3, size=64))
    del tensors["A_log"], tensors["dt_bias"]
    tensors |= {name: (tensors[name] / 8).half() for name in "qkv"}
    tensors |= {"g": -tensors["g"].float().exp() / 20, "beta": tensors["beta"].float().sigmoid()}
    assert_right(tensors, **dict.fromkeys(FUSED, False))


@gpu
@both_rules
@pytest.mark.parametrize("bias", [-12, 2, 5])
def test_the_gates_gradient_survives_very_weak_and_very_strong_decay(rule, bias):
    tensors = rule(inputs(200, heads=4))
    tensors["dt_bias"].fill_(bias)
    assert_right(tensors, limit=0.01)


@gpu
@both_rules
def test_gradients_pass_through_hard_chunks(rule):
    tensors = rule(inputs(300))
    tensors["beta"] = tensors["beta"].sigmoid()
    tensors["beta"][:, [20, 190, 299]] = 2
    assert_right(tensors, use_beta_sigmoid_in_kernel=False)


@gpu
def test_one_key_without_decay_leaves_the_gradient_of_v_accurate():
    tensors = with_scalar_gate(inputs(2048, heads=1))
    tensors["k"][:] = tensors["k"][:, :1].clone()
    tensors["dt_bias"].fill_(-20)
    exact = differentiate(kda_recurrence, tensors, torch.float64)["v"]
    # Not by row: the few large rows round into their small neighbours.
    assert (differentiate(ours, tensors)["v"] - exact).norm() <= 0.012 * exact.norm()


@gpu
@both_rules
def test_a_gate_of_minus_infinity_cuts_the_sequence_and_has_no_gradient(rule):
    tensors = rule(inputs())
    del tensors["A_log"], tensors["dt_bias"]
    tensors["g"] = -tensors["g"].abs() / 20
    tensors["g"][:, 37] = -torch.inf
    assert not assert_right(tensors, use_gate_in_kernel=False)["g"][:, 37].any()


@gpu
@both_rules
@pytest.mark.parametrize("size", [2.0**-50, 2.0**20])
def test_gradients_of_any_size_are_accurate(rule, size):
    tensors = rule(inputs())
    tensors["dt_bias"] += 5

    def scaled(layer):
        return lambda **given: [result * size for result in layer(**given)]

    exact = differentiate(scaled(kda_recurrence), tensors, torch.float64)
    for name, found in differentiate(scaled(ours), tensors).items():
        assert_near(found, exact[name], 0.04 if found.dim() == 1 else 0.01, name)


@gpu
@both_rules
def test_empty_sequences_pass_gradients_through_and_stray_tokens_get_none(rule):
    tensors = rule(inputs(300, value_heads=4, sequences=5))
    found = assert_right(tensors, cu_seqlens=offsets(3, 4, 4, 132, 270, 270))
    for name in ("out", *TOKENS):
        assert not found[name][:, :3].any(), name
        assert not found[name][:, 270:].any(), name
    weights = torch.randn_like(tensors["initial_state"])
    *_, passed = kda.bwd(
        tensors["v"],
        **inputs(300, value_heads=4, sequences=5),
        cu_seqlens=offsets(3, 4, 4, 132, 270, 270),
        grad_final_state=weights,
    )
    assert_same(passed[1::3], weights[1::3])


@gpu
@both_rules
@pytest.mark.parametrize("name", TOKENS)
def test_a_nan_stays_in_its_sequence(rule, name):
    tensors, cu_seqlens = rule(inputs(200, sequences=3)), offsets(0, 70, 91, 200)
    clean = differentiate(ours, tensors, cu_seqlens=cu_seqlens)
    tensors[name][:, 70:91] = torch.nan
    found = differentiate(ours, tensors, cu_seqlens=cu_seqlens)
    assert found["k"][:, 70:91].isnan().any()
    for result in TOKENS:
        assert_same(
            (found[result][:, :70], found[result][:, 91:]), (clean[result][:, :70], clean[result][:, 91:])
        )
    assert_same(found["initial_state"][::2], clean["initial_state"][::2])


@gpu
@both_rules
def test_a_split_sequence_has_the_gradients_of_a_whole_one(rule):
    tensors = rule(inputs(3001, heads=1, value_heads=2))
    split = differentiate(ours, tensors)
    weights = results_and_gradients(lambda *x: x, leaves_of([split["out"], split["final_state"]]))[2:]
    operations = cukiln.gdn if tensors["g"].dim() == 3 else kda
    whole = operations.bwd(weights[0], **tensors, grad_final_state=weights[1], piece_tokens=0)
    assert not torch.equal(split["k"], whole[1])
    for name, expected in zip(tensors, whole, strict=True):
        assert_near(split[name], expected.double(), 0.03 if expected.dim() == 1 else 0.008, name)


@gpu
@both_rules
def test_recomputing_and_checkpointing_give_the_same_bits_and_keep_less(rule):
    tensors = rule(inputs(150, value_heads=4))
    expected = list(differentiate(ours, tensors).values())
    for layer in (ours, partial(ours, recompute=True), partial(checkpoint, ours, use_reentrant=False)):
        assert_same(list(differentiate(layer, tensors).values()), expected)
    tensors["q"].requires_grad_()
    kept = saved_bytes(lambda: ours(**tensors)) - saved_bytes(lambda: ours(**tensors, recompute=True))
    assert kept == new_saved(tensors["v"]).nbytes


@gpu
@both_rules
def test_both_passes_compile(rule):
    torch._dynamo.reset()
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens in (70, 200):
        tensors, cu_seqlens = rule(inputs(tokens, value_heads=4, sequences=3)), offsets(0, 9, 50, tokens)
        results = (
            differentiate(layer, tensors, cu_seqlens=cu_seqlens).values() for layer in (compiled, ours)
        )
        assert_same(*map(list, results))


@gpu
@both_rules
def test_a_graph_of_both_passes_replays_with_other_lengths(rule):
    def step(cu_seqlens, tensors):
        leaves = dict(zip(tensors, leaves_of(tensors.values()), strict=True))
        out, _ = delta_rule(**leaves, cu_seqlens=cu_seqlens)
        return torch.autograd.grad(out, list(leaves.values()), tensors["v"])

    first, second = (rule(inputs(3000, sequences=3, seed=seed)) for seed in (1, 2))
    assert_captures(step, (offsets(0, 10, 20, 3000), first), (offsets(0, 2100, 2100, 2900), second))


@gpu
def test_a_broadcast_gradient_works_and_a_second_derivative_raises():
    tensors = inputs()
    q = tensors["q"].requires_grad_()
    out, _ = delta_rule(**tensors)
    spread = torch.autograd.grad(out.sum(), q, retain_graph=True)
    assert_same(spread, torch.autograd.grad(out, q, torch.ones_like(out), retain_graph=True))
    with pytest.raises(cukiln.Error, match="first-order"):
        torch.autograd.grad(out.sum(), q, create_graph=True)


@gpu
@pytest.mark.parametrize(
    ("change", "fragment"),
    [
        (lambda x: {"grad_out": x["v"].float()}, "grad_out"),
        (lambda x: {"grad_out": x["v"][:, 1:]}, "grad_out"),
        (lambda x: {"saved": new_saved(x["v"])[1:]}, "saved has 1 records; expected at least 2"),
        (lambda x: {"grad_final_state": x["initial_state"][:, :1]}, "grad_final_state"),
    ],
)
def test_bwd_refuses_wrong_arguments_by_name(change, fragment):
    tensors = inputs()
    with pytest.raises(cukiln.ArgumentError, match=fragment):
        kda.bwd(**tensors | {"grad_out": tensors["v"]} | change(tensors))


@gpu
@both_rules
def test_fla_trains_on_the_back_end(rule):
    ops = pytest.importorskip("fla.ops")
    backend = kda.register_fla_backend()
    backend.calls.clear()

    def layer(dt_bias, **given):
        chunk = ops.chunk_gated_delta_rule if given["g"].dim() == 3 else ops.chunk_kda
        return chunk(**given, **FUSED, dt_bias=dt_bias.flatten(), output_final_state=True)

    assert_right(rule(inputs(value_heads=4)), layer, state_v_first=False)
    assert backend.calls.total() == 1


RANKS = 3
#: One sequence spans all ranks, and one ends on a border between parts.
SHARED_OFFSETS = (0, 100, 2900, 3000, 3301, 3600)


def tokens_of_rank(layout, rank, tokens):
    parts = torch.arange(tokens).chunk(RANKS if layout == "contiguous" else 2 * RANKS)
    return parts[rank] if layout == "contiguous" else torch.cat([parts[rank], parts[-1 - rank]])


def check_one_rank(rank, store):
    from fla.ops import chunk_gated_delta_rule, chunk_kda
    from fla.ops.cp import build_cp_context

    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    backend, cu_seqlens = kda.register_fla_backend(), offsets(*SHARED_OFFSETS)
    for rule, chunk in ((dict, chunk_kda), (with_scalar_gate, chunk_gated_delta_rule)):
        tensors = rule(inputs(SHARED_OFFSETS[-1], value_heads=4))
        del tensors["initial_state"]
        # Weak gates and writes, so that the first rank's tokens still count on the last.
        tensors["dt_bias"] -= 7
        tensors["beta"] -= 3
        grad_out = torch.randn_like(tensors["v"])

        def step(layer, own, tensors=tensors, grad_out=grad_out, **options):
            given = tensors | {name: tensors[name][:, own] for name in TOKENS}
            leaves = dict(zip(given, leaves_of(given.values()), strict=True))
            out, _ = layer(**leaves, **options)
            return out, *torch.autograd.grad(out, list(leaves.values()), grad_out[:, own])

        whole = step(delta_rule, slice(None), cu_seqlens=cu_seqlens)
        for layout in ("contiguous", "zigzag"):
            own = tokens_of_rank(layout, rank, SHARED_OFFSETS[-1])
            context = build_cp_context(cu_seqlens, dist.group.WORLD, layout=layout)
            for name, found, expected in zip(
                ["out", *tensors], step(chunk, own, **FUSED, cp_context=context), whole, strict=True
            ):
                if found.dim() < 3:
                    dist.all_reduce(found)
                expected = expected if found.dim() < 3 else expected[:, own]
                assert_near(found, expected.double(), 0.03 if found.dim() == 1 else 0.01, f"{layout} {name}")
    assert backend.calls.total() == 4
    dist.destroy_process_group()


@gpu
def test_ranks_that_share_sequences_get_the_results_of_one_gpu(tmp_path):
    pytest.importorskip("fla.ops.cp")
    torch.multiprocessing.spawn(check_one_rank, (tmp_path / "store",), RANKS)


@pytest.mark.parametrize("reverse", [False, True])
def test_summaries_are_folded_in_the_order_of_the_chain(monkeypatch, reverse):
    """Rank 1 of 2 in the zigzag layout has places 1 and 2 of one sequence, and rank 0 places 0 and 3."""
    pairs = torch.randn(4, 1, 2, 4, 4)

    def all_gather(received, own, group):
        received[0].copy_(pairs[::3])
        received[1].copy_(own)

    monkeypatch.setattr(dist, "get_rank", lambda group: 1)
    monkeypatch.setattr(dist, "get_world_size", lambda group: 2)
    monkeypatch.setattr(dist, "all_gather", all_gather)
    context = SimpleNamespace(
        group=None,
        layout="zigzag",
        cu_seqlens_cpu=torch.tensor([0, 5, 10]),
        front_num_seqs=1,
        pre_num_ranks_by_part=(1, 2),
        post_num_ranks_by_part=(2, 1),
    )
    states = states_from_other_ranks(
        lambda v, cu_seqlens, reverse: pairs[1 + cu_seqlens[:1] // 5],
        {"v": torch.empty(1, 10, 1, 4)},
        context,
        reverse,
    )
    (near, _), (built, transition) = (pairs[place, 0] for place in ((3, 2) if reverse else (0, 1)))
    expected = torch.stack([near, near @ transition.T + built])
    torch.testing.assert_close(states[:, 0], expected.flip(0) if reverse else expected)
