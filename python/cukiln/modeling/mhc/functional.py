"""The steps around a model's sublayers.

residual = expand_from_embedding(embedding)
layer_input, mixes = mhc_pre(residual, fn, scale, base)
residual = mhc_post(sublayer(layer_input), residual, *mixes)
output = mhc_head(residual, head_fn, head_scale, head_base)
"""

import torch
from torch import Tensor

from cukiln._errors import ArgumentError
from cukiln._streams import leading_shape
from cukiln.modeling.mhc.ops import (
    expand_to_mhc,
    mhc_head_compute_mix,
    mhc_post,
    mhc_post_pre_big_fuse,
    mhc_pre_apply_mix,
    mhc_pre_big_fuse,
    mhc_pre_norm_fn,
    mhc_pre_split_mixes,
    sinkhorn_normalize,
)
from cukiln.modeling.mhc.ops.norm_fn import project
from cukiln.modeling.mhc.ops.pre_apply_mix import collapse

__all__ = [
    "expand_from_embedding",
    "expand_to_mhc",
    "mhc_head",
    "mhc_head_compute_mix",
    "mhc_post",
    "mhc_post_pre",
    "mhc_pre",
    "mhc_pre_apply_mix",
    "mhc_pre_big_fuse",
    "mhc_pre_norm_fn",
    "mhc_pre_split_mixes",
    "sinkhorn_normalize",
]


def expand_from_embedding(x: Tensor, mhc_mult: int = 4) -> Tensor:
    """Copies an embedding (..., hidden) into each of `mhc_mult` streams."""
    return expand_to_mhc(x, mhc_mult)


def mhc_pre(
    residual: Tensor,
    fn: Tensor,
    scale: Tensor,
    base: Tensor,
    *,
    norm_weight: Tensor | None = None,
    norm_eps: float = 1e-6,
    mhc_mult: int = 4,
    post_mult_value: float = 1.0,
    pre_eps: float = 1e-6,
    sinkhorn_eps: float = 1e-6,
    sinkhorn_repeat: int = 10,
    n_splits: int = 16,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """The step before a sublayer: returns its input, and the mixes for `mhc_post`.

    With grad mode off it runs as one kernel, with the same bits.
    """
    if not torch.is_grad_enabled():
        post_mix, comb_mix, layer_input = mhc_pre_big_fuse(
            residual,
            fn,
            scale,
            base,
            norm_eps,
            pre_eps,
            sinkhorn_eps,
            post_mult_value,
            sinkhorn_repeat,
            norm_weight=norm_weight,
        )
        return layer_input, (post_mix, comb_mix)
    logits = mhc_pre_norm_fn(residual, fn, norm_weight, norm_eps, n_splits=n_splits)
    pre_mix, post_mix, comb_logits = mhc_pre_split_mixes(
        logits, scale, base, mhc_mult, post_mult_value, pre_eps
    )
    comb_mix = sinkhorn_normalize(comb_logits, sinkhorn_repeat, sinkhorn_eps)
    return mhc_pre_apply_mix(residual, pre_mix), (post_mix, comb_mix)


def mhc_post_pre(
    x: Tensor,
    residual: Tensor,
    post_mix: Tensor,
    comb_mix: Tensor,
    fn: Tensor,
    scale: Tensor,
    base: Tensor,
    *,
    norm_weight: Tensor | None = None,
    norm_eps: float = 1e-6,
    post_mult_value: float = 1.0,
    pre_eps: float = 1e-6,
    sinkhorn_eps: float = 1e-6,
    sinkhorn_repeat: int = 10,
) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
    """`mhc_post` of one sublayer and `mhc_pre` of the next: returns (residual, layer_input, mixes).

    With grad mode off it runs as one kernel, with the same bits.
    """
    if not torch.is_grad_enabled():
        residual, post_mix, comb_mix, layer_input = mhc_post_pre_big_fuse(
            x,
            residual,
            post_mix,
            comb_mix,
            fn,
            scale,
            base,
            norm_eps,
            pre_eps,
            sinkhorn_eps,
            post_mult_value,
            sinkhorn_repeat,
            norm_weight=norm_weight,
        )
        return residual, layer_input, (post_mix, comb_mix)
    residual = mhc_post(x, residual, post_mix, comb_mix)
    return residual, *mhc_pre(
        residual,
        fn,
        scale,
        base,
        norm_weight=norm_weight,
        norm_eps=norm_eps,
        mhc_mult=residual.shape[-2],
        post_mult_value=post_mult_value,
        pre_eps=pre_eps,
        sinkhorn_eps=sinkhorn_eps,
        sinkhorn_repeat=sinkhorn_repeat,
    )


def mhc_head(
    residual: Tensor,
    fn: Tensor,
    scale: Tensor,
    base: Tensor,
    *,
    norm_weight: Tensor | None = None,
    norm_eps: float = 1e-6,
    mhc_mult: int = 4,
    pre_eps: float = 1e-6,
    n_splits: int = 16,
) -> Tensor:
    """Collapses the last residual into the input of the model's head. Only `mhc_mult` rows of `fn` matter."""
    leading_shape("residual", residual, "streams", "hidden")
    if residual.shape[-2] != mhc_mult:
        raise ArgumentError(
            f"residual has {residual.shape[-2]} streams; expected mhc_mult, which is {mhc_mult}"
        )
    logits, relay = project(residual, fn, norm_weight, norm_eps, head=True)
    mix = mhc_head_compute_mix(logits, scale.reshape(-1), base, pre_eps)
    return collapse(residual, mix.unsqueeze(-1), relay, uses_attached=False)
