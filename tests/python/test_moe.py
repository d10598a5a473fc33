import pytest
import torch
from torch._subclasses import FakeTensorMode

import cukiln
from cukiln import moe
from cukiln import torch as reference
from cukiln.torch.reduce_fused import elementwise_fma
from support import assert_captures, assert_compiles, assert_same

DEEPSEEK_V3 = (8, 4, 8, False, 0, 2.5, 0, 1, 0, 1, "Sigmoid")


def routing(tokens, topk, experts, device="cuda"):
    return torch.randint(-1, experts, (tokens, topk), device=device)


def test_reference_fma_rounds_once():
    # The sum lies just above a float32 tie, and float64 rounds it onto the tie.
    a, b, c = torch.tensor([[2**-24 + 2**-47], [-1 + 2**-23], [1 + 2**-23]])
    assert elementwise_fma(a, b, c).item() == 1 + 2**-23
    assert (a.double() * b.double() + c.double()).float().item() == 1


def test_references_expand_and_reduce_to_the_weighted_input():
    torch.manual_seed(0)
    ids, x, weights = routing(50, 6, 9, "cpu"), torch.randn(50, 7), torch.rand(50, 6)
    experts, tokens, slots, positions, _, ends, _, listed = reference.get_fused_mapping(ids, 9, 0, 16)
    assert len(experts) == ends[-1] == sum(listed)
    assert torch.equal(experts[positions[ids >= 0]].long(), ids[ids >= 0])
    assert torch.equal(tokens, slots // 6)
    reduced = reference.reduce_fused(reference.expand_to_fused(x, positions, experts), weights, positions)
    torch.testing.assert_close(reduced, x * (weights * (ids >= 0)).sum(1, keepdim=True))


def test_reference_gate_keeps_the_best_group():
    ids, weights = reference.top2_sum_gate(
        torch.zeros(1, 4), torch.tensor([5.0, 0, 3, 4]), 2, 1, 2, False, 0, 3.0, 0, 1, 0, 1, "sigmoid"
    )
    assert (ids.tolist(), weights.tolist()) == ([[3, 2]], [[1.5, 1.5]])


def test_impossible_settings_are_refused():
    with FakeTensorMode():
        logits, bias = torch.empty(4, 256, device="cuda"), torch.empty(256, device="cuda")
        ids = torch.empty(4, 8, dtype=torch.int64, device="cuda")
        for scoring in ("identity", "tanh"):
            with pytest.raises(ValueError, match=scoring):
                moe.top2_sum_gate(logits, bias, *DEEPSEEK_V3[:-1], scoring)
        with pytest.raises(AssertionError, match="num_groups is 7"):
            moe.top2_sum_gate(logits, bias, 8, 4, 7, *DEEPSEEK_V3[3:])
        with pytest.raises(cukiln.ArgumentError, match="alignment is 0"):
            moe.get_fused_mapping(ids, 256, 0, 0)
        with pytest.raises(cukiln.ArgumentError, match="expected a capacity"):
            moe.get_fused_mapping(ids, 256, 0, 1, layout="masked")
        with pytest.raises(cukiln.ArgumentError, match="x_sf is missing"):
            moe.expand_to_fused_with_sf(logits, 128, ids.int(), ids.int().flatten())


def test_the_fused_path_names_its_results():
    with FakeTensorMode():
        x, logits = torch.empty(4, 512, device="cuda"), torch.empty(4, 256, device="cuda")
        routed = moe.route_and_expand(x, logits, logits[0], 8, 50, use_tma_aligned_col_major_sf=True)
    assert (routed.topk_weights.dtype, routed.expert_end.shape) == (torch.float32, (256,))
    assert (routed.out.shape, routed.out_sf.stride()) == ((50, 512), (1, 52))


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [0, 1, 4001])
class TestAgainstPyTorch:
    @pytest.fixture(autouse=True)
    def seeded(self):
        torch.manual_seed(0)

    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    def test_selection(self, tokens, dtype):
        scores = torch.randn(tokens, 1024, device="cuda").to(dtype)
        assert_same(moe.topk_gate(scores, 32), reference.stable_topk(scores, 32))
        groups = scores.unflatten(1, (16, 64))
        assert_same(
            moe.topk_sum_and_topk_group_idx(groups, 2, 4), reference.topk_sum_and_topk_group_idx(groups, 2, 4)
        )

    @pytest.mark.parametrize("scoring", ["sigmoid", "sqrtsoftplus", "softmax"])
    def test_router(self, tokens, scoring):
        logits, bias = 9 * torch.randn(tokens, 384, device="cuda").bfloat16(), torch.randn(384, device="cuda")
        given = (
            *(logits, bias, 8, 3, 6, True, 2, 1.5, 3, 4, 1, 2, scoring),
            *(torch.rand(2, tokens, device="cuda") < 0.7),
            torch.randint(0, 416, (386, 33), device="cuda").int(),
            torch.randint(1, 34, (386,), device="cuda").int(),
        )
        ours = torch.randint(0, 384, (tokens, 8), device="cuda")
        theirs = ours.clone()
        ids, weights = moe.top2_sum_gate(*given, ours)
        wanted_ids, wanted_weights = reference.top2_sum_gate(*given, theirs)
        assert_same((ids, ours), (wanted_ids, theirs))
        torch.testing.assert_close(weights, wanted_weights, rtol=1e-5, atol=1e-8)

    @pytest.mark.parametrize(
        ("name", "arguments"),
        [
            ("group_count", (72,)),
            ("aux_fi", (72, 5)),
            ("mask_indices_by_tp", (72, 8, 1, 2)),
            ("get_fused_mapping", (72, 0, 64)),
            ("get_fused_mapping", (72, 50000, 64)),
            ("inplace_unique_group_indices", (72,)),
        ],
    )
    def test_ids_in_a_column_slice(self, tokens, name, arguments):
        ours = routing(tokens, 10, 72)[:, :9]
        theirs = ours.clone()
        assert_same(
            (getattr(moe, name)(ours, *arguments), ours),
            (getattr(reference, name)(theirs, *arguments), theirs),
        )

    def test_rows(self, tokens):
        experts, _, _, positions, *_ = moe.get_fused_mapping(routing(tokens, 6, 9), 9, 0, 16)
        x, weights = torch.randn(tokens, 576, device="cuda").bfloat16(), torch.rand(tokens, 6, device="cuda")
        assert_same(moe.normalize_weight(weights), reference.normalize_weight(weights))
        rows = moe.expand_to_fused(x, positions, experts)
        assert_same(rows, reference.expand_to_fused(x, positions, experts))
        expanding = (cukiln.quant.per_token_cast(x, "e4m3", 32), 32, positions, experts, True)
        assert_same(moe.expand_to_fused_with_sf(*expanding), reference.expand_to_fused_with_sf(*expanding))
        scaled = (rows, torch.randn(len(rows), device="cuda"))
        for reducing in (
            (rows, weights, positions),
            (scaled, None, positions, "e4m3", torch.full((1,), 99.0).cuda()),
        ):
            assert_same(moe.reduce_fused(*reducing), reference.reduce_fused(*reducing))


def layer_inputs(tokens):
    x = torch.randn(tokens, 640, device="cuda").bfloat16()
    return x, torch.randn(tokens, 256, device="cuda"), torch.randn(256, device="cuda") / 50


def separate(x, logits, bias):
    ids, weights = moe.top2_sum_gate(logits, bias, *DEEPSEEK_V3)
    maps = moe.get_fused_mapping(ids, 256, 8 * x.shape[0] + 4096, 16)[:7]
    rows = moe.expand_to_fused_with_sf(cukiln.quant.per_token_cast(x, "e4m3", 128), 128, maps[3], maps[0])
    return ids, weights, *maps, *rows


def fused(x, logits, bias):
    options = {"num_topk_groups": 4, "num_groups": 8, "routed_scaling_factor": 2.5, "alignment": 16}
    return tuple(moe.route_and_expand(x, logits, bias, 8, 8 * x.shape[0] + 4096, **options))


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [0, 5, 200, 3000])
def test_the_fused_path_equals_the_separate_operations(tokens):
    inputs = layer_inputs(tokens)
    assert_same(fused(*inputs), separate(*inputs))


@pytest.mark.gpu
@pytest.mark.parametrize("path", [separate, fused])
def test_a_path_with_a_capacity_is_captured_and_compiled(path):
    assert_captures(path, layer_inputs(300), layer_inputs(300))
    assert_compiles(path, layer_inputs(5), layer_inputs(700))


@pytest.mark.gpu
@pytest.mark.parametrize("reader", ["group_ends", "row_groups", "masked_m"])
def test_the_gemms_read_the_fused_buffer_as_it_is(reader):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the FP8 GEMMs need Hopper")
    torch.manual_seed(0)
    x, logits, bias = layer_inputs(40)
    weights = torch.randn(8, 128, 640, device="cuda").to(torch.float8_e4m3fn)
    scales = torch.ones(8, 1, 5, device="cuda")
    routed = moe.route_and_expand(
        *(x, logits[:, :8], bias[:8], 2, 1024),
        layout="masked" if reader == "masked_m" else "contiguous",
        alignment=128 if reader == "row_groups" else 1,
        use_tma_aligned_col_major_sf=True,
        zero_padding=False,
        out=torch.full((1024, 640), torch.nan, device="cuda").to(torch.float8_e4m3fn),
    )
    if reader == "masked_m":
        a, a_scale = routed.out.view(8, 128, 640), routed.out_sf.view(8, 128, 5)
        rows = cukiln.gemm.fp8_masked(a, weights, a_scale, scales, routed.num_tokens_per_expert).flatten(0, 1)
    else:
        groups = routed.expert_end if reader == "group_ends" else routed.pos_to_expert
        rows = cukiln.gemm.fp8_grouped(routed.out, weights, routed.out_sf, scales, **{reader: groups})
    result = moe.reduce_fused(rows, routed.topk_weights, routed.token_topk_to_pos).float()
    wanted = torch.einsum("th,tknh,tk->tn", x.float(), weights.float()[routed.topk_idx], routed.topk_weights)
    assert (result - wanted).norm() / wanted.norm() < 0.04


@pytest.mark.gpu
def test_the_status_word_names_what_was_dropped():
    status = torch.zeros(1, dtype=torch.int32, device="cuda")
    positions = moe.get_fused_mapping(torch.tensor([[0, 5, 0, 0]]).cuda(), 2, 2, 1, status=status)[3]
    assert positions.tolist() == [[0, -1, 1, -1]]
    assert moe.Status(status.item()) == moe.Status.BAD_INDEX | moe.Status.OVER_CAPACITY
