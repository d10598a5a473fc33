"""From an embedding to the streams."""

import operator
from typing import Any

import torch
from torch import Tensor

from cukiln._streams import destination, leading_shape, rows, shaped
from cukiln.mhc.expand_kernel import expand_bwd, expand_fwd
from cukiln.modeling._autograd import first_order, fix_sizes


class ExpandToMHCFn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, mhc_mult: int, out: Tensor | None) -> Tensor:
        leading, columns = leading_shape("hidden", hidden, "hidden"), hidden.shape[-1]
        (streams,) = expand_fwd(
            x=rows("hidden", hidden, leading, columns),
            mhc_mult=mhc_mult,
            out=destination("out", out, leading, mhc_mult, columns),
        )
        return shaped(streams, leading, mhc_mult, columns)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        leading = grad.shape[:-2]
        (total,) = expand_bwd(grad_out=rows("grad", grad, leading, *grad.shape[-2:]))
        return shaped(total, leading, grad.shape[-1]), None, None


def expand_to_mhc(hidden: Tensor, mhc_mult: int, out: Tensor | None = None) -> Tensor:
    """Copies `hidden` (..., hidden) into every stream of (..., mhc_mult, hidden)."""
    fix_sizes((hidden, 1), (out, 2))
    return ExpandToMHCFn.apply(hidden, operator.index(mhc_mult), out)
