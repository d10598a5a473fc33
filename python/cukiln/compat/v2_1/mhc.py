"""The raw steps of mHC, which write to the caller's tensors."""

from torch import Tensor

from cukiln import ArgumentError, mhc
from cukiln.mhc.multilayer_recompute_kernel import mhc_multilayer_recompute
from cukiln.mhc.post_kernel import mhc_post_bwd as _post_bwd
from cukiln.mhc.post_kernel import mhc_post_fwd

__all__ = [
    "expand_to_mhc_bwd",
    "expand_to_mhc_fwd",
    "mhc_fn_normw_merge_bwd",
    "mhc_fn_normw_merge_fwd",
    "mhc_head_compute_mix_bwd",
    "mhc_head_compute_mix_fwd",
    "mhc_multilayer_recompute",
    "mhc_post_bwd",
    "mhc_post_fwd",
    "mhc_pre_apply_mix_bwd",
    "mhc_pre_apply_mix_fwd",
    "mhc_pre_big_fuse_fwd",
    "mhc_pre_split_mixes_bwd",
    "mhc_pre_split_mixes_fwd",
    "mhc_reduce_partials_and_rmsnorm_bwd",
    "mhc_reduce_partials_and_rmsnorm_fwd",
    "mhc_sinkhorn_bwd",
    "mhc_sinkhorn_fwd",
]


def _check_splits(partials: Tensor, n_splits: int) -> None:
    if partials.shape[:1] != (n_splits,):
        raise ArgumentError(
            f"the partial sums have shape {tuple(partials.shape)}; expected n_splits ({n_splits}) first"
        )


def _matrices(flat: Tensor, weights: Tensor) -> Tensor:
    """(tokens, streams * streams) as (tokens, streams, streams). The operation refuses any other shape."""
    streams = weights.shape[-1]
    return flat.unflatten(-1, (streams, streams)) if flat.shape[1:] == (streams * streams,) else flat


def expand_to_mhc_fwd(x: Tensor, o: Tensor) -> None:
    mhc.expand_fwd(x, out=o)


def expand_to_mhc_bwd(o_grad: Tensor, x_grad: Tensor) -> None:
    mhc.expand_bwd(o_grad, grad_x=x_grad)


def mhc_fn_normw_merge_fwd(fn: Tensor, normw: Tensor, out_fn: Tensor) -> None:
    mhc.merge_gain_fwd(fn, normw, out=out_fn)


def mhc_fn_normw_merge_bwd(
    fn: Tensor, normw: Tensor, out_fn_grad: Tensor, fn_grad: Tensor, normw_grad: Tensor
) -> None:
    mhc.merge_gain_bwd(fn, normw, out_fn_grad, fn_grad, normw_grad)


def mhc_reduce_partials_and_rmsnorm_fwd(
    out_mul_splitted: Tensor,
    sqrsum_splitted: Tensor,
    out_mul: Tensor,
    sqrsum: Tensor,
    out: Tensor,
    rms_group_size: int,
    rms_eps: float,
    n_splits: int,
) -> None:
    _check_splits(out_mul_splitted, n_splits)
    mhc.reduce_partials_fwd(
        out_mul_splitted,
        sqrsum_splitted,
        rms_group_size,
        rms_eps=rms_eps,
        out=out,
        products=out_mul,
        square_sums=sqrsum,
    )


def mhc_reduce_partials_and_rmsnorm_bwd(
    out_grad: Tensor,
    out_mul: Tensor,
    sqrsum: Tensor,
    out_mul_grad: Tensor,
    sqrsum_grad: Tensor,
    rms_group_size: int,
    rms_eps: float,
) -> None:
    mhc.reduce_partials_bwd(
        out_grad,
        out_mul,
        sqrsum,
        rms_group_size,
        rms_eps=rms_eps,
        grad_products=out_mul_grad,
        grad_square_sums=sqrsum_grad,
    )


def mhc_pre_split_mixes_fwd(
    input_mixes: Tensor,
    mhc_scale: Tensor,
    mhc_base: Tensor,
    pre_layer_mix: Tensor,
    post_layer_mix: Tensor,
    comb_res_mix: Tensor,
    mhc_post_mult_value: float,
    mhc_pre_eps: float,
) -> None:
    mhc.pre_split_mixes_fwd(
        input_mixes,
        mhc_scale,
        mhc_base,
        post_mult_value=mhc_post_mult_value,
        pre_eps=mhc_pre_eps,
        pre_mix=pre_layer_mix,
        post_mix=post_layer_mix,
        comb_logits=_matrices(comb_res_mix, pre_layer_mix),
    )


def mhc_pre_split_mixes_bwd(
    pre_layer_mix_grad: Tensor,
    post_layer_mix_grad: Tensor,
    comb_res_mix_grad: Tensor,
    input_mixes: Tensor,
    post_layer_mix: Tensor,
    mhc_scale: Tensor,
    mhc_base: Tensor,
    input_mixes_grad: Tensor,
    mhc_scale_grad: Tensor,
    mhc_base_grad: Tensor,
    mhc_post_mult_value: float,
) -> None:
    """Recomputes `post_layer_mix`, so that a multiplier of 0 has finite gradients."""
    mhc.pre_split_mixes_bwd(
        input_mixes,
        mhc_scale,
        mhc_base,
        pre_layer_mix_grad,
        post_layer_mix_grad,
        _matrices(comb_res_mix_grad, pre_layer_mix_grad),
        post_mult_value=mhc_post_mult_value,
        grad_x=input_mixes_grad,
        grad_scale=mhc_scale_grad,
        grad_base=mhc_base_grad,
    )


def mhc_sinkhorn_fwd(comb_res_mix: Tensor, comb_res_mix_out: Tensor, repeat: int, eps: float) -> None:
    mhc.sinkhorn_fwd(comb_res_mix, repeat=repeat, eps=eps, out=comb_res_mix_out)


def mhc_sinkhorn_bwd(grad_output: Tensor, x: Tensor, grad_input: Tensor, repeat: int, eps: float) -> None:
    mhc.sinkhorn_bwd(x, grad_output, repeat=repeat, eps=eps, grad_x=grad_input)


def mhc_pre_apply_mix_fwd(x: Tensor, mix: Tensor, o: Tensor) -> None:
    mhc.pre_apply_mix_fwd(x, mix, out=o)


def mhc_pre_apply_mix_bwd(o_grad: Tensor, x: Tensor, mix: Tensor, x_grad: Tensor) -> Tensor:
    """Adds to `x_grad`, and returns the gradient of `mix`."""
    return mhc.pre_apply_mix_bwd(o_grad, x, mix, addend=x_grad, grad_x=x_grad)[1]


def mhc_post_bwd(
    x: Tensor, residual: Tensor, post_layer_mix: Tensor, comb_res_mix: Tensor, d_o: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return _post_bwd(x, residual, post_layer_mix, comb_res_mix, d_o, fuse_grad_acc=False)


def mhc_head_compute_mix_fwd(
    input_mix: Tensor,
    mhc_scale: Tensor,
    mhc_base: Tensor,
    output_mix: Tensor,
    mhc_pre_eps: float,
    token_block_size: int = 0,
) -> None:
    mhc.head_compute_mix_fwd(input_mix, mhc_scale, mhc_base, pre_eps=mhc_pre_eps, out=output_mix)


def mhc_head_compute_mix_bwd(
    output_mix_grad: Tensor,
    input_mix: Tensor,
    mhc_scale: Tensor,
    mhc_base: Tensor,
    input_mix_grad: Tensor,
    mhc_scale_grad_partial: Tensor,
    mhc_base_grad_partial: Tensor,
    num_sms: int,
    token_block_size: int = 0,
) -> None:
    mhc.head_compute_mix_bwd(
        input_mix,
        mhc_scale,
        mhc_base,
        output_mix_grad,
        num_partials=num_sms,
        grad_x=input_mix_grad,
        grad_scale=mhc_scale_grad_partial,
        grad_base=mhc_base_grad_partial,
    )


def mhc_pre_big_fuse_fwd(
    gemm_out_mul: Tensor,
    gemm_out_sqrsum: Tensor,
    mhc_scale: Tensor,
    mhc_base: Tensor,
    residual: Tensor,
    post_mix: Tensor,
    comb_mix: Tensor,
    layer_input: Tensor,
    rms_eps: float,
    mhc_pre_eps: float,
    mhc_sinkhorn_eps: float,
    mhc_post_mult_value: float,
    sinkhorn_repeat: int,
    n_splits: int = 16,
) -> None:
    _check_splits(gemm_out_mul, n_splits)
    mhc.pre_fuse_partials(
        residual,
        gemm_out_mul,
        gemm_out_sqrsum,
        mhc_scale,
        mhc_base,
        rms_eps=rms_eps,
        pre_eps=mhc_pre_eps,
        post_mult_value=mhc_post_mult_value,
        sinkhorn_eps=mhc_sinkhorn_eps,
        sinkhorn_repeat=sinkhorn_repeat,
        post_mix=post_mix,
        comb_mix=_matrices(comb_mix, post_mix),
        layer_input=layer_input,
    )
