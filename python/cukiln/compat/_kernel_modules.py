"""TileKernels has a module for each kernel. Here, each is a view of some of its family's functions."""


def _named_after_their_function(*functions: str) -> dict[str, tuple[str, ...]]:
    return {f"{function}_kernel": (function,) for function in functions}


def _three_way(cast: str) -> tuple[str, ...]:
    return cast, f"{cast}_with_sf_only", f"{cast}_with_precomputed_sf"


def _by_path(families: dict[str, dict[str, tuple[str, ...]]]) -> dict[str, tuple[str, ...]]:
    return {
        f"tile_kernels.{family}.{module}": functions
        for family, modules in families.items()
        for module, functions in modules.items()
    }


def _both_ways(step: str) -> tuple[str, ...]:
    return f"{step}_fwd", f"{step}_bwd"


RELEASE_1_0 = _by_path(
    {
        "engram": {
            "engram_fused_weight_kernel": ("fused_weight",),
            "engram_gate_kernel": ("engram_gate_fwd", "engram_gate_bwd"),
            "engram_grad_w_reduce_kernel": ("grad_w_reduce",),
            "engram_hash_kernel": ("engram_hash",),
        },
        # These, and moe.common, hold nothing but TileLang code there.
        "mhc": {
            f"{step}_kernel": ()
            for step in ("head_compute_mix", "pre_apply_mix", "pre_big_fuse", "pre_split_mixes", "sinkhorn")
        },
        "moe": {
            "common": (),
            "expand_to_fused_kernel": ("expand_to_fused", "expand_to_fused_with_sf"),
            **_named_after_their_function(
                "aux_fi",
                "get_fused_mapping",
                "group_count",
                "inplace_unique_group_indices",
                "mask_indices_by_tp",
                "normalize_weight",
                "reduce_fused",
                "top2_sum_gate",
                "topk_gate",
                "topk_sum_and_topk_group_idx",
            ),
        },
        "quant": {
            "cast_back_kernel": ("cast_back", "per_token_cast_back"),
            "per_block_cast_kernel": _three_way("per_block_cast"),
            "per_token_cast_kernel": _three_way("per_token_cast"),
            **_named_after_their_function(
                "cast_back_e5m6",
                "per_block_cast_lossless",
                "per_channel_cast",
                "per_channel_cast_and_transpose",
                "per_channel_cast_fused",
                "per_token_cast_to_e5m6",
                "swiglu_backward_and_per_token_cast",
                "swiglu_forward_and_per_channel_cast_and_transpose",
                "swiglu_forward_and_per_token_cast",
            ),
        },
        "transpose": {"batched_transpose_kernel": ("transpose", "batched_transpose")},
    }
)

RELEASE_2_1 = RELEASE_1_0 | _by_path(
    {
        "engram": {
            **_named_after_their_function(*_both_ways("engram_gate")),
            "engram_sinkhorn_kernel": tuple(
                f"engram_sinkhorn_{step}" for step in ("momentum_update", "step", "step_reduce", "finalize")
            ),
        },
        "mhc": {
            **{
                f"{step}_kernel": _both_ways(f"mhc_{step}")
                for step in ("head_compute_mix", "post", "pre_apply_mix", "pre_split_mixes", "sinkhorn")
            },
            "expand_kernel": _both_ways("expand_to_mhc"),
            "multilayer_recompute_kernel": ("mhc_multilayer_recompute",),
            "norm_fn_kernel": (
                *_both_ways("mhc_fn_normw_merge"),
                *_both_ways("mhc_reduce_partials_and_rmsnorm"),
            ),
            "pre_big_fuse_kernel": ("mhc_pre_big_fuse_fwd",),
        },
        "moe": {
            "moe_topk_gate_backward_kernel": ("moe_topk_gate_backward",),
            "moe_topk_gate_forward_kernel": ("moe_topk_gate", "moe_topk_gate_forward"),
        },
        "quant": {
            **_named_after_their_function(
                "batched_transpose_weight_sf", "cast", "norm_backward", "per_token_cast_and_cast_back"
            ),
            **{
                f"{step}_kernel": (step, f"{step}_and_per_token_cast")
                for step in ("norm_forward", "swiglu_forward", "swiglu_backward")
            },
        },
        "rand": {"randn_kernel": ("randn", "randn_like"), "seed": ("set_seed",)},
        "transform": {"rope_kernel": ("apply_rotary",)},
    }
)
