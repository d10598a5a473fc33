"""What the names of TileKernels 2.1 add to the operations behind them. Its own suite covers the rest."""

import pytest
import torch

import cukiln
from cukiln.compat import v2_1 as tk
from cukiln.compat.v2_1 import config, utils
from cukiln.modeling.engram import engram_gate
from gradients import bf16, fp32, leaves_of, results_and_gradients
from support import assert_compiles, assert_same

gpu = pytest.mark.gpu


@pytest.fixture(autouse=True)
def default_settings():
    yield
    config.reset_runtime_config()


def test_settings_are_kept_until_they_are_reset():
    def settings():
        return (
            tk.get_token_alignment(),
            tk.get_amax_clamp_for_quant("e2m1", True),
            tk.get_pdl(),
            tk.get_deterministic_algorithms(),
        )

    tk.set_token_alignment(12)
    tk.set_amax_clamp_for_quant("e2m1", True, 3)
    tk.set_pdl(False)
    tk.use_deterministic_algorithms(True)
    assert settings() == (12, 3, False, True) and tk.get_amax_clamp_for_quant("e2m1", False) == 6 * 2**-126
    config.reset_runtime_config()
    assert settings() == (128, 6 / 512, True, False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tk.set_token_alignment(0), "token_alignment is 0"),
        (lambda: tk.set_amax_clamp_for_quant("bf16", False, 1), "fmt is 'bf16'"),
        (lambda: tk.set_amax_clamp_for_quant("e4m3", False, float("nan")), "clamp_min_value is nan"),
        (lambda: utils.str_to_dtype("e5m2"), "fmt is 'e5m2'"),
        (lambda: tk.quant.per_token_cast(torch.ones(2, 32), "e4m3", 32, out=torch.ones(2, 32)), "a pair"),
        (lambda: tk.quant.swiglu_forward(torch.ones(2, 32), "e4m3"), "fmt is 'e4m3'"),
        (lambda: tk.quant.cast(torch.ones(2, 32).T, torch.bfloat16), "expected a contiguous"),
        (lambda: tk.quant.batched_transpose_weight_sf([torch.ones(4, 4)], 32, [], [None]), "1, 0 and 1"),
        (lambda: tk.moe.moe_topk_gate(torch.ones(2, 8), 2, False, 0, 1, 0, "sigmoid"), "is 'sigmoid'"),
        (lambda: tk.engram.engram_gate_fwd(*[torch.ones(1)] * 3, 0, 0, inplace=True), "save_for_backward"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(cukiln.ArgumentError, match=message):
        call()


def test_interleaved_scales_need_room_for_their_padded_rows():
    for scales in (
        torch.zeros(2, 100, dtype=torch.int32).T,
        torch.zeros(356, dtype=torch.int32).as_strided((100, 2), (1, 256)),
    ):
        with pytest.raises(cukiln.ArgumentError, match="room for 256 rows"):
            tk.quant.norm_forward_and_per_token_cast(
                torch.ones(100, 256),
                None,
                0,
                "e4m3",
                32,
                round_sf=True,
                mega_moe_sf=scales,
                mega_moe_block_m=192,
            )


def test_powers_of_two():
    assert [utils.next_power_of_two(x) for x in (0, 1, 2, 3, 1024, 1025)] == [1, 1, 2, 4, 1024, 2048]


@gpu
def test_one_call_has_each_releases_own_meaning():
    x = bf16(5, 256)
    rounded = tk.quant.per_token_cast_with_sf_only(x, "e4m3", 32, None, True)
    column_major = cukiln.quant.per_token_cast_with_sf_only(x, "e4m3", 32, None, True)
    assert rounded.is_contiguous() and column_major.stride(0) == 1
    assert torch.equal(rounded, column_major.log2().ceil().exp2())

    weights = torch.full((5,), 2.0, device="cuda")
    _, plain = cukiln.quant.swiglu_forward_and_per_token_cast(x, "e4m3", 32, None, weights)
    assert torch.equal(tk.quant.swiglu_forward_and_per_token_cast(x, "e4m3", 32, None, weights)[1], 2 * plain)


@gpu
def test_the_floor_reaches_every_quantiser_of_this_release_only():
    x, quant = bf16(128, 256), tk.quant
    pair = quant.per_token_cast(x, "e4m3", 32)
    tk.set_amax_clamp_for_quant("e4m3", False, 448 * 4096)
    for scales in (
        quant.per_token_cast(x, "e4m3", 32)[1],
        quant.per_token_cast_with_sf_only(x, "e4m3", 32),
        quant.per_block_cast(x, "e4m3", (32, 32))[1],
        quant.per_block_cast_with_sf_only(x, "e4m3", (32, 32)),
        quant.per_channel_cast(x, "e4m3", 32)[1],
        quant.per_channel_cast(pair, "e4m3", 32, num_per_channels=32)[1],
        quant.swiglu_forward_and_per_token_cast(x, "e4m3", 32)[1],
        quant.swiglu_backward_and_per_token_cast(pair, bf16(128, 128), "e4m3", 32)[1][1],
        quant.norm_forward_and_per_token_cast(x, None, 1e-6, "e4m3", 32)[0][1],
    ):
        assert (scales == 4096).all()
    assert_same(cukiln.quant.per_token_cast(x, "e4m3", 32), pair)
    x.clamp_(-3, 3)
    quant.per_token_cast_and_cast_back(x, "e4m3", 32)
    assert not x.any()


@gpu
def test_the_packed_gate_has_the_bits_of_the_separate_one():
    inputs = [bf16(2, 9, 4, 264), bf16(2, 9, 5 * 264), bf16(4, 264), bf16(4, 264)]
    mask = torch.rand(2, 9, device="cuda") < 0.3

    def separate(x, kv, *gains):
        k, v = kv[..., :-264].unflatten(-1, (4, 264)), kv[..., -264:]
        return engram_gate(x, k, v, *gains, 1e-6, 1e-20, image_token_mask=mask)

    def packed(*tensors):
        return tk.modeling.engram.engram_gate(*tensors, 1e-6, 1e-20, mask)

    ours, expected = (results_and_gradients(layer, leaves_of(inputs)) for layer in (packed, separate))
    assert all(map(torch.equal, ours, expected))
    assert torch.equal(ours[0][mask], inputs[0][mask]) and not ours[2][mask].any()


@gpu
def test_the_gradient_of_post_attaches_nothing():
    residual = bf16(1, 5, 4, 64)
    tk.mhc.mhc_post_bwd(bf16(1, 5, 64), residual, fp32(1, 5, 4, 1), fp32(1, 5, 4, 4), bf16(1, 5, 4, 64))
    assert not hasattr(residual.untyped_storage(), "grad_from_mhc_post")


@gpu
def test_weight_scales_of_any_number_and_size():
    scales = [torch.full((1 + at % 3, 5), 2.0 ** (at % 7), device="cuda") for at in range(390)]
    pairs = cukiln.quant.batched_transpose_weight_sf(scales, 32)
    for at in (0, 383, 389):
        by_row, by_column = (words.flatten().view(torch.uint8).view(len(words), -1) for words in pairs[at])
        rows, exponent = 1 + at % 3, 127 + at % 7
        assert by_row.tolist() == [[exponent] * 5 + [0] * 3] * 32 * rows
        assert by_column.tolist() == [[exponent] * rows + [0] * (4 - rows)] * 160


@gpu
def test_the_wrappers_compile():
    def step(x, weight):
        pair, _, _, z = tk.quant.norm_forward_and_per_token_cast(x, weight, 1e-6, "e4m3", 32, x)
        return pair, tk.quant.cast(tk.quant.swiglu_forward(z, "fp32"), torch.bfloat16, True)

    assert_compiles(step, (bf16(9, 256), bf16(256)), (bf16(33, 256), bf16(256)))
