"""The single steps of manifold hyper-connections."""

from cukiln.modeling.mhc.ops.expand import expand_to_mhc
from cukiln.modeling.mhc.ops.head_compute_mix import mhc_head_compute_mix
from cukiln.modeling.mhc.ops.multilayer_recompute import mhc_multilayer_recompute
from cukiln.modeling.mhc.ops.norm_fn import mhc_pre_norm_fn
from cukiln.modeling.mhc.ops.post import mhc_post, mhc_post_bwd, mhc_post_fwd
from cukiln.modeling.mhc.ops.pre_apply_mix import mhc_pre_apply_mix
from cukiln.modeling.mhc.ops.pre_big_fuse import mhc_post_pre_big_fuse, mhc_pre_big_fuse
from cukiln.modeling.mhc.ops.pre_split_mixes import mhc_pre_split_mixes
from cukiln.modeling.mhc.ops.sinkhorn import sinkhorn_normalize

__all__ = [
    "expand_to_mhc",
    "mhc_head_compute_mix",
    "mhc_multilayer_recompute",
    "mhc_post",
    "mhc_post_bwd",
    "mhc_post_fwd",
    "mhc_post_pre_big_fuse",
    "mhc_pre_apply_mix",
    "mhc_pre_big_fuse",
    "mhc_pre_norm_fn",
    "mhc_pre_split_mixes",
    "sinkhorn_normalize",
]
