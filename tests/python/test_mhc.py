"""The single steps of mHC, and the fused forms against them."""

import functools

import pytest
import torch
from torch.utils._pytree import tree_leaves

import cukiln
from cukiln.mhc.expand_kernel import expand_to_mhc_bwd_tl, expand_to_mhc_fwd_tl
from cukiln.mhc.norm_fn_kernel import round_to_tf32
from cukiln.modeling.mhc import ops
from cukiln.torch import mhc as references
from gradients import assert_matches_fp64, bf16, fp32, leaves_of, results_and_gradients, saved_bytes
from support import assert_same

gpu = pytest.mark.gpu


def steps(leading=(2, 19), m=4, h=264):
    """By name: the layer's tensors, its other arguments and its tolerance."""
    n, x = m * (m + 2), bf16(*leading, m, h)
    return {
        "expand_to_mhc": ([bf16(*leading, h)], [m], 1e-5),
        "mhc_pre_norm_fn": ([x, fp32(n, m * h) / h**0.5, fp32(m * h)], [1e-6], 1e-3),
        "mhc_pre_split_mixes": ([fp32(*leading, n), fp32(3), fp32(n)], [m, 2.0, 1e-2], 1e-5),
        "sinkhorn_normalize": ([fp32(*leading, m, m)], [10, 1e-6], 1e-5),
        "mhc_pre_apply_mix": ([x, fp32(*leading, m, 1)], [], 1e-5),
        "mhc_post": ([bf16(*leading, h), x, fp32(*leading, m, 1), fp32(*leading, m, m)], [], 1e-5),
        "mhc_head_compute_mix": ([fp32(*leading, m), fp32(1), fp32(m)], [1e-2], 1e-5),
    }


every_step = pytest.mark.parametrize(
    "name",
    [
        "expand_to_mhc",
        "mhc_pre_norm_fn",
        "mhc_pre_split_mixes",
        "sinkhorn_normalize",
        "mhc_pre_apply_mix",
        "mhc_post",
        "mhc_head_compute_mix",
    ],
)


def bound(function, options):
    return lambda *tensors: function(*tensors, *options)


def step(name, **sizes):
    inputs, options, _ = steps(**sizes)[name]
    return bound(getattr(ops, name), options), inputs


def test_sinkhorn_reference_is_doubly_stochastic():
    matrices = references.sinkhorn_normalize_ref(torch.randn(5, 4, 4), repeat=50)
    for axis in (-1, -2):
        torch.testing.assert_close(matrices.sum(axis), torch.ones(5, 4), atol=1e-4, rtol=0)


def test_rounding_to_tf32_keeps_a_nan():
    rounded = round_to_tf32(torch.tensor([0x3F800FFF, 0x7FFFFFFF], dtype=torch.int32).view(torch.float32))
    assert rounded.view(torch.int32)[0] == 0x3F801FFF
    assert rounded[1].isnan()


@gpu
@every_step
@pytest.mark.parametrize(("leading", "m", "h"), [((2, 19), 4, 264), ((70,), 2, 8), ((1, 3, 5), 8, 520)])
def test_gradients_match_fp64(name, leading, m, h):
    inputs, options, tolerance = steps(leading, m, h)[name]
    reference = bound(getattr(references, f"{name}_ref"), options)
    assert_matches_fp64(bound(getattr(ops, name), options), reference, inputs, tolerance)


@gpu
@every_step
def test_takes_broadcast_gradients(name):
    layer, inputs = step(name)
    leaves = leaves_of(inputs)
    results = tree_leaves(layer(*leaves))
    dense = torch.autograd.grad(
        results, leaves, [torch.ones_like(result) for result in results], retain_graph=True
    )
    assert_same(torch.autograd.grad([result.sum() for result in results], leaves), dense)


@gpu
@every_step
@pytest.mark.parametrize("layout", ["reversed axes", "padded rows", "shifted"])
def test_takes_any_strides(name, layout):
    def relaid(tensor):
        if layout == "reversed axes":
            axes = tuple(reversed(range(tensor.dim())))
            return tensor.permute(axes).contiguous().permute(axes)
        if layout == "padded rows":
            return torch.nn.functional.pad(tensor, (0, 24))[..., :-24]
        return torch.nn.functional.pad(tensor.flatten(), (1, 0))[1:].view(tensor.shape)

    layer, inputs = step(name)
    assert_same(
        *(results_and_gradients(layer, leaves_of(tensors)) for tensors in (map(relaid, inputs), inputs))
    )


@gpu
@every_step
def test_zero_tokens_give_zero_weight_gradients(name):
    layer, inputs = step(name, leading=(2, 0))
    tensors = results_and_gradients(layer, leaves_of(inputs))
    assert [tensor.shape for tensor in tensors[-len(inputs) :]] == [tensor.shape for tensor in inputs]
    assert not any(tensor.any() for tensor in tensors)


@gpu
@every_step
def test_saves_the_inputs_and_the_projection_s_sums(name):
    layer, inputs = step(name)
    leaves = leaves_of(inputs)
    sums = 38 * (24 + 1) * 4 if name == "mhc_pre_norm_fn" else 0
    expected = 0 if name == "expand_to_mhc" else sum(leaf.nbytes for leaf in leaves) + sums
    assert saved_bytes(lambda: layer(*leaves)) == expected


@gpu
@pytest.mark.parametrize("name", ["expand_to_mhc", "mhc_pre_apply_mix", "mhc_post"])
def test_writes_to_out(name):
    inputs, options, _ = steps()[name]
    layer = getattr(ops, name)
    expected = results_and_gradients(bound(layer, options), leaves_of(inputs))
    out = torch.empty_like(expected[0])
    actual = results_and_gradients(bound(functools.partial(layer, out=out), options), leaves_of(inputs))
    assert actual[0].data_ptr() == out.data_ptr()
    assert_same(actual, expected)
    with pytest.raises(cukiln.ArgumentError, match="out has strides"):
        layer(*inputs, *options, out=out.transpose(0, 1).contiguous().transpose(0, 1))


@gpu
def test_results_may_be_changed_in_place():
    layer, inputs = step("mhc_post")
    assert_same(
        *(
            results_and_gradients(lambda *four, f=f: f(layer(*four), 2), leaves_of(inputs))
            for f in (torch.Tensor.mul_, torch.mul)
        )
    )


@gpu
def test_raw_expansion_fills_its_destination():
    x, streams, total = bf16(5, 16), bf16(5, 4, 16), bf16(5, 16)
    expand_to_mhc_fwd_tl(16, 4)(x, streams)
    expand_to_mhc_bwd_tl(16, 4)(streams, total)
    assert_same(total, 4 * x)


@gpu
@pytest.mark.parametrize("channels", [1, 7, 25, 32])
def test_projects_to_any_number_of_channels(channels):
    layers = (bound(layer, [None, 1e-6]) for layer in (ops.mhc_pre_norm_fn, references.mhc_pre_norm_fn_ref))
    assert_matches_fp64(*layers, [bf16(1, 21, 4, 264), fp32(channels, 4 * 264)], 1e-3)


@gpu
def test_projection_hides_no_nan():
    nan = torch.tensor(0x7FFFFFFF, dtype=torch.int32).view(torch.float32)
    x, fn, grad = bf16(1, 3, 4, 264).requires_grad_(), fp32(24, 4 * 264), fp32(1, 3, 24)
    grad[0, 1, 2] = nan
    ops.mhc_pre_norm_fn(x, fn, None, 1e-6).backward(grad)
    assert x.grad.isnan().flatten(2).all(-1).tolist() == [[False, True, False]]
    fn[5, 7] = nan
    assert ops.mhc_pre_norm_fn(x, fn, None, 1e-6).isnan().sum((0, 1)).tolist() == [0] * 5 + [3] + [0] * 18


@gpu
def test_a_zero_write_multiplier_has_finite_gradients():
    layers = (
        bound(layer, [4, 0.0, 1e-2])
        for layer in (ops.mhc_pre_split_mixes, references.mhc_pre_split_mixes_ref)
    )
    assert_matches_fp64(*layers, steps()["mhc_pre_split_mixes"][0])


@gpu
@pytest.mark.parametrize("name", ["mhc_pre_split_mixes", "sinkhorn_normalize", "mhc_head_compute_mix"])
@pytest.mark.parametrize("magnitude", [1e2, 1e4, 1e30])
def test_extreme_logits_stay_finite(name, magnitude):
    layer, (logits, *rest) = step(name)
    assert all(
        tensor.isfinite().all()
        for tensor in results_and_gradients(layer, leaves_of([logits * magnitude, *rest]))
    )


def recompute_arguments(layers, finished):
    def each(count, make, *trailing):
        return [make(2, 9, *trailing) for _ in range(count)]

    mixes = [each(finished, fp32, 4, 1), each(finished, fp32, 4, 4)]
    results = [each(layers, bf16, 264), each(finished, bf16, 4, 264)]
    return [bf16(2, 9, 4, 264), each(layers, fp32, 4, 1), each(finished, bf16, 264), *mixes, *results]


@gpu
@pytest.mark.parametrize(("layers", "finished"), [(1, 0), (3, 2), (3, 3)])
def test_recompute_has_the_bits_of_the_separate_steps(layers, finished):
    arguments = recompute_arguments(layers, finished)
    ops.mhc_multilayer_recompute(*arguments)
    residual, pre_mixes, outputs, post_mixes, comb_mixes, inputs, residuals = arguments
    for layer in range(layers):
        assert_same(inputs[layer], ops.mhc_pre_apply_mix(residual, pre_mixes[layer]))
        if layer < finished:
            residual = ops.mhc_post(outputs[layer], residual, post_mixes[layer], comb_mixes[layer])
            assert_same(residuals[layer], residual)


@gpu
@pytest.mark.parametrize("place", range(1, 7))
@pytest.mark.parametrize("spoil", [torch.Tensor.half, torch.Tensor.cpu, lambda tensor: tensor[:, 1:], None])
def test_recompute_checks_every_list(place, spoil):
    arguments = recompute_arguments(3, 2)
    last = arguments[place].pop()
    arguments[place] += [spoil(last)] if spoil else [last] * 3
    before = [tensor.clone() for tensor in arguments[5]]
    with pytest.raises(cukiln.ArgumentError, match="_list"):
        ops.mhc_multilayer_recompute(*arguments)
    assert_same(arguments[5], before)
