"""Multi-head latent attention: a decode step, and flash_mla's interface to it."""

import math
import os

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import cukiln
from cukiln.attention import mla_absorb_k, mla_absorb_v, mla_append, mla_decode
from cukiln.torch import attention as reference
from support import assert_captures, assert_compiles, assert_each_row_near, assert_same, run_python

SCALE = 192**-0.5
E4M3 = torch.float8_e4m3fn
#: FlashMLA's limit of 5e-6 on the cosine's distance from 1.
RMS = 3.16e-3


def normal(*shape, device="cuda"):
    return torch.randn(shape, dtype=torch.bfloat16, device=device)


def problem(lengths, heads=32, queries=1, page_size=64, width=None, device="cuda"):
    """q, a cache with NaN wherever no request reaches, a table of shuffled pages, and the lengths."""
    width = width or -(-max(lengths) // page_size) + 1
    table = torch.randperm(len(lengths) * width, dtype=torch.int32).view(-1, width)
    cache = normal(table.numel(), page_size, 576, device=device)
    unused = torch.empty(table.numel(), page_size, dtype=torch.bool)
    unused[table] = torch.arange(width * page_size).view(width, -1) >= torch.tensor(lengths)[:, None, None]
    cache[unused] = math.nan
    q = normal(len(lengths), queries, heads, 576, device=device)
    return q, cache, table.to(device), torch.tensor(lengths, dtype=torch.int32, device=device)


def decode(*arguments, **options):
    return mla_decode(*arguments, SCALE, return_lse=True, **options)


def assert_accurate(arguments, piece_tokens=None, **options):
    out, lse = decode(*arguments, piece_tokens=piece_tokens, **options)
    exact, exact_lse = reference.mla_decode(*arguments, SCALE, **options)
    errors = (out - exact).norm(dim=-1) / exact.norm(dim=-1).clamp(min=1e-30)
    print(f"worst row {errors.max():.5f}")
    assert ((out - exact).norm() / exact.norm()) <= RMS
    # Of a row, the limit is on what is left beyond the rounding of bf16.
    rounding = (exact.to(out.dtype) - exact).norm(dim=-1) / exact.norm(dim=-1).clamp(min=1e-30)
    assert (errors <= RMS + rounding).all()
    torch.testing.assert_close(lse.double(), exact_lse, rtol=1e-5, atol=1e-4)


def test_the_reference_is_pytorchs_attention():
    q, cache, table, lengths = problem([70], heads=3, queries=2, page_size=16, device="cpu")
    rows = cache[table[0]].flatten(0, 1)[None, :70].double()
    expected = torch.nn.functional.scaled_dot_product_attention(
        q[0].double().transpose(0, 1), rows, rows[..., :512], torch.ones(2, 70).tril(68).bool(), scale=SCALE
    )
    out, _ = reference.mla_decode(q, cache, table, lengths, SCALE)
    torch.testing.assert_close(out[0], expected.transpose(0, 1))


def test_results_have_flashmlas_shapes():
    with FakeTensorMode():
        table, lengths = (torch.empty(shape, dtype=torch.int32, device="cuda") for shape in ((5, 9), (5,)))
        out, lse = decode(normal(5, 2, 24, 576), normal(7, 64, 576), table, lengths)
        assert (out.shape, lse.shape, lse.dtype) == ((5, 2, 24, 512), (5, 24, 2), torch.float32)
        with pytest.raises(cukiln.ArgumentError, match="sm_scale"):
            mla_decode(normal(5, 2, 24, 576), normal(7, 64, 576), table, lengths, math.nan)


@pytest.mark.gpu
@pytest.mark.parametrize("cache_dtype", [torch.bfloat16, E4M3], ids=str)
@pytest.mark.parametrize(
    ("heads", "queries", "page_size"),
    [(1, 1, 16), (16, 2, 32), (32, 1, 64), (96, 1, 128), (128, 1, 64), (63, 3, 16), (128, 4, 64)],
)
def test_every_row_is_accurate(heads, queries, page_size, cache_dtype):
    q, cache, *table = problem([0, 1, 2, 63, 64, 65, 129, 1000, 20001], heads, queries, page_size)
    kv_scale = 2**-5 if cache_dtype == E4M3 else 1
    arguments = (q, (cache / kv_scale).to(cache_dtype), *table)
    assert_accurate(arguments, kv_scale=kv_scale)
    assert_accurate(arguments, piece_tokens=192, kv_scale=kv_scale, causal=False)


@pytest.mark.gpu
def test_a_block_takes_many_requests_of_an_e4m3_cache():
    q, cache, *table = problem([37 * request % 200 for request in range(500)])
    assert_accurate((q, (cache * 32).to(E4M3), *table), kv_scale=2**-5)


@pytest.mark.gpu
@pytest.mark.parametrize("cache_dtype", [torch.bfloat16, E4M3], ids=str)
@pytest.mark.parametrize("scores", ["very negative", "one far above", "rising", "falling"])
def test_extreme_scores_keep_the_running_maximum(scores, cache_dtype):
    q, cache, table, lengths = problem([4096, 4096], width=64)
    # One channel carries the trend, in values that e4m3 holds.
    trend = {
        "very negative": torch.full((4096,), -448.0),
        "one far above": torch.zeros(4096).index_fill(0, torch.tensor([3000]), 448),
        "rising": torch.linspace(-448, 448, 4096),
        "falling": torch.linspace(448, -448, 4096),
    }[scores]
    cache[table, :, 575] = trend.to(E4M3).to(cache).view(64, 64)
    q[..., 575] = 2816 if scores == "very negative" else 2
    arguments = (q, cache.to(cache_dtype), table, lengths)
    exact, exact_lse = reference.mla_decode(*arguments, SCALE)
    for piece_tokens in (None, 0):
        out, lse = decode(*arguments, piece_tokens=piece_tokens)
        # Near -9e4, f32 holds a score only to 2^-7.
        assert_each_row_near(out, exact, 2**-7 if scores == "very negative" else RMS / 2)
        torch.testing.assert_close(lse.double(), exact_lse, rtol=1e-5, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("heads", [32, 128])
def test_alternating_launches_repeat_bit_for_bit(heads):
    problems = [problem(lengths, heads) for lengths in ([3000, 17, 900] * 9, [40000, 0, 1])]
    first = [decode(*arguments) for arguments in problems]
    differs = torch.zeros((), dtype=torch.bool, device="cuda")
    for launch in range(1000):
        differs |= (decode(*problems[launch % 2])[0] != first[launch % 2][0]).any()
    assert not differs


@pytest.mark.gpu
def test_a_request_has_the_same_bits_alone_with_fixed_pieces():
    q, cache, table, lengths = problem([9000] + [700] * 200, width=141)
    out, lse = decode(q, cache, table, lengths, piece_tokens=1024)
    assert_same(decode(q[:1], cache, table[:1], lengths[:1], piece_tokens=1024), (out[:1], lse[:1]))


@pytest.mark.gpu
def test_one_graph_serves_changing_lengths():
    assert_captures(decode, problem([5, 5, 5], width=100), problem([6000, 0, 77], width=100))


@pytest.mark.gpu
def test_one_compiled_function_serves_changing_batches():
    assert_compiles(decode, problem([50, 900, 3]), problem([200, 1, 70, 33, 500]))


@pytest.mark.gpu
@pytest.mark.parametrize("cache_dtype", [torch.bfloat16, E4M3], ids=str)
def test_a_whole_step_is_attention_over_expanded_keys_and_values(cache_dtype):
    batch, heads, length, kv_scale = 3, 32, 200, 2**-5 if cache_dtype == E4M3 else 1
    w_k, w_v = (normal(heads * 256, 512) * 512**-0.5).view(heads, 256, 512).split(128, dim=1)
    q = normal(batch, heads, 192)
    rows = (normal(batch * length, 576) / kv_scale).to(cache_dtype).bfloat16() * kv_scale
    table = torch.randperm(batch * 4, dtype=torch.int32, device="cuda").view(batch, 4)
    tokens = torch.arange(length, device="cuda")
    slots = (table[:, tokens // 64] * 64 + tokens % 64).flatten()
    cache = torch.full((batch * 4, 64, 576), math.nan, device="cuda").to(cache_dtype)

    mla_append(*rows.split(512, dim=1), cache, slots, kv_scale=kv_scale)
    absorbed = mla_absorb_k(*q.split(128, dim=2), w_k)
    lengths = torch.full_like(table[:, 0], length).contiguous()
    out = mla_absorb_v(
        mla_decode(absorbed[:, None], cache, table, lengths, SCALE, kv_scale=kv_scale)[:, 0], w_v
    )

    latents, key_parts = rows.double().view(batch, 1, length, 576).split(512, dim=3)
    keys = torch.cat([latents @ w_k.double().mT, key_parts.expand(-1, heads, -1, -1)], dim=3)
    exact = (q.double()[:, :, None] @ keys.mT * SCALE).softmax(-1) @ (latents @ w_v.double().mT)
    assert_each_row_near(out, exact[:, :, 0], RMS)


@pytest.fixture
def flash_mla_path(tmp_path):
    """A stand-in for FlashMLA, whose functions say that they were reached."""
    (tmp_path / "flash_mla").mkdir()
    (tmp_path / "flash_mla/__init__.py").write_text("from flash_mla.flash_mla_interface import *")
    (tmp_path / "flash_mla/flash_mla_interface.py").write_text(
        "flash_mla_with_kvcache = get_mla_metadata = flash_mla_sparse_fwd = lambda *a, **k: ('theirs', a, k)"
    )
    return os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH"))))


def test_flash_mla_is_served_only_on_request(flash_mla_path):
    code = "import flash_mla; print(flash_mla.flash_mla_with_kvcache.__module__.split('.')[0])"
    for options, whose in (((), "flash_mla"), (("--flash-mla",), "cukiln")):
        assert (
            run_python(code, launcher=("-m", "cukiln.compat", *options), PYTHONPATH=flash_mla_path) == whose
        )


def test_flash_mla_keeps_its_other_calls(flash_mla_path):
    code = """
        import cukiln.compat
        cukiln.compat.install(flash_mla=True)
        from flash_mla.flash_mla_interface import flash_mla_with_kvcache as decode
        import flash_mla
        assert decode is flash_mla.flash_mla_with_kvcache
        assert flash_mla.flash_mla_sparse_fwd()[0] == flash_mla.get_mla_metadata()[0] == "theirs"
        sparse = decode(1, 2, 3, 4, 512, 6, indices=7)
        assert sparse == ("theirs", (1, 2, 3, 4, 512, 6, None, None, False), {"indices": 7})
    """
    run_python(code, PYTHONPATH=flash_mla_path)


def test_without_flash_mla_its_other_calls_say_what_is_missing(flash_mla_path, tmp_path):
    (tmp_path / "flash_mla/flash_mla_interface.py").write_text("import flash_mla.cuda")
    code = """
        import cukiln, flash_mla
        plan = flash_mla.get_mla_metadata()
        try:
            flash_mla.flash_mla_with_kvcache(1, 2, 3, 4, 512, *plan, is_fp8_kvcache=True)
        except cukiln.Error as error:
            print(error)
    """
    printed = run_python(code, launcher=("-m", "cukiln.compat", "--flash-mla"), PYTHONPATH=flash_mla_path)
    assert "needs FlashMLA itself, which cannot be imported (No module named 'flash_mla.cuda')" in printed


@pytest.mark.gpu
def test_flash_mlas_dense_decode_takes_several_cache_heads(tmp_path):
    q, cache, table, lengths = problem([300, 0, 1], heads=6, queries=2)
    caches = torch.stack([cache, -cache], dim=2)
    torch.save((q, caches, table, lengths), tmp_path / "inputs")
    code = """
        import torch, flash_mla
        plan = flash_mla.get_mla_metadata()
        results = flash_mla.flash_mla_with_kvcache(*torch.load("inputs"), 512, *plan, causal=True)
        torch.save(results, "results")
    """
    run_python(code, launcher=("-m", "cukiln.compat", "--flash-mla"), cwd=tmp_path)
    out, lse = torch.load(tmp_path / "results")
    for head, own in enumerate((slice(0, 3), slice(3, 6))):
        exact, exact_lse = reference.mla_decode(q[:, :, own], caches[:, :, head], table, lengths, 576**-0.5)
        assert_each_row_near(out[:, :, own], exact, RMS / 2)
        torch.testing.assert_close(lse[:, own], exact_lse.float().nan_to_num(neginf=math.inf))
