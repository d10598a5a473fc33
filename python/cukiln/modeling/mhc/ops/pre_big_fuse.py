"""The steps between two sublayers in one pass over the residual, for inference."""

from torch import Tensor

from cukiln import Operation
from cukiln._streams import shaped
from cukiln.mhc.post_kernel import post_inputs
from cukiln.modeling.mhc.ops.norm_fn import projection_inputs

_pre = Operation("mhc.pre_big_fuse")
_post_pre = Operation("mhc.post_pre_big_fuse")


def _shaped_like(
    residual: Tensor, post: Tensor, comb: Tensor, layer_input: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    *leading, streams, hidden = residual.shape
    return (
        shaped(post, leading, streams, 1),
        shaped(comb, leading, streams, streams),
        shaped(layer_input, leading, hidden),
    )


def mhc_pre_big_fuse(
    residual: Tensor,
    fn: Tensor,
    mhc_scale: Tensor,
    mhc_base: Tensor,
    rms_eps: float,
    mhc_pre_eps: float,
    mhc_sinkhorn_eps: float,
    mhc_post_mult_value: float,
    sinkhorn_repeat: int,
    n_splits: int = 16,
    *,
    norm_weight: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns (post_mix, comb_mix, layer_input), with the bits of the separate steps."""
    results = _pre(
        **projection_inputs(residual, fn, norm_weight),
        scale=mhc_scale.contiguous(),
        base=mhc_base.contiguous(),
        rms_eps=rms_eps,
        pre_eps=mhc_pre_eps,
        sinkhorn_eps=mhc_sinkhorn_eps,
        post_mult_value=mhc_post_mult_value,
        sinkhorn_repeat=sinkhorn_repeat,
    )
    return _shaped_like(residual, *results)


def mhc_post_pre_big_fuse(
    x: Tensor,
    residual: Tensor,
    post_layer_mix: Tensor,
    comb_res_mix: Tensor,
    fn: Tensor,
    mhc_scale: Tensor,
    mhc_base: Tensor,
    rms_eps: float,
    mhc_pre_eps: float,
    mhc_sinkhorn_eps: float,
    mhc_post_mult_value: float,
    sinkhorn_repeat: int,
    *,
    norm_weight: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the residual that `mhc_post` gives, followed by what `mhc_pre_big_fuse` makes of it."""
    previous = post_inputs(x, residual, post_layer_mix, comb_res_mix)
    *results, new_residual = _post_pre(
        **projection_inputs(previous["residual"], fn, norm_weight),
        x=previous["x"],
        previous_post_mix=previous["post_mix"],
        previous_comb_mix=previous["comb_mix"],
        scale=mhc_scale.contiguous(),
        base=mhc_base.contiguous(),
        rms_eps=rms_eps,
        pre_eps=mhc_pre_eps,
        sinkhorn_eps=mhc_sinkhorn_eps,
        post_mult_value=mhc_post_mult_value,
        sinkhorn_repeat=sinkhorn_repeat,
    )
    return shaped(new_residual, residual.shape), *_shaped_like(residual, *results)
