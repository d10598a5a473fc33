"""References for filling the expert-major buffer."""

import torch
from torch import Tensor

from cukiln.quant.types import QuantTensor
from cukiln.utils import align


def expand_to_fused(x: Tensor, token_topk_to_pos: Tensor, pos_to_expert: Tensor) -> Tensor:
    out = x.new_zeros((len(pos_to_expert), x.shape[1]))
    tokens, slots = (token_topk_to_pos >= 0).nonzero(as_tuple=True)
    # As integers of the same size, since the 8-bit floats cannot be indexed everywhere.
    bits = getattr(torch, f"int{8 * x.element_size()}")
    out.view(bits)[token_topk_to_pos[tokens, slots].long()] = x.view(bits)[tokens]
    return out


def expand_to_fused_with_sf(
    x: QuantTensor,
    num_per_channels: int,
    token_topk_to_pos: Tensor,
    pos_to_expert: Tensor,
    use_tma_aligned_col_major_sf: bool = False,
) -> QuantTensor:
    del num_per_channels  # The scales' shape says the same.
    out, out_sf = (expand_to_fused(part, token_topk_to_pos, pos_to_expert) for part in x)
    if use_tma_aligned_col_major_sf:
        out_sf = out_sf.new_empty_strided(out_sf.shape, (1, align(len(out_sf), 4))).copy_(out_sf)
    return out, out_sf
