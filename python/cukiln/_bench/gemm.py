"""DeepGEMM and FlashInfer as back ends of the FP8 products."""

from __future__ import annotations

import functools
from importlib import import_module
from typing import TYPE_CHECKING

from cukiln._bench.backends import Case, Implementation, Unsupported, backend

if TYPE_CHECKING:
    from torch import Tensor

_TMA_FLOATS = 4
_GROUP_ROWS = 128


def _scaled_operands(case: Case) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """With the scales as the Hopper kernels read them: those of a column-major, on 16 bytes."""
    if case.settings["out_dtype"] != "bf16":
        raise Unsupported("it writes only bf16")
    a_scale, b_scale = case["a_scale"], case["b_scale"]
    if case.settings["scale_major_mode"] == "MN":
        a_scale, b_scale = a_scale.mT, b_scale.mT
    *matrices, rows, blocks = a_scale.shape
    padded = a_scale.new_zeros(*matrices, blocks, rows + -rows % _TMA_FLOATS)
    return (case["a"], padded.mT[..., :rows, :].copy_(a_scale)), (case["b"], b_scale.contiguous())


def _row_groups(case: Case) -> Tensor:
    if "row_groups" in case:
        return case["row_groups"]
    if "m_indptr" in case:
        *starts, _ = _, *ends = case["m_indptr"].tolist()
    else:
        ends = case["group_ends"].tolist()
        starts = [0, *(end + -end % case.settings["group_alignment"] for end in ends[:-1])]
    if any(start % _GROUP_ROWS for start in starts):
        raise Unsupported(f"it needs groups that start at multiples of {_GROUP_ROWS} rows")
    import torch

    groups = torch.full((case.settings["m"],), -1, dtype=torch.int32)
    for group, (start, end) in enumerate(zip(starts, ends, strict=True)):
        groups[start:end] = group
    return groups.to(case["a"].device)


@backend("gemm.fp8", "deepgemm")
def _deepgemm_dense(case: Case) -> Implementation:
    routine = import_module("deep_gemm").fp8_gemm_nt
    return Implementation(functools.partial(routine, *_scaled_operands(case), case["out"]))


@backend("gemm.fp8_grouped", "deepgemm")
def _deepgemm_grouped(case: Case) -> Implementation:
    routine = import_module("deep_gemm").m_grouped_fp8_gemm_nt_contiguous
    return Implementation(functools.partial(routine, *_scaled_operands(case), case["out"], _row_groups(case)))


@backend("gemm.fp8_masked", "deepgemm")
def _deepgemm_masked(case: Case) -> Implementation:
    routine = import_module("deep_gemm").m_grouped_fp8_gemm_nt_masked
    expected_m = max(case.settings.get("expected_m", case.settings["m"]), 1)
    return Implementation(
        functools.partial(routine, *_scaled_operands(case), case["out"], case["masked_m"], expected_m)
    )


@backend("gemm.fp8", "flashinfer")
def _flashinfer_dense(case: Case) -> Implementation:
    routine = import_module("flashinfer.gemm").fp8_blockscale_gemm_sm90
    if case.settings["n"] % 64 or case.settings["k"] % 128:
        raise Unsupported("it needs n to be a multiple of 64, and k of 128")
    (a, a_scale), (b, b_scale) = _scaled_operands(case)
    out = case["out"]
    return Implementation(functools.partial(routine, a, b, a_scale.mT, b_scale, out=out, out_dtype=out.dtype))


@backend("gemm.fp8", "cutlass")
@backend("gemm.fp8_grouped", "cutlass")
@backend("gemm.bmm_fp8", "cutlass")
def _flashinfer_cutlass(case: Case) -> Implementation:
    raise Unsupported("FlashInfer's CUTLASS kernels for FP8 need Blackwell, and this routine needs Hopper")


def _flashinfer_bmm(name: str, case: Case) -> Implementation:
    routine = import_module("flashinfer.gemm").bmm_fp8
    operands = [case[tensor] for tensor in ("a", "b", "a_scale", "b_scale")]
    options = {} if name == "flashinfer" else {"backend": name}
    return Implementation(
        functools.partial(routine, *operands, case["out"].dtype, out=case["out"], **options)
    )


for _name in ("flashinfer", "cudnn"):
    backend("gemm.bmm_fp8", _name)(functools.partial(_flashinfer_bmm, _name))
