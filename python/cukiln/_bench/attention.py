"""cuDNN and FlashAttention through PyTorch, and FlashInfer, as back ends of paged decode attention."""

from __future__ import annotations

import functools
from importlib import import_module
from typing import TYPE_CHECKING

from cukiln._bench.backends import Case, Implementation, Unsupported, backend

if TYPE_CHECKING:
    from torch import Tensor

_OPERATION = "attention.paged_decode"
_FLASHINFER_WORKSPACE_BYTES = 512 << 20
_FA2_GROUP_SIZES = (1, 2, 3, 4, 6, 8)


def _page_table(case: Case) -> tuple[Tensor, Tensor, Tensor]:
    """As indptr, indices and last_page_len."""
    if "indptr" in case:
        return case["indptr"], case["indices"][: int(case["indptr"][-1])], case["last_page_len"]
    import torch

    table, lengths, page_size = case["block_tables"], case["seq_lens"], case.settings["page_size"]
    counts = (lengths + page_size - 1) // page_size
    used = torch.arange(table.shape[1], device=table.device) < counts[:, None]
    indptr = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int()
    return indptr, table[used], lengths - (counts - 1) * page_size


def _refuse_unless_plain(case: Case, *also: bool) -> None:
    settings = case.settings
    if "sinks" in case or settings["q_len_per_req"] > 1 or settings["batch_size"] == 0 or any(also):
        raise Unsupported("this case uses options that it is not given here")


def _unpaged(kernel: str, case: Case) -> Implementation:
    """PyTorch takes no pages, so it gets a packed (batch, heads, length, head size) copy of the cache."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    settings = case.settings
    _refuse_unless_plain(
        case,
        settings["kv_dtype"] == "e4m3",
        settings["window_left"] >= 0,
        "logits_soft_cap" in settings,
        settings["v_scale"] != 1,
        "lse" in case,
    )
    indptr, indices, last_page_len = _page_table(case)
    lengths = set(((indptr.diff() - 1) * settings["page_size"] + last_page_len).tolist())
    if len(lengths) > 1 or min(lengths) <= 0:
        raise Unsupported("PyTorch's attention needs requests of one length")

    def unpage(cache: Tensor) -> Tensor:
        pages = cache if settings["kv_layout"] == "NHD" else cache.transpose(1, 2)
        tokens = pages[indices.view(settings["batch_size"], -1)].flatten(1, 2)[:, : min(lengths)]
        return tokens.transpose(1, 2).contiguous()

    operands = case["q"].unsqueeze(2), unpage(case["k_cache"]), unpage(case["v_cache"])
    scale = settings.get("sm_scale", settings["head_dim"] ** -0.5) * settings["q_scale"] * settings["k_scale"]
    latest = {}

    def run() -> None:
        with sdpa_kernel(getattr(SDPBackend, kernel)):
            latest["out"] = torch.nn.functional.scaled_dot_product_attention(
                *operands, scale=scale, enable_gqa=True
            )

    try:
        run()
    except RuntimeError as error:
        raise Unsupported(str(error)) from error
    return Implementation(run, lambda: case["out"].copy_(latest["out"].squeeze(2)))


def _flashinfer(name: str, case: Case) -> Implementation:
    wrapper_type = import_module("flashinfer").BatchDecodeWithPagedKVCacheWrapper
    import torch

    settings, q, out = case.settings, case["q"], case["out"]
    _refuse_unless_plain(case, out.dtype != q.dtype)
    if name == "fa2" and settings["num_qo_heads"] // settings["num_kv_heads"] not in _FA2_GROUP_SIZES:
        raise Unsupported(f"it needs one of {_FA2_GROUP_SIZES} query heads for each cache head")
    wrapper = wrapper_type(
        torch.zeros(_FLASHINFER_WORKSPACE_BYTES, dtype=torch.uint8, device=q.device),
        settings["kv_layout"],
        use_tensor_cores=name != "fa2",
        backend="fa2" if name.startswith("fa2") else "auto",
    )
    wrapper.plan(
        *_page_table(case),
        *(settings[size] for size in ("num_qo_heads", "num_kv_heads", "head_dim", "page_size")),
        q_data_type=q.dtype,
        kv_data_type=case["k_cache"].dtype,
        **{key: settings[key] for key in ("window_left", "logits_soft_cap", "sm_scale") if key in settings},
    )
    options = {key: settings[key] for key in ("q_scale", "k_scale", "v_scale") if settings[key] != 1}
    if "lse" in case:
        options.update(lse=case["lse"], return_lse=True)
    return Implementation(
        functools.partial(wrapper.run, q, (case["k_cache"], case["v_cache"]), out=out, **options)
    )


backend(_OPERATION, "cudnn")(functools.partial(_unpaged, "CUDNN_ATTENTION"))
backend(_OPERATION, "flash_attention")(functools.partial(_unpaged, "FLASH_ATTENTION"))
for _name in ("fa2", "fa2_tc", "flashinfer"):
    backend(_OPERATION, _name)(functools.partial(_flashinfer, _name))
