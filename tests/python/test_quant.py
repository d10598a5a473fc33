import pytest
import torch
from torch._subclasses import FakeTensorMode

import cukiln
from cukiln import quant
from cukiln import torch as reference
from support import assert_captures, assert_compiles, assert_same

gpu = pytest.mark.gpu
NATIVE_DTYPES = {"out_dtype": torch.float4_e2m1fn_x2, "sf_dtype": torch.float8_e8m0fnu}
LAYOUTS = {
    "row": {},
    "col": {"use_tma_aligned_col_major_sf": True},
    "packed": {"use_tma_aligned_col_major_sf": True, "round_sf": True, "use_packed_ue8m0": True},
}
layouts = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def normal(*shape, dtype=torch.bfloat16, device="cuda"):
    return torch.randn(shape, device=device).to(dtype)


def routing(rows, tokens, topk, device="cuda"):
    """Mutually inverse maps, with padding rows and unused slots."""
    used = min(rows, tokens * topk) * 7 // 8
    positions, slots = torch.randperm(rows)[:used], torch.randperm(tokens * topk)[:used]
    pos_to_slot = torch.full((rows,), -1).index_put_((positions,), slots)
    slot_to_pos = torch.full((tokens * topk,), -1).index_put_((slots,), positions)
    weights = torch.rand(tokens, topk, device=device)
    return weights, pos_to_slot.int().to(device), slot_to_pos.int().view(tokens, topk).to(device)


def test_unpack_decodes_every_code_low_nibble_first():
    values = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
    values = torch.tensor(values + [-float(value) for value in values])
    packed = (torch.arange(8) * 0x22 + 0x10).to(torch.uint8)
    assert_same(quant.unpack_from_e2m1fn_x2(packed), values)
    assert_same(
        quant.unpack_from_e2m1fn_x2(packed.view(torch.int8)[::2], torch.bfloat16),
        values.view(4, 4)[:, :2].flatten().bfloat16(),
    )
    with pytest.raises(ValueError, match="rank 0"):
        quant.unpack_from_e2m1fn_x2(packed[0])


def test_reference_packs_e5m6():
    x = torch.tensor([[1, -2, 65024, 2**-14, 2**-20, 1.75 * 2**-20, -0.0, 1 + 3 * 2**-7]])
    data, scale = reference.cast_to_e5m6(x, 8)
    assert data.numpy().view("<u4").tolist() == [[0x3C0C007B, 0xF0400010, 0x018003C2]]
    assert reference.cast_back_from_e5m6((data, scale), "fp32", (1, 8))[0, :5].tolist() == x[0, :5].tolist()


@layouts
@pytest.mark.parametrize(("fmt", "bound"), [("e4m3", 1e-3), ("e2m1", 2e-2)])
def test_reference_round_trip(fmt, bound, layout):
    x = normal(45, 200, device="cpu")
    pair = reference.cast(x, fmt, (2, 32), **layout)
    assert pair[1].stride() == ((1, 24) if layout else (7, 1))
    assert 0 < cukiln.testing.calc_diff(reference.cast_back(pair, "fp32", (2, 32)), x) < bound


def test_reference_lossless_cast_keeps_every_value():
    pair = reference.cast(normal(40, 96, device="cpu"), "e2m1", (1, 32), round_sf=True)
    coarse = reference.cast_lossless(pair, (1, 32), (32, 64), True, True)
    assert_same(reference.cast_back(coarse, "fp32", (32, 64)), reference.cast_back(pair, "fp32", (1, 32)))


def test_reference_swiglu_backward_agrees_with_autograd():
    pair = reference.cast(normal(24, 128, device="cpu"), "e4m3", (1, 32))
    weights, pos_to_slot, slot_to_pos = routing(24, 10, 2, "cpu")
    incoming = normal(24, 64, device="cpu")
    x = reference.cast_back(pair, "fp32", (1, 32)).requires_grad_()
    out = reference.swiglu_forward(x, pos_to_slot, weights.requires_grad_(), 0.7)
    expected = (out, *torch.autograd.grad(out, (x, weights), incoming.float()))
    found = reference.swiglu_backward(pair, incoming, weights.detach(), pos_to_slot, slot_to_pos, 32, 0.7)
    torch.testing.assert_close(found, expected)


def test_shapes_and_refusals_need_no_gpu():
    with FakeTensorMode():
        x = torch.empty(33, 576, dtype=torch.bfloat16, device="cuda")
        data, scales = quant.per_token_cast(x, "e2m1", 32, **LAYOUTS["packed"])
        assert (data.shape, data.dtype) == ((33, 288), torch.int8)
        assert (scales.shape, scales.stride(), scales.dtype) == ((33, 5), (1, 36), torch.int32)
        assert quant.per_token_cast_back((data, scales), "fp32", 32).shape == x.shape
        assert quant.per_channel_cast_and_transpose(x, "e4m3", 32)[0].shape == (576, 33)
        with pytest.raises(AssertionError, match="fmt is e2m1; expected one of e4m3"):
            quant.per_channel_cast(x, "e2m1", 128)
        with pytest.raises(AssertionError, match="x_special_fmt is 'e5m6'"):
            quant.cast_back((data, scales), "bf16", (1, 32), "e5m6")
        with pytest.raises(AssertionError, match="expected 'bf16', 'fp16' or 'fp32'"):
            quant.cast_back((data, scales), "e4m3", (1, 32))
        with pytest.raises(AssertionError, match="expected a pair"):
            quant.cast_back((data,), "bf16", (1, 32))


@gpu
@layouts
@pytest.mark.parametrize(
    ("fmt", "dtype", "group"),
    [("e4m3", torch.bfloat16, 128), ("e2m1", torch.float16, 32), ("e4m3", torch.float32, 7168)],
)
def test_per_token_cast(fmt, dtype, group, layout):
    x = normal(4001, 2 * 7168, dtype=dtype)[:, 7168:]
    pair = quant.per_token_cast(x, fmt, group, **layout)
    assert_same(pair, reference.cast(x, fmt, (1, group), **layout))
    assert_same(quant.per_token_cast_with_sf_only(x, fmt, group, **layout), pair[1])
    assert_same(quant.per_token_cast_back(pair, "fp16", group), reference.cast_back(pair, "fp16", (1, group)))
    assert_same(
        quant.per_token_cast(pair, "e4m3", 64, (1, group), **layout),
        reference.cast(pair, "e4m3", (1, 64), x_block_size=(1, group), **layout),
    )


@gpu
@layouts
def test_e5m6(layout):
    x = normal(4001, 2568) * torch.logspace(-14, 0, 2568, device="cuda")
    pair = quant.per_token_cast_to_e5m6(x, 2568, **layout)
    assert_same(pair, reference.cast_to_e5m6(x, 2568, **layout))
    assert_same(quant.cast_back_e5m6(pair, "bf16", (1, 2568)), reference.cast_back(pair, "bf16", (1, 2568)))


@gpu
@layouts
@pytest.mark.parametrize(("fmt", "block"), [("e4m3", (128, 128)), ("e2m1", (32, 32))])
def test_per_block_cast(fmt, block, layout):
    x = normal(4001, 2600)
    pair = quant.per_block_cast(x, fmt, block, **layout)
    assert_same(pair, reference.cast(x, fmt, block, **layout))
    assert_same(quant.per_block_cast_with_sf_only(x, fmt, block, **layout), pair[1])


@gpu
def test_precomputed_scales_saturate():
    x = normal(1001, 640)
    scales = torch.rand(1001, 5, device="cuda") / 100
    assert_same(
        quant.per_token_cast_with_precomputed_sf(x, "e4m3", 128, scales),
        reference.cast(x, "e4m3", (1, 128), scales),
    )
    assert_same(
        quant.per_block_cast_with_precomputed_sf(x, "e2m1", (32, 128), scales[:32] * 50),
        reference.cast(x, "e2m1", (32, 128), scales[:32] * 50),
    )
    assert_same(
        quant.per_tensor_cast_with_precomputed_sf(x, "e4m3", scales[0, :1]),
        reference.cast(x, "e4m3", x.shape, scales[:1, :1]),
    )


@gpu
def test_per_tensor_cast():
    x = normal(4001, 7168)
    data, scale = reference.cast(x, "e4m3", x.shape)
    assert_same(quant.per_tensor_cast(x, "e4m3"), (data, scale[0]))


@gpu
@pytest.mark.parametrize("block", [(1, 128), (32, 32), (128, 128)])
def test_lossless_cast(block):
    pair = quant.per_token_cast(normal(4001, 2592), "e2m1", 32, **LAYOUTS["packed"])
    assert_same(
        quant.per_block_cast_lossless(pair, "e4m3", (1, 32), block),
        reference.cast_lossless(pair, (1, 32), block),
    )


@gpu
@pytest.mark.parametrize(("rows", "group"), [(4096, 128), (4001, 32)])
def test_per_channel_casts(rows, group):
    x = normal(rows, 2560)
    data, scales = reference.cast(x, "e4m3", (group, 1))
    assert_same(quant.per_channel_cast(x, "e4m3", group), (data, scales))
    assert_same(quant.per_channel_cast_and_transpose(x, "e4m3", group), (data.T, scales))
    indices = torch.randint(-50, rows + 50, (5008,), device="cuda", dtype=torch.int32)
    for source, width in ((x, None), (quant.per_token_cast(x, "e4m3", 128), 128)):
        assert_same(
            quant.per_channel_cast_fused(source, "e4m3", group, False, width, indices),
            reference.per_channel_cast_fused(source, group, width, False, indices),
        )
        torch.cuda.synchronize()
        (fault,) = cukiln.default_runtime().take_faults()
        assert "out of range" in fault


@gpu
@pytest.mark.parametrize("limit", [None, 0.3])
def test_swiglu_forward_is_bit_exact(limit):
    x = normal(4096, 2 * 1280) * torch.logspace(-3, 2, 4096, device="cuda").bfloat16()[:, None]
    weights, pos_to_slot, _ = routing(4096, 1000, 4)
    counts = [None if limit is None else torch.arange(3, device="cuda") for _ in range(2)]
    for group in (128, 1280):
        values = reference.swiglu_forward(x, pos_to_slot, weights, limit, counts[0])
        found = quant.swiglu_forward_and_per_token_cast(
            x, "e4m3", group, pos_to_slot, weights, swiglu_clamp_value=limit, clamped_count=counts[1]
        )
        assert_same((found, counts[1]), (reference.cast(values, "e4m3", (1, group)), counts[0]))
    data, scales = reference.cast(
        reference.swiglu_forward(x, swiglu_clamp_value=limit).bfloat16(), "e4m3", (128, 1)
    )
    found = quant.swiglu_forward_and_per_channel_cast_and_transpose(x, "e4m3", 128, swiglu_clamp_value=limit)
    assert_same(found, (data.T, scales))


@gpu
@pytest.mark.parametrize(("group", "limit"), [(128, None), (32, 0.3)])
def test_swiglu_backward_is_bit_exact(group, limit):
    weights, pos_to_slot, slot_to_pos = routing(2048, 600, 4)
    data, scales = quant.per_token_cast(
        normal(2048, 2 * 2560) * 3 * (pos_to_slot >= 0)[:, None], "e4m3", group
    )
    arguments = (
        (data.view(2, 1024, -1), scales),
        normal(2, 1024, 2560),
        weights,
        pos_to_slot,
        slot_to_pos,
        group,
    )
    out, x_grad, weight_grad = reference.swiglu_backward(*arguments, limit)
    found = quant.swiglu_backward_and_per_token_cast(*arguments, False, limit)
    assert_same(found[:3], (out.bfloat16(), reference.cast(x_grad, "e4m3", (1, group)), x_grad.bfloat16()))
    torch.testing.assert_close(found[3], weight_grad, rtol=1e-4, atol=1e-3)


@gpu
def test_rows_past_element_2_to_31_with_indices():
    """The generic test of large offsets leaves out operations that take indices."""
    rows, width = 2**18 + 128, 8192
    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("needs 20 GiB")
    pair = quant.per_token_cast(normal(128, width), "e4m3", 128)
    large = tuple(part.repeat(rows // 128, 1) for part in pair)
    indices = torch.arange(rows, device="cuda", dtype=torch.int32)
    data, scales = quant.per_channel_cast_fused(large, "e4m3", 128, False, 128, indices)
    assert_same((data[-128:], scales[-1:]), quant.per_channel_cast_fused(pair, "e4m3", 128, False, 128))

    def backward(x):
        count = len(x[0])
        incoming = torch.ones(count, width // 2, dtype=torch.bfloat16, device="cuda")
        weights = torch.ones(count, 1, device="cuda")
        results = quant.swiglu_backward_and_per_token_cast(
            x, incoming, weights, indices[:count], indices[:count, None], 128
        )
        return [part[-128:] for part in (results[0], *results[1], results[2])]

    assert_same(backward(large), backward(pair))


def chain(x):
    pair = quant.swiglu_forward_and_per_token_cast(x, "e4m3", 128, swiglu_clamp_value=10.0)
    values = quant.per_token_cast_back(pair, "bf16", 128)
    return (
        values,
        quant.per_channel_cast_and_transpose(values, "e4m3", 32),
        quant.per_tensor_cast(values, "e4m3"),
    )


@gpu
def test_compiles():
    assert_compiles(chain, (normal(200, 512),), (normal(333, 512),))


@gpu
def test_captures():
    assert_captures(chain, (normal(200, 512),), (normal(200, 512),))


def test_fp4_and_ue8m0_results_are_traced_with_their_own_dtypes():
    with FakeTensorMode():
        x = torch.empty(5, 256, dtype=torch.bfloat16, device="cuda")
        data, scales = quant.per_token_cast(x, "e2m1", 32, round_sf=True, **NATIVE_DTYPES)
        assert (data.dtype, data.shape) == (torch.float4_e2m1fn_x2, (5, 128))
        assert (scales.dtype, scales.shape) == (torch.float8_e8m0fnu, (5, 8))
        assert quant.per_token_cast_back((data, scales), "bf16", 32).shape == x.shape
        with pytest.raises(cukiln.ArgumentError, match="round_sf"):
            quant.per_token_cast(x, "e2m1", 32, **NATIVE_DTYPES)


@pytest.mark.gpu
def test_fp4_and_ue8m0_dtypes_hold_what_the_integer_forms_hold():
    x = normal(33, 512)
    plain = quant.per_token_cast(x, "e2m1", 32, round_sf=True)
    data, scales = quant.per_token_cast(x, "e2m1", 32, round_sf=True, **NATIVE_DTYPES)
    assert torch.equal(data.view(torch.int8), plain[0])
    assert torch.equal(scales.float(), plain[1])
    assert_same(
        quant.per_token_cast_back((data, scales), "bf16", 32), quant.per_token_cast_back(plain, "bf16", 32)
    )
