"""Whole sublayers: the shared gradient buffer, `main_grad`, checkpointing, graphs and compilation."""

import gc
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from cukiln.modeling.mhc import expand_from_embedding, mhc_head, mhc_post, mhc_post_pre, mhc_pre, ops
from cukiln.torch.mhc import mhc_head_ref, mhc_post_ref, mhc_pre_ref
from gradients import assert_matches_fp64, assert_near, bf16, fp32, leaves_of, results_and_gradients
from support import assert_captures, assert_compiles, assert_same

pytestmark = pytest.mark.gpu
# Rounding to bf16 between the steps adds up.
TOLERANCE = 2e-2


def inputs_of(leading=(2, 19), m=4, h=264, channels=None, groups=3):
    """residual, fn, scale, base and norm_weight."""
    n = m * (m + 2)
    fn = fp32(channels or n, m * h) / (m * h) ** 0.5
    return [bf16(*leading, m, h), fn, fp32(groups), fp32(n if groups == 3 else m), 1 + fp32(m * h) / 4]


def sublayer(residual, fn, scale, base, gain, pre=mhc_pre, post=mhc_post):
    layer_input, mixes = pre(residual, fn, scale, base, norm_weight=gain, mhc_mult=residual.shape[-2])
    return post(layer_input.sin(), residual, *mixes)


def sublayer_ref(*inputs):
    return sublayer(*inputs, pre=mhc_pre_ref, post=mhc_post_ref)


def with_gain(layer):
    return lambda *inputs: layer(*inputs[:-1], norm_weight=inputs[-1], mhc_mult=inputs[0].shape[-2])


def attached(tensor):
    return getattr(tensor.untyped_storage(), "grad_from_mhc_post", None)


@pytest.mark.parametrize("m", [2, 4, 8])
def test_a_sublayer_matches_fp64(m):
    assert_matches_fp64(sublayer, sublayer_ref, inputs_of(m=m), TOLERANCE)


def test_pre_trains_without_a_post():
    assert_matches_fp64(with_gain(mhc_pre), with_gain(mhc_pre_ref), inputs_of(), TOLERANCE)


@pytest.mark.parametrize("channels", [4, 9, 24])
def test_the_head_trains(channels):
    assert_matches_fp64(
        with_gain(mhc_head), with_gain(mhc_head_ref), inputs_of(channels=channels, groups=1), TOLERANCE
    )


def test_the_head_ignores_an_attached_buffer():
    inputs = inputs_of(channels=4, groups=1)
    expected = results_and_gradients(with_gain(mhc_head), leaves_of(inputs))
    inputs[0].untyped_storage().grad_from_mhc_post = torch.zeros_like(inputs[0])
    assert_same(results_and_gradients(with_gain(mhc_head), leaves_of(inputs)), expected)


@pytest.mark.parametrize(
    ("leading", "m", "h"), [((1, 1), 4, 8), ((3, 700), 4, 2568), ((2, 19), 2, 264), ((37,), 8, 264)]
)
def test_inference_has_the_bits_of_training_with_norm_weight(leading, m, h):
    residual, fn, scale, base, gain = inputs_of(leading, m, h)
    previous = (bf16(*leading, h), residual, fp32(*leading, m, 1), fp32(*leading, m, m))
    for run in (
        lambda: mhc_pre(residual, fn, scale, base, norm_weight=gain, mhc_mult=m, post_mult_value=2.0),
        lambda: mhc_post_pre(*previous, fn, scale, base, norm_weight=gain, sinkhorn_repeat=3),
    ):
        assert_same(torch.no_grad()(run)(), run())


def test_inference_reads_a_broadcast_residual():
    _, *parameters = inputs_of()
    residual = bf16(2, 19, 1, 264).expand(2, 19, 4, 264)
    with torch.no_grad():
        assert_same(sublayer(residual, *parameters), sublayer(residual.contiguous(), *parameters))


def test_the_three_gradients_share_one_buffer():
    residual, *parameters = leaves_of(inputs_of())
    output = sublayer(residual, *parameters)
    addresses = []
    output.grad_fn.register_hook(
        lambda grads, _: addresses.extend(
            g.data_ptr() for g in grads if g is not None and g.shape == residual.shape
        )
    )
    (gradient,) = torch.autograd.grad(output.sum(), residual)
    assert addresses == [gradient.data_ptr()]
    assert attached(residual) is None


@pytest.mark.parametrize("reader", ["before", "between", "after"])
def test_a_further_reader_loses_no_gradient(reader):
    def model(pre, post):
        def run(residual, fn, scale, base, gain):
            residual = residual * 1
            extra = residual * 2 if reader == "before" else None
            layer_input, mixes = pre(residual, fn, scale, base, norm_weight=gain)
            extra = residual * 2 if reader == "between" else extra
            output = post(layer_input, residual, *mixes)
            return output, residual * 2 if reader == "after" else extra

        return run

    assert_matches_fp64(model(mhc_pre, mhc_post), model(mhc_pre_ref, mhc_post_ref), inputs_of(), TOLERANCE)


def test_mixes_may_serve_twice_or_another_residual():
    def model(pre, post):
        def run(other, residual, fn, scale, base, gain):
            layer_input, mixes = pre(residual, fn, scale, base, norm_weight=gain)
            first, _ = pre(other, fn, scale, base)
            return (
                post(first, residual, *mixes),
                post(layer_input, residual, *mixes),
                post(first, other, *mixes),
            )

        return run

    inputs = [bf16(2, 19, 4, 264), *inputs_of()]
    assert_matches_fp64(model(mhc_pre, mhc_post), model(mhc_pre_ref, mhc_post_ref), inputs, TOLERANCE)


def test_no_buffer_outlives_a_backward_pass():
    residual, *parameters = leaves_of(inputs_of())
    output = sublayer(residual, *parameters).sum()
    first = torch.autograd.grad(output, residual, retain_graph=True)
    torch.autograd.grad(output, parameters[1], retain_graph=True)
    assert_same(torch.autograd.grad(output, residual), first)

    mix = fp32(2, 19, 4, 1)
    mhc_post(bf16(2, 19, 264), residual, mix, fp32(2, 19, 4, 4)).sum().backward()
    (gradient,) = torch.autograd.grad(ops.mhc_pre_apply_mix(residual, mix).sum(), residual)
    assert_same(gradient, mix.bfloat16().expand_as(residual))


def test_an_abandoned_graph_is_freed():
    residual, *parameters = leaves_of(inputs_of())
    residual = residual * 1
    results, alive = with_gain(mhc_pre)(residual, *parameters), weakref.ref(residual)
    gc.disable()
    try:
        del residual, results
        assert alive() is None
    finally:
        gc.enable()


def test_a_published_buffer_collects_the_other_two_gradients():
    residual, fn, *_ = leaves_of(inputs_of())
    mix, post_inputs = fp32(2, 19, 4, 1), (bf16(2, 19, 264), residual, fp32(2, 19, 4, 1), fp32(2, 19, 4, 4))

    def readers():
        return (
            ops.mhc_pre_norm_fn(residual, fn, None, 1e-6).sum() + ops.mhc_pre_apply_mix(residual, mix).sum()
        )

    (alone,) = torch.autograd.grad(readers(), residual)
    total = readers()
    buffer = ops.mhc_post_bwd(*post_inputs, bf16(2, 19, 4, 264))[1]
    expected = buffer.double() + alone
    assert attached(residual).data_ptr() == buffer.data_ptr()
    total.backward()
    assert residual.grad is None
    assert attached(residual) is None
    assert_near(buffer, expected, 1e-2)


def test_a_published_buffer_is_not_for_another_part_of_the_storage():
    first, second = bf16(2, 1, 19, 4, 264)
    mix = fp32(1, 19, 4, 1)
    ops.mhc_post_bwd(bf16(1, 19, 264), first, mix, fp32(1, 19, 4, 4), torch.ones_like(first))
    (second,) = leaves_of([second])
    ops.mhc_pre_apply_mix(second, mix).sum().backward()
    assert_same(second.grad, mix.bfloat16().expand_as(second))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("layer", "groups"), [(sublayer, 3), (with_gain(mhc_head), 1)])
def test_main_grad_takes_the_projection_s_gradients(layer, groups, compiled):
    inputs = inputs_of(groups=groups)
    plain, leaves = leaves_of(inputs), leaves_of(inputs)
    layer(*plain).sum().backward()
    for place in (1, 4):
        leaves[place].main_grad = torch.ones_like(inputs[place])
    torch._dynamo.reset()
    (torch.compile(layer, backend="aot_eager") if compiled else layer)(*leaves).sum().backward()
    for place in (1, 4):
        assert leaves[place].grad is None
        assert_near(leaves[place].main_grad, plain[place].grad + 1, 1e-5)
    assert_near(leaves[0].grad, plain[0].grad, 1e-2)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_changes_no_bit(use_reentrant):
    inputs = inputs_of()
    plain, leaves = leaves_of(inputs), leaves_of(inputs)
    expected = sublayer(sublayer(*plain), *plain[1:])
    output = checkpoint(
        sublayer,
        checkpoint(sublayer, *leaves, use_reentrant=use_reentrant),
        *leaves[1:],
        use_reentrant=use_reentrant,
    )
    for result in (expected, output):
        result.sum().backward()
    assert_same([output, *(leaf.grad for leaf in leaves)], [expected, *(leaf.grad for leaf in plain)])


def test_runs_in_a_graph():
    def step(*inputs):
        leaves = leaves_of(inputs)
        return torch.no_grad()(sublayer)(*inputs), torch.autograd.grad(sublayer(*leaves).sum(), leaves)

    assert_captures(step, inputs_of(), inputs_of())


def test_inference_compiles_for_any_token_count():
    def run(residual, fn, scale, base, gain):
        layer_input, mixes = mhc_pre(residual, fn, scale, base)
        return mhc_post_pre(layer_input, residual, *mixes, fn, scale, base, norm_weight=gain)

    with torch.no_grad():
        assert_compiles(run, inputs_of((2, 19)), inputs_of((5, 33)))


@pytest.mark.parametrize(("backend", "dynamic"), [("aot_eager", True), ("inductor", False)])
def test_training_compiles_to_one_graph(backend, dynamic):
    def model(x, fn, scale, base, gain):
        residual = sublayer(expand_from_embedding(x), fn, scale, base, gain)
        return mhc_head(sublayer(residual, fn, scale, base, None), fn, scale[0], base[:4])

    torch._dynamo.reset()
    compiled = torch.compile(model, fullgraph=True, backend=backend, dynamic=dynamic)
    for tokens in (19, 33) if dynamic else (19,):
        inputs = [bf16(2, tokens, 264), *inputs_of()[1:]]
        with torch._dynamo.config.patch(error_on_recompile=tokens == 33):
            both = [results_and_gradients(run, leaves_of(inputs)) for run in (compiled, model)]
        for actual, expected in zip(*both, strict=True):
            assert_near(actual, expected, TOLERANCE)


def test_the_training_sample_learns_as_the_references_do():
    sample = Path(__file__).parents[2] / "samples" / "training" / "train.py"
    done = subprocess.run([sys.executable, sample], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    losses = [float(line.split()[1]) for line in done.stdout.splitlines()[1:-1]]
    assert losses[-1] < 0.75 * losses[0], done.stdout
