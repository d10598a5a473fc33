"""FP8 matrix products on Hopper.

Operands are e4m3 with k contiguous. Scales are float32 with any strides: one for each 1×128 strip of `a` and
one for each 128×128 block of `b`. With `scale_major_mode="MN"` their last two axes are exchanged. The result
has `out_dtype`, which defaults to that of `out`, or else to bfloat16.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from cukiln import Operation

if TYPE_CHECKING:
    from torch import Tensor, dtype

__all__ = ["bmm_fp8", "fp8", "fp8_grouped", "fp8_masked"]

_fp8 = Operation("gemm.fp8")
_fp8_grouped = Operation("gemm.fp8_grouped")
_fp8_masked = Operation("gemm.fp8_masked")
_bmm_fp8 = Operation("gemm.bmm_fp8")


def _result_dtype(out_dtype: dtype | None, out: Tensor | None) -> object:
    return getattr(out, "dtype", None) if out_dtype is None else out_dtype


def fp8(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    scale_major_mode: str = "K",
    *,
    out: Tensor | None = None,
    out_dtype: dtype | None = None,
    enable_pdl: bool = False,
    stream: object = None,
) -> Tensor:
    """`a` (m, k) times the transpose of `b` (n, k)."""
    return _fp8(
        a=a,
        b=b,
        a_scale=a_scale,
        b_scale=b_scale,
        scale_major_mode=scale_major_mode,
        out=out,
        out_dtype=_result_dtype(out_dtype, out),
        enable_pdl=enable_pdl,
        stream=stream,
    )[0]


def fp8_grouped(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    m_indptr: Tensor | None = None,
    scale_major_mode: str = "K",
    *,
    group_ends: Tensor | None = None,
    group_alignment: int = 1,
    row_groups: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: dtype | None = None,
    enable_pdl: bool = False,
    stream: object = None,
) -> Tensor:
    """Each group's rows of `a` (m, k) times the transpose of its matrix in `b` (groups, n, k).

    One int32 tensor gives the groups: `m_indptr` (groups + 1), their bounds; `group_ends` (groups), where the
    next starts at the following multiple of `group_alignment`; or `row_groups` (m), each row's group or -1,
    where groups start at multiples of 128 rows. Rows of no group hold unspecified values.
    """
    return _fp8_grouped(
        a=a,
        b=b,
        a_scale=a_scale,
        b_scale=b_scale,
        m_indptr=m_indptr,
        group_ends=group_ends,
        group_alignment=group_alignment,
        row_groups=row_groups,
        scale_major_mode=scale_major_mode,
        out=out,
        out_dtype=_result_dtype(out_dtype, out),
        enable_pdl=enable_pdl,
        stream=stream,
    )[0]


def fp8_masked(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    masked_m: Tensor,
    expected_m: int | None = None,
    scale_major_mode: str = "K",
    *,
    out: Tensor | None = None,
    out_dtype: dtype | None = None,
    enable_pdl: bool = False,
    stream: object = None,
) -> Tensor:
    """The first `masked_m[g]` rows of each `a[g]` (m, k) times the transpose of `b[g]` (n, k).

    Other rows of the result are not written. `expected_m`, the usual count, only chooses the tile size.
    """
    return _fp8_masked(
        a=a,
        b=b,
        a_scale=a_scale,
        b_scale=b_scale,
        masked_m=masked_m,
        expected_m=expected_m,
        scale_major_mode=scale_major_mode,
        out=out,
        out_dtype=_result_dtype(out_dtype, out),
        enable_pdl=enable_pdl,
        stream=stream,
    )[0]


def bmm_fp8(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    out_dtype: dtype | None = None,
    *,
    out: Tensor | None = None,
    enable_pdl: bool = False,
    stream: object = None,
) -> Tensor:
    """`a` (batch, m, k) times column-major `b` (batch, k, n), times the two scales, which have no axes."""
    return _bmm_fp8(
        a=a,
        b=b,
        a_scale=a_scale,
        b_scale=b_scale,
        out=out,
        out_dtype=_result_dtype(out_dtype, out),
        enable_pdl=enable_pdl,
        stream=stream,
    )[0]
