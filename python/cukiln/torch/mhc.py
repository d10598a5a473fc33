"""Differentiable references for manifold hyper-connections, by ordinary autograd."""

import torch
from torch import Tensor

from cukiln.torch._precision import widened


def expand_to_mhc_ref(hidden: Tensor, mhc_mult: int) -> Tensor:
    return torch.stack([widened(hidden)] * mhc_mult, -2).to(hidden.dtype)


def mhc_pre_norm_fn_ref(
    residual: Tensor, mhc_fn: Tensor, mhc_norm_weight: Tensor | None, mhc_norm_eps: float
) -> Tensor:
    """The product follows PyTorch's TF32 switch; the operation always uses TF32."""
    streams = widened(residual).flatten(-2)
    weights = mhc_fn if mhc_norm_weight is None else mhc_fn * mhc_norm_weight
    return (streams @ weights.T) * (streams.square().mean(-1, keepdim=True) + mhc_norm_eps).rsqrt()


def mhc_pre_split_mixes_ref(
    input_mixes: Tensor,
    mhc_scale: Tensor,
    mhc_base: Tensor,
    mhc_mult: int,
    mhc_post_mult_value: float,
    mhc_pre_eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    widths = [mhc_mult, mhc_mult, mhc_mult * mhc_mult]
    groups = zip(input_mixes.split(widths, -1), mhc_scale, mhc_base.split(widths), strict=True)
    pre, post, comb = (logits * scale + base for logits, scale, base in groups)
    return (
        (pre.sigmoid() + mhc_pre_eps)[..., None],
        (post.sigmoid() * mhc_post_mult_value)[..., None],
        comb.unflatten(-1, (mhc_mult, mhc_mult)),
    )


def sinkhorn_normalize_ref(x: Tensor, repeat: int = 10, eps: float = 1e-6) -> Tensor:
    matrix = x.softmax(-1) + eps
    for step in range(2 * repeat - 1):
        matrix = matrix / (matrix.sum(-1 if step % 2 else -2, keepdim=True) + eps)
    return matrix


def mhc_pre_apply_mix_ref(x: Tensor, mix: Tensor) -> Tensor:
    return (widened(x) * mix).sum(-2).to(x.dtype)


def mhc_post_ref(x: Tensor, residual: Tensor, post_layer_mix: Tensor, comb_res_mix: Tensor) -> Tensor:
    return (post_layer_mix * widened(x)[..., None, :] + comb_res_mix.mT @ widened(residual)).to(
        residual.dtype
    )


def mhc_head_compute_mix_ref(
    input_mix: Tensor, mhc_scale: Tensor, mhc_base: Tensor, mhc_pre_eps: float
) -> Tensor:
    return (input_mix * mhc_scale + mhc_base).sigmoid() + mhc_pre_eps


def mhc_pre_ref(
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
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    logits = mhc_pre_norm_fn_ref(residual, fn, norm_weight, norm_eps)
    pre, post, comb = mhc_pre_split_mixes_ref(logits, scale, base, mhc_mult, post_mult_value, pre_eps)
    return mhc_pre_apply_mix_ref(residual, pre), (
        post,
        sinkhorn_normalize_ref(comb, sinkhorn_repeat, sinkhorn_eps),
    )


def mhc_head_ref(
    residual: Tensor,
    fn: Tensor,
    scale: Tensor,
    base: Tensor,
    *,
    norm_weight: Tensor | None = None,
    norm_eps: float = 1e-6,
    mhc_mult: int = 4,
    pre_eps: float = 1e-6,
) -> Tensor:
    logits = mhc_pre_norm_fn_ref(residual, fn[:mhc_mult], norm_weight, norm_eps)
    mix = mhc_head_compute_mix_ref(logits, scale.reshape(1), base, pre_eps)
    return mhc_pre_apply_mix_ref(residual, mix[..., None])
