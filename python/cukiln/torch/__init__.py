"""Plain PyTorch references for the shipped operations. They use no cuKiln kernel, and run on the CPU too."""

from cukiln._lazy import lazy_submodules
from cukiln.torch.cast import cast, cast_back, cast_lossless
from cukiln.torch.cast_e5m6 import cast_back_from_e5m6, cast_to_e5m6
from cukiln.torch.expand_to_fused import expand_to_fused, expand_to_fused_with_sf
from cukiln.torch.kda import kda_recurrence
from cukiln.torch.mhc import (
    expand_to_mhc_ref,
    mhc_head_compute_mix_ref,
    mhc_head_ref,
    mhc_post_ref,
    mhc_pre_apply_mix_ref,
    mhc_pre_norm_fn_ref,
    mhc_pre_ref,
    mhc_pre_split_mixes_ref,
    sinkhorn_normalize_ref,
)
from cukiln.torch.moe import (
    aux_fi,
    get_fused_mapping,
    group_count,
    inplace_unique_group_indices,
    mask_indices_by_tp,
    normalize_weight,
)
from cukiln.torch.per_channel_cast_fused import per_channel_cast_fused
from cukiln.torch.reduce_fused import reduce_fused
from cukiln.torch.swiglu import swiglu_backward, swiglu_forward
from cukiln.torch.topk import stable_topk, top2_sum_gate, topk_sum_and_topk_group_idx

__all__ = [
    "aux_fi",
    "cast",
    "cast_back",
    "cast_back_from_e5m6",
    "cast_lossless",
    "cast_to_e5m6",
    "expand_to_fused",
    "expand_to_fused_with_sf",
    "expand_to_mhc_ref",
    "get_fused_mapping",
    "group_count",
    "inplace_unique_group_indices",
    "kda_recurrence",
    "mask_indices_by_tp",
    "mhc_head_compute_mix_ref",
    "mhc_head_ref",
    "mhc_post_ref",
    "mhc_pre_apply_mix_ref",
    "mhc_pre_norm_fn_ref",
    "mhc_pre_ref",
    "mhc_pre_split_mixes_ref",
    "normalize_weight",
    "per_channel_cast_fused",
    "reduce_fused",
    "sinkhorn_normalize_ref",
    "stable_topk",
    "swiglu_backward",
    "swiglu_forward",
    "top2_sum_gate",
    "topk_sum_and_topk_group_idx",
]

__getattr__, __dir__ = lazy_submodules(__name__)
