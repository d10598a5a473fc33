import json
import subprocess
import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode

import cukiln
from cukiln import gemm
from cukiln.torch import gemm as reference
from support import assert_captures, assert_compiles

E4M3 = torch.float8_e4m3fn
has_fp8 = pytest.mark.skipif(
    torch.cuda.is_available() and torch.cuda.get_device_capability() < (8, 9), reason="needs sm_89 or later"
)
hopper = pytest.mark.skipif(
    torch.cuda.is_available() and torch.cuda.get_device_capability()[0] != 9, reason="needs Hopper"
)


def cast(x, block_rows, power_of_two=False):
    *lead, rows, k = x.shape
    padded = torch.nn.functional.pad(x.float(), (0, 0, 0, -rows % block_rows))
    blocks = padded.view(*lead, -1, block_rows, k // 128, 128)
    scales = blocks.abs().amax((-3, -1), keepdim=True).clamp(min=1e-4) / 448
    scales = scales.log2().ceil().exp2() if power_of_two else scales
    return (blocks / scales).view_as(padded)[..., :rows, :].to(E4M3), scales[..., 0, :, 0].contiguous()


def operands(a_shape, b_shape, power_of_two=False, device="cuda"):
    """The unquantised operands, and the arguments of a product."""
    torch.manual_seed(0)
    x = torch.randn(a_shape, device=device, dtype=torch.bfloat16)
    w = torch.randn(b_shape, device=device, dtype=torch.bfloat16) / b_shape[-1] ** 0.5
    (a, a_scale), (b, b_scale) = cast(x, 1, power_of_two), cast(w, 128, power_of_two)
    return (x.double(), w.double()), (a, b, a_scale, b_scale)


def dissimilarity(x, y):
    x, y = x.double(), y.double()
    return 1 - 2 * (x * y).sum() / (x * x + y * y).sum()


def assert_near(result, expected):
    torch.testing.assert_close(result.double(), expected, rtol=0.01, atol=0.01)


def test_the_reference_is_near_the_unquantised_product():
    (x, w), arguments = operands((5, 256), (2, 200, 256), device="cpu")
    result = reference.fp8_grouped(*arguments, torch.tensor([1, 1, -1, 0, 0]))
    assert dissimilarity(result, torch.cat([x[:2] @ w[1].T, 0 * x[2:3] @ w[0].T, x[3:] @ w[0].T])) < 0.001


def test_shapes_and_errors_need_no_gpu():
    with FakeTensorMode():
        a, b = (torch.empty(shape, dtype=E4M3, device="cuda") for shape in [(7, 256), (3, 136, 256)])
        scales = torch.empty(7, 2, device="cuda"), torch.empty(3, 2, 2, device="cuda")
        bounds = torch.empty(4, dtype=torch.int32, device="cuda")
        out = gemm.fp8_grouped(a, b, *scales, bounds, out_dtype=torch.float16)
        assert (out.shape, out.dtype) == ((7, 136), torch.float16)
        with pytest.raises(cukiln.ArgumentError, match="exactly one"):
            gemm.fp8_grouped(a, b, *scales)


@pytest.mark.gpu
@has_fp8
@pytest.mark.parametrize("power_of_two", [False, True])
@pytest.mark.parametrize("m", [1, 128, 4096])
@pytest.mark.parametrize(("n", "k"), [(2112, 7168), (32768, 512), (7168, 16384)])
def test_dense_meets_both_limits(m, n, k, power_of_two):
    (x, w), arguments = operands((m, k), (n, k), power_of_two)
    result = gemm.fp8(*arguments)
    assert_near(result, reference.fp8(*arguments))
    assert dissimilarity(result, x @ w.T) < 0.001


@pytest.mark.gpu
@has_fp8
def test_scales_come_in_either_order_and_out_gives_the_dtype():
    _, (a, b, a_scale, b_scale) = operands((77, 512), (264, 512))
    out = torch.empty(77, 400, dtype=torch.float16, device="cuda")[:, 8:272]
    assert gemm.fp8(a, b, a_scale.T.contiguous(), b_scale.T.contiguous(), "MN", out=out) is out
    assert torch.equal(out, gemm.fp8(a, b, a_scale, b_scale, out_dtype=torch.float16))


@pytest.mark.gpu
@has_fp8
def test_the_three_ways_to_give_groups_agree():
    starts, ends, m = [0, 3072, 3072, 7296], [3001, 3072, 7170, 8000], 8064
    (x, w), arguments = operands((m, 2048), (4, 4096, 2048))
    groups = torch.full((m,), -1, dtype=torch.int32, device="cuda")
    for group, (start, end) in enumerate(zip(starts, ends, strict=True)):
        groups[start:end] = group
    used = groups >= 0
    result = gemm.fp8_grouped(*arguments, row_groups=groups)[used]
    assert_near(result, reference.fp8_grouped(*arguments, groups)[used])
    assert dissimilarity(result, torch.cat([x[groups == g] @ w[g].T for g in range(4)])) < 0.001
    by_ends = gemm.fp8_grouped(*arguments, group_ends=groups.new_tensor(ends), group_alignment=128)
    assert torch.equal(by_ends[used], result)
    assert torch.equal(gemm.fp8_grouped(*arguments, groups.new_tensor([*starts, m]))[used], result)


@pytest.mark.gpu
@has_fp8
@pytest.mark.parametrize(("groups", "expected_m"), [(32, 20), (32, 192), (6, 1024)])
def test_masked_meets_both_limits(groups, expected_m):
    (x, w), arguments = operands((groups, 2 * expected_m, 2048), (groups, 4096, 2048))
    counts = (expected_m * torch.empty(groups, device="cuda").uniform_(0.7, 1.3)).int()
    used = torch.arange(2 * expected_m, device="cuda") < counts[:, None]
    result = gemm.fp8_masked(*arguments, counts, expected_m)[used]
    assert_near(result, reference.fp8(*arguments)[used])
    assert dissimilarity(result, (x @ w.mT)[used]) < 0.001


@pytest.mark.gpu
@has_fp8
def test_bmm_is_near_the_unquantised_product():
    x, w = torch.randn(64, 4, 7168, device="cuda"), torch.randn(64, 1024, 7168, device="cuda").mT / 85
    a_scale, b_scale = x.abs().max() / 448, w.abs().max() / 448
    arguments = (x / a_scale).to(E4M3), (w / b_scale).to(E4M3), a_scale, b_scale
    result = gemm.bmm_fp8(*arguments, torch.bfloat16)
    assert_near(result, reference.bmm_fp8(*arguments))
    assert torch.cosine_similarity(result.flatten().float(), (x @ w).flatten(), dim=0) >= 0.99


@pytest.mark.gpu
@has_fp8
def test_compiles_and_captures():
    calls = [operands((m, 512), (264, 512))[1] for m in (77, 300)]
    assert_compiles(gemm.fp8, *calls)
    a, *rest = calls[0]
    assert_captures(gemm.fp8, calls[0], (a.view(torch.uint8).flip(0).view(E4M3), *rest))


STAND_IN_FOR_DEEP_GEMM = """
from cukiln import gemm
def fp8_gemm_nt(a, b, d):
    print("noise")
    assert a[1].stride() == (1, 20)
    gemm.fp8(a[0], b[0], a[1], b[1], out=d)
def m_grouped_fp8_gemm_nt_masked(a, b, d, masked_m, expected_m):
    d.zero_()
"""


def bench(folder, flags):
    """Runs `cukiln bench` in a folder whose modules hide the installed ones."""
    command = [sys.executable, "-m", "cukiln", "bench", *flags.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def test_bench_takes_flashinfers_names_and_flags(tmp_path):
    flags = "-R group_gemm_fp8_nt_groupwise --m 16 --n 1024 --k 7168 --group_size 2 --mma_sm 2"
    flags += " --out_dtype bfloat16 --backends cukiln deepgemm cutlass --compile_only --arch sm_90a --json"
    assert json.loads(bench(tmp_path, flags).stdout)["kernels"] > 0
    refused = bench(tmp_path, flags + " --tile_size 64")
    assert refused.returncode == 2
    assert "tile_size" in refused.stderr


@pytest.mark.gpu
@hopper
def test_bench_times_checks_and_skips_other_libraries(tmp_path):
    (tmp_path / "deep_gemm.py").write_text(STAND_IN_FOR_DEEP_GEMM)
    (tmp_path / "flashinfer.py").write_text("import a_missing_dependency")
    (tmp_path / "cases.txt").write_text(
        "-R gemm_fp8_nt_groupwise --m 20 --backends cukiln deepgemm cublas flashinfer\n"
        "-R gemm.fp8_masked --m 20 --backends deepgemm\n"
        "-R group_gemm_fp8_nt_groupwise --m 20 --group_size 3 --backends cublas\n"
        "-R bmm_fp8 --batch_size 3 --m 4 --backends cublas\n"
    )
    done = bench(tmp_path, "--testlist cases.txt --n 256 --k 512 --refcheck -n 3 --json")
    rows = json.loads(done.stdout)["results"]
    assert [row["status"] for row in rows] == ["ok", "ok", "ok", "skipped", "failed", "ok", "ok"], done.stderr
    assert "a_missing_dependency is not installed" in rows[3]["message"]
    assert "differ from the reference" in rows[4]["message"]
    assert done.returncode == 1
