"""The convolution, the gated norm and the fused decode: their layers, and how they fit together."""

from functools import partial
from itertools import accumulate

import pytest
import torch

import cukiln
from cukiln import conv, gdn, kda, norm
from cukiln._fla import modules
from cukiln._fla.backend import CukilnBackend
from cukiln.modeling.conv import causal_conv
from cukiln.modeling.gated_norm import gated_rms_norm
from cukiln.torch.hybrid import causal_conv_ref, gated_rms_norm_ref
from gradients import (
    assert_matches_fp64,
    assert_near,
    bf16,
    fp32,
    leaves_of,
    results_and_gradients,
    saved_bytes,
)
from support import assert_captures, assert_compiles, assert_same

gpu = pytest.mark.gpu
LENGTHS = [0, 1, 2, 3, 4, 5, 6, 7, 0, 0, 29, 300, 61, 1, 8, 0]


def integers(values):
    return torch.tensor(values, device="cuda", dtype=torch.int32)


def offsets_of(lengths):
    return integers([0, *accumulate(lengths)])


def test_the_reference_is_a_padded_convolution_by_channel():
    x, weight, bias = torch.randn(2, 9, 5), torch.randn(5, 4), torch.randn(5)
    expected = torch.conv1d(x.mT, weight[:, None], bias, padding=3, groups=5)[..., :9].mT
    torch.testing.assert_close(causal_conv_ref(x, weight, bias), (expected, x[:, -3:].mT))


@gpu
@pytest.mark.parametrize(
    ("make", "width", "columns"), [(bf16, 4, 3), (fp32, 4, 6), (fp32, 3, 3), (bf16, 2, 1)]
)
def test_convolution_gradients_match_fp64(make, width, columns):
    def through(function, **options):
        packed = partial(function, activation="silu", cu_seqlens=offsets_of(LENGTHS), **options)
        return lambda x, weight, bias, state: packed(x, weight, bias, initial_state=state)

    inputs = [make(1, sum(LENGTHS), 264), make(264, width), make(264), make(len(LENGTHS), 264, columns)]
    layer = through(causal_conv, output_final_state=True)
    assert_matches_fp64(layer, through(causal_conv_ref), inputs)
    assert_same(*(results_and_gradients(layer, leaves_of(inputs)) for _ in range(2)))


@gpu
@pytest.mark.parametrize(
    "lay_out",
    [lambda x: x.mT.contiguous().mT, lambda x: x.repeat(1, 1, 3)[..., 264:528]],
    ids=["tokens adjacent", "slice of a projection"],
)
@pytest.mark.parametrize("tokens", [200, 77])
def test_every_layout_of_x_gives_the_same_bits(lay_out, tokens):
    x, weight, grad = bf16(3, tokens, 264), bf16(264, 4), bf16(3, tokens, 264)

    def both_passes(x, grad):
        return conv.causal_fwd(x, weight, None, "silu"), conv.causal_bwd(grad, x, weight, None, "silu")

    assert_same(both_passes(lay_out(x), lay_out(grad)), both_passes(x, grad))


@gpu
def test_nan_crosses_no_sequence_and_loose_tokens_reach_nothing():
    x, grad, weight, offsets = (
        bf16(1, 100, 264),
        bf16(1, 100, 264),
        bf16(264, 4),
        integers([5, 40, 42, 90, -1]),
    )

    def both_passes():
        y, state = conv.causal_fwd(x, weight, None, "silu", cu_seqlens=offsets, output_final_state=True)
        return y, state, *conv.causal_bwd(grad, x, weight, None, "silu", cu_seqlens=offsets)[:2]

    clean = both_passes()
    for tensor in (x, grad):
        tensor[:, :5] = tensor[:, 90:] = torch.nan
    assert_same(both_passes(), clean)
    assert not any(tensor[:, :5].any() or tensor[:, 90:].any() for tensor in (clean[0], clean[2]))
    x[:, 40:42] = grad[:, 40:42] = torch.nan
    y, state, x_grad, _ = both_passes()
    others = [*range(40), *range(42, 100)]
    assert_same(
        (y[:, others], state[::2], x_grad[:, others]),
        (clean[0][:, others], clean[1][::2], clean[2][:, others]),
    )


@gpu
@pytest.mark.parametrize(
    "make_pool",
    [
        lambda: bf16(4, 264, 4),
        lambda: bf16(4, 3, 264).mT,
        lambda: bf16(4, 6, 264).mT[..., :3],
        lambda: fp32(4, 264, 3),
    ],
    ids=["flash-linear-attention", "SGLang", "vLLM with room for drafts", "f32"],
)
def test_prefill_and_then_decode_is_one_longer_prefill(make_pool):
    x, weight, pool, slots = bf16(3, 9, 264), fp32(264, 4), make_pool(), integers([3, 1, 2])
    options = {
        "weight": weight,
        "bias": None,
        "activation": "silu",
        "state_indices": slots,
        "padding_slot": 0,
    }
    whole_pool = pool.clone()
    whole, _ = conv.causal_fwd(x, state_pool=whole_pool, **options)
    parts = [conv.causal_fwd(part, state_pool=pool, **options)[0] for part in x[:, :6].split([5, 1], 1)]
    parts += [conv.causal_update(part, pool, **options) for part in x[:, 6:].split([1, 2], 1)]
    assert_same((torch.cat(parts, 1), pool), (whole, whole_pool))


@gpu
@pytest.mark.parametrize("accepted", [1, 2, 3])
def test_rejected_drafts_leave_no_trace(accepted):
    x, weight, pool = bf16(1, 10, 264), bf16(264, 4), bf16(1, 5, 264).mT
    whole, _ = conv.causal_fwd(x, weight, initial_state=pool[..., :3])
    drafts = torch.cat([x[:, :accepted], bf16(1, 3 - accepted, 264)], 1)
    first = conv.causal_update(drafts, pool, weight, num_accepted_tokens=integers([1]))
    second = conv.causal_update(
        x[:, accepted:][:, :3], pool, weight, num_accepted_tokens=integers([accepted])
    )
    assert_same(torch.cat([first[:, :accepted], second], 1), whole[:, : accepted + 3])


@gpu
@pytest.mark.parametrize(
    ("make", "shape", "activation"),
    [
        (bf16, (2, 70, 3, 128), "sigmoid"),
        (bf16, (5, 9, 2048), "silu"),
        (fp32, (300, 200), "silu"),
        (fp32, (7,), "sigmoid"),
    ],
)
def test_gated_norm_gradients_match_fp64(make, shape, activation):
    inputs = [make(*shape), 4 * make(*shape), make(shape[-1])]
    layer = partial(gated_rms_norm, activation=activation)
    assert_matches_fp64(layer, partial(gated_rms_norm_ref, activation=activation), inputs)
    assert_same(*(results_and_gradients(layer, leaves_of(inputs)) for _ in range(2)))


@gpu
def test_saturated_gates_give_finite_results():
    x, gate = bf16(1, 1, 4, 128), torch.tensor([-3e38, -200, 200, 1e30], device="cuda").bfloat16()
    inputs = [x, gate[:, None].expand_as(x).contiguous(), bf16(128)]
    for activation in ("sigmoid", "silu"):
        results = results_and_gradients(partial(gated_rms_norm, activation=activation), leaves_of(inputs))
        assert all(result.isfinite().all() for result in results)
        assert not results[0][0, 0, :2].any()


def both_layers(projected, conv_weight, norm_weight):
    x, gate = projected.chunk(2, -1)
    y, _ = causal_conv(x, conv_weight, None, "silu")
    return gated_rms_norm(y.unflatten(2, (2, 128)), gate.unflatten(2, (2, 128)), norm_weight, "sigmoid")


@gpu
def test_the_layers_copy_no_slice_and_compile():
    inputs = [bf16(2, 50, 512), bf16(256, 4), bf16(128)]
    convolved_bytes = inputs[0].nbytes // 2
    assert (
        saved_bytes(lambda: both_layers(*leaves_of(inputs)))
        == sum(x.nbytes for x in inputs) + convolved_bytes
    )
    compiled = torch.compile(both_layers, fullgraph=True, backend="aot_eager")
    assert_same(*(results_and_gradients(layer, leaves_of(inputs)) for layer in (compiled, both_layers)))


def layer_of(rule, make, slots, tokens=1, value_heads=2):
    """Its weights and pools. Channels remember for up to thousands of tokens."""
    channels, gates = (2 + value_heads) * 128, (value_heads, 128) if rule is kda else (value_heads,)
    return {
        "conv_weight": fp32(channels, 4) / 2,
        "norm_weight": fp32(128),
        "A_log": fp32(value_heads) / 4,
        "dt_bias": 2 * fp32(*gates) - 5,
        "conv_pool": make(slots, 2 + tokens, channels).mT,
        "state_pool": fp32(slots, value_heads, 128, 128),
    }


def tokens_for(layer, make, batch, tokens):
    shapes = [
        layer["conv_weight"].shape[:1],
        layer["dt_bias"].shape,
        layer["A_log"].shape,
        (len(layer["A_log"]), 128),
    ]
    return [make(batch, tokens, *shape) for shape in shapes]


def in_three_stages(rule, x, g, beta, gate, *, conv_weight, norm_weight, conv_pool, prefills=False, **rest):
    slots, accepted = rest["state_indices"], rest.get("num_accepted_tokens")
    options = {"weight": conv_weight, "activation": "silu", "state_pool": conv_pool}
    if prefills:
        mixed, _ = conv.causal_fwd(x, **options, state_indices=slots)
    else:
        first = slots if accepted is None else slots[:, 0]
        mixed = conv.causal_update(x, **options, state_indices=first, num_accepted_tokens=accepted)
    q, k, v = mixed.unflatten(2, (-1, 128)).tensor_split([1, 2], 2)
    out = gate.new_empty(gate.shape)
    (rule.fwd if prefills else rule.decode)(q, k, v, g, beta, None, out, **rest)
    return norm.gated_fwd(out, gate, norm_weight, *(("sigmoid", 1e-5) if rule is kda else ("silu", 1e-6)))[0]


def with_own_pools(layer):
    return layer | {name: layer[name].clone() for name in ("conv_pool", "state_pool")}


@gpu
@pytest.mark.parametrize("rule", [kda, gdn], ids=["kda", "gdn"])
@pytest.mark.parametrize(("make", "tolerance"), [(fp32, 1e-5), (bf16, 8e-3)])
def test_fused_decode_follows_the_three_operations_for_4096_steps(rule, make, tolerance):
    """In bf16 they round between the stages, and it does not."""
    fused = layer_of(rule, make, 3) | {"state_indices": integers([2, 0])}
    apart, tokens = with_own_pools(fused), tokens_for(fused, make, 2, 4096)
    steps = zip(*(tensor.split(1, 1) for tensor in tokens), strict=True)
    found = torch.cat([rule.fused_decode(*step, **fused) for step in steps], 1)
    expected = in_three_stages(rule, *tokens, **apart)
    assert_near(found.flatten(2), expected.double().flatten(2), tolerance)
    assert_near(fused["state_pool"].flatten(2), apart["state_pool"].double().flatten(2), tolerance)
    assert_same(fused["conv_pool"], apart["conv_pool"])


@gpu
@pytest.mark.parametrize("rule", [kda, gdn], ids=["kda", "gdn"])
@pytest.mark.parametrize("sequences", [2, 300])
def test_fused_decode_takes_drafts_as_the_three_operations_do(rule, sequences):
    slots = torch.randperm(3 * sequences, device="cuda").view(-1, 3)
    fused = layer_of(rule, fp32, slots.numel(), 3) | {"state_indices": slots}
    apart = with_own_pools(fused)
    for _ in range(3):
        tokens, accepted = tokens_for(fused, fp32, sequences, 3), torch.randint_like(slots[:, 0], 1, 4)
        found = rule.fused_decode(*tokens, **fused, num_accepted_tokens=accepted)
        assert_near(
            found, in_three_stages(rule, *tokens, **apart, num_accepted_tokens=accepted).double(), 1e-5
        )
    assert_same(fused["conv_pool"], apart["conv_pool"])


@gpu
@pytest.mark.parametrize("rule", [kda, gdn], ids=["kda", "gdn"])
def test_fused_decode_continues_a_prefill(rule):
    layer = layer_of(rule, bf16, 2) | {"state_indices": integers([1, 0])}
    tokens = tokens_for(layer, bf16, 2, 75)
    whole = in_three_stages(rule, *tokens, **with_own_pools(layer), prefills=True)
    in_three_stages(rule, *(tensor[:, :67] for tensor in tokens), **layer, prefills=True)
    found = rule.fused_decode(*(tensor[:, 67:] for tensor in tokens), **layer)
    assert_near(found, whole[:, 67:].double(), 0.01)


@gpu
def test_fused_decode_captures_and_compiles():
    layer = layer_of(kda, bf16, 5)

    def step(tokens, slots, conv_pool, state_pool):
        pools = {"conv_pool": conv_pool, "state_pool": state_pool}
        return kda.fused_decode(*tokens, **layer | pools, state_indices=slots), pools

    def call(slots):
        return (
            tokens_for(layer, bf16, len(slots), 1),
            integers(slots),
            layer["conv_pool"],
            layer["state_pool"],
        )

    assert_captures(step, call([0, 1, 2]), call([4, -1, 0]))
    assert_compiles(step, call([4, -1, 0]))


@gpu
@pytest.mark.parametrize(
    ("change", "fragment"),
    [
        (lambda x: {"conv_pool": x["conv_pool"][..., :2]}, "2 columns; expected at least"),
        (lambda x: {"conv_pool": x["conv_pool"].half()}, "expected f32 or that of x"),
        (lambda x: {"conv_pool": x["conv_pool"][:2]}, "conv_pool has shape"),
        (lambda x: {"conv_weight": x["conv_weight"].repeat(1, 2)}, "width"),
        (lambda x: {"num_accepted_tokens": x["state_indices"]}, "a column for each token"),
        (lambda x: {"state_indices": integers([[0, 1]])}, "with drafts expected at least 4"),
        (lambda x: {"eps": -1.0}, "eps"),
    ],
)
def test_fused_decode_names_what_is_wrong(change, fragment):
    layer = layer_of(kda, bf16, 3) | {"state_indices": integers([1])}
    with pytest.raises(cukiln.ArgumentError, match=fragment):
        kda.fused_decode(*tokens_for(layer, bf16, 1, 2), **layer | change(layer))


@pytest.mark.parametrize(
    ("kind", "change", "reason"),
    [
        (modules.ConvForwardCall, {"weight": torch.ones(8, 5)}, "width"),
        (modules.ConvForwardCall, {"activation": "gelu"}, "SiLU"),
        (modules.ConvForwardCall, {"initial_state": torch.ones(2, 8, 3)}, "(N, D, W)"),
        (modules.ConvForwardCall, {"dilation": 2}, "not the known ones"),
        (modules.ConvForwardCall, {}, "NVIDIA"),
        (modules.ConvUpdateCall, {"cache": torch.ones(6, 8, 4)}, "several tokens"),
        (modules.NormForwardCall, {"is_rms_norm": False}, "mean"),
        (modules.NormForwardCall, {"residual": torch.ones(3, 8)}, "residual"),
        (modules.NormForwardCall, {"out_dtype": torch.half}, "dtype"),
    ],
)
def test_the_back_end_declines_with_a_reason(kind, change, reason):
    if kind is modules.NormForwardCall:
        arguments = {"x": torch.ones(3, 8), "g": torch.ones(3, 8), "weight": None, "is_rms_norm": True}
    else:
        arguments = {"x": torch.ones(2, 3, 8), "weight": torch.ones(8, 4)}
    backend = CukilnBackend()
    accepted, message = modules.verify(backend, kind, **arguments | {"bias": None, "residual": None} | change)
    assert not accepted and reason in message and backend.declined.total() == 1
