import json
import math
import subprocess
import sys

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import cukiln
from cukiln.attention import paged_decode
from cukiln.torch import attention as reference
from support import assert_captures, assert_compiles, assert_same


def problem(lengths, heads=(8, 2), head_size=128, page_size=16, drafts=1, pages=None, device="cuda"):
    """q, a stacked cache, and a page table over shuffled pages."""
    torch.manual_seed(sum(lengths))
    counts = torch.tensor([-(-length // page_size) for length in lengths])
    pages = pages or int(counts.sum()) + 1
    table = (
        torch.nn.functional.pad(counts.cumsum(0), (1, 0)),
        torch.randperm(pages),
        (torch.tensor(lengths) - 1) % page_size + 1,
    )
    return (
        torch.randn(len(lengths) * drafts, heads[0], head_size, dtype=torch.bfloat16, device=device),
        torch.randn(pages, 2, page_size, heads[1], head_size, dtype=torch.bfloat16, device=device),
        *(tensor.to(device, torch.int32) for tensor in table),
    )


def assert_accurate(arguments, piece_tokens=None, **options):
    out, lse = paged_decode(*arguments, return_lse=True, piece_tokens=piece_tokens, **options)
    exact, exact_lse = reference.paged_decode(*arguments, return_lse=True, out_dtype=torch.float64, **options)
    error = float((out - exact).norm() / exact.norm())
    print(f"relative RMS error {error:.5f}")
    assert error <= 0.005
    torch.testing.assert_close(lse, exact_lse, rtol=1e-5, atol=1e-4)


def test_the_reference_agrees_with_pytorch_attention():
    q, cache, *table = arguments = problem([48], drafts=3, device="cpu")
    keys, values = cache[table[1][:3]].double().permute(1, 3, 0, 2, 4).flatten(2, 3)
    mask = torch.ones(48, 48, dtype=torch.bool).tril().triu(-20)[-3:]
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.double().transpose(0, 1), keys, values, mask, enable_gqa=True
    )
    found = reference.paged_decode(*arguments, q_len_per_req=3, window_left=20, out_dtype=torch.float64)
    torch.testing.assert_close(found, expected.transpose(0, 1))


def test_the_reference_gives_an_empty_request_zeros():
    out, lse = reference.paged_decode(*problem([0, 5], device="cpu"), return_lse=True)
    assert not out[0].any() and out[1].any()
    assert (lse[0] == -math.inf).all()


def test_shapes_and_errors_need_no_gpu():
    with FakeTensorMode():
        q = torch.empty(6, 8, 64, dtype=torch.float16, device="cuda")
        cache = (torch.empty(9, 2, 16, 64, dtype=torch.float8_e4m3fn, device="cuda"),) * 2
        table = {
            "block_tables": torch.empty(3, 4, dtype=torch.int32, device="cuda"),
            "seq_lens": torch.empty(3, dtype=torch.int32, device="cuda"),
        }
        out, lse = paged_decode(q, cache, **table, kv_layout="HND", q_len_per_req=2, return_lse=True)
        assert (out.shape, out.dtype, lse.shape, lse.dtype) == (q.shape, q.dtype, (6, 8), torch.float32)
        with pytest.raises(cukiln.ArgumentError, match="pair of 4-D tensors"):
            paged_decode(q, cache[0], **table)
        with pytest.raises(cukiln.ArgumentError, match=r"q has dtype torch\.complex64"):
            paged_decode(
                q.new_empty(q.shape, dtype=torch.complex64), cache, **table, kv_layout="HND", q_len_per_req=2
            )
        with pytest.raises(cukiln.ArgumentError, match="either indptr"):
            paged_decode(q, cache)
        with pytest.raises(cukiln.ArgumentError, match="logits_soft_cap is -1"):
            paged_decode(q, cache, **table, kv_layout="HND", q_len_per_req=2, logits_soft_cap=-1.0)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("lengths", "query_heads"),
    [
        ([2048] * 32, 32),
        ([4096] * 64, 32),
        ([8192] * 128, 64),
        ([131072], 32),
        ([0, 1, 9000, 17, 0, 300], 64),
    ],
    ids=["32x2048", "64x4096", "128x8192", "1x131072", "ragged"],
)
def test_model_shapes_are_accurate(lengths, query_heads):
    assert_accurate(problem(lengths, (query_heads, 8)))


@pytest.mark.gpu
@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("piece_tokens", [None, 50])
def test_all_options_together(causal, piece_tokens):
    q, cache, *table = problem([2, 0, 700, 131], page_size=7, drafts=4)
    scale = float(cache.abs().max()) / 256
    assert_accurate(
        (q, (cache / scale).to(torch.float8_e4m3fn).transpose(2, 3), *table),
        piece_tokens,
        kv_layout="HND",
        q_len_per_req=4,
        causal=causal,
        k_scale=scale,
        v_scale=scale,
        window_left=128,
        logits_soft_cap=2.0,
        sinks=torch.randn(8, device="cuda") + 3,
    )


@pytest.mark.gpu
def test_block_tables_give_the_same_bits():
    q, cache, indptr, indices, last_page_len = problem([160, 150, 145])
    out = torch.empty_like(q)
    lengths = torch.tensor([160, 150, 145], dtype=torch.int32, device="cuda")
    assert (
        paged_decode(q, cache.unbind(1), block_tables=indices[:30].view(3, 10), seq_lens=lengths, out=out)
        is out
    )
    assert_same(out, paged_decode(q, cache, indptr, indices, last_page_len))


@pytest.mark.gpu
def test_one_graph_serves_changing_lengths():
    assert_captures(paged_decode, problem([5, 5, 5], pages=400), problem([6000, 0, 77], pages=400))


@pytest.mark.gpu
def test_one_compiled_function_serves_changing_batches():
    assert_compiles(paged_decode, problem([50, 900, 3]), problem([200, 1, 70, 33, 500]))


def bench(flags):
    command = [sys.executable, "-m", "cukiln", "bench", "-R", "BatchDecodeWithPagedKVCacheWrapper"]
    command += ["--batch_size", "3", "--s_kv", "300", "--head_dim_qk", "128", *flags.split()]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_bench_takes_flashinfers_name_and_flags():
    flags = "--s_qo 2 --spec_dec_mask full --q_dtype float16 --kv_dtype fp8_e4m3 --random_actual_seq_len"
    flags += " --backends cukiln fa2 fa2_tc cudnn --compile_only --arch sm_80 --json"
    assert json.loads(bench(flags).stdout)["kernels"] > 0
    refused = bench(flags + " --head_dim_vo 64")
    assert refused.returncode == 2
    assert "head_dim_vo" in refused.stderr


@pytest.mark.gpu
def test_bench_checks_pytorchs_kernels_and_ours_against_the_naive_one():
    done = bench("--has_block_tables true false --backends cukiln cudnn flash_attention --refcheck -n 3 -d 1")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" passed ") == 6, done.stdout + done.stderr
