"""Serves FlashMLA's dense decode, and leaves its other calls to the real package."""

from __future__ import annotations

import functools
import importlib.util
import math
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from cukiln._errors import ArgumentError, Error

if TYPE_CHECKING:
    from torch import Tensor

VARIABLE = "CUKILN_FLASH_MLA"
PACKAGE = "flash_mla"
_INTERFACE = "flash_mla.flash_mla_interface"
_OTHER_FUNCTIONS = (
    "flash_attn_varlen_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_mla_sparse_fwd",
)
_LATENT = 512


def _dense_decode(
    q: Tensor, k_cache: Tensor, block_table: Tensor, lengths: Tensor, scale: float | None, causal: bool
) -> tuple[Tensor, Tensor]:
    import torch

    from cukiln.attention import mla_decode

    if q.dim() != 4 or k_cache.dim() != 4 or k_cache.shape[2] == 0 or q.shape[2] % k_cache.shape[2] != 0:
        raise ArgumentError(
            f"q has shape {tuple(q.shape)} and k_cache {tuple(k_cache.shape)}; expected (batch, queries, "
            "heads, channels) and (pages, page size, cache heads, channels), where cache heads divide heads"
        )
    if k_cache.dtype != q.dtype:
        raise ArgumentError(f"k_cache is {k_cache.dtype}; expected the dtype of q, {q.dtype}")
    batch, queries, heads, channels = q.shape
    group = heads // k_cache.shape[2]
    out = q.new_empty(batch, queries, heads, _LATENT)
    lse = q.new_empty(batch, heads, queries, dtype=torch.float32)
    for cache_head, cache in enumerate(k_cache.unbind(2)):
        own = slice(cache_head * group, (cache_head + 1) * group)
        mla_decode(
            q[:, :, own],
            cache,
            block_table,
            lengths,
            channels**-0.5 if scale is None else scale,
            causal=causal,
            empty_lse=math.inf,
            out=out[:, :, own],
            lse=lse[:, own],
        )
    return out, lse


def _serving_dense_decode(original: Callable[..., Any]) -> Callable[..., Any]:
    def flash_mla_with_kvcache(
        q: Tensor,
        k_cache: Tensor,
        block_table: Tensor,
        cache_seqlens: Tensor,
        head_dim_v: int,
        tile_scheduler_metadata: object,
        num_splits: object = None,
        softmax_scale: float | None = None,
        causal: bool = False,
        *more: object,
        **named: object,
    ) -> Any:
        """Dense calls run `cukiln.attention.mla_decode`, which needs no plan."""
        is_dense = all(option is None or option is False for option in (*more, *named.values()))
        if is_dense and head_dim_v == _LATENT and _fits(q, k_cache):
            return _dense_decode(q, k_cache, block_table, cache_seqlens, softmax_scale, causal)
        plan = (tile_scheduler_metadata, num_splits)
        return original(
            q, k_cache, block_table, cache_seqlens, head_dim_v, *plan, softmax_scale, causal, *more, **named
        )

    return flash_mla_with_kvcache


def _fits(q: Tensor, k_cache: Tensor) -> bool:
    """Malformed tensors count as fitting, so that they get cuKiln's error."""
    return q.dim() != 4 or k_cache.dim() != 4 or (q.shape[1] <= 16 and q.shape[2] <= 128 * k_cache.shape[2])


def _refuse(name: str, reason: str, *_: object, **__: object) -> None:
    raise Error(
        f"this call of flash_mla.{name} needs FlashMLA itself, which {reason}; cuKiln serves only dense "
        f"decode, with head_dim_v={_LATENT}, up to 128 heads for each cache head and up to 16 queries"
    )


class FlashMLASchedMeta:
    """Stands for FlashMLA's plan."""


def get_mla_metadata(*_: object, **__: object) -> tuple[FlashMLASchedMeta, None]:
    return FlashMLASchedMeta(), None


def _stand_in(spec: ModuleSpec, reason: str) -> None:
    package, interface = importlib.util.module_from_spec(spec), ModuleType(_INTERFACE)
    refusals = {
        name: functools.partial(_refuse, name, reason)
        for name in (*_OTHER_FUNCTIONS, "flash_mla_with_kvcache")
    }
    for module in (package, interface):
        vars(module).update(refusals, get_mla_metadata=get_mla_metadata, FlashMLASchedMeta=FlashMLASchedMeta)
        sys.modules[module.__name__] = module
    vars(package)["flash_mla_interface"] = interface


class Finder:
    """Imports the real package, or else a stand-in, and replaces one function."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name == PACKAGE else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        if reason := self._import_original():
            _stand_in(module.__spec__, reason)
        # The import system gives out whatever it finds in sys.modules.
        serving = _serving_dense_decode(sys.modules[PACKAGE].flash_mla_with_kvcache)
        for name in {PACKAGE, _INTERFACE} & sys.modules.keys():
            vars(sys.modules[name])["flash_mla_with_kvcache"] = serving

    def _import_original(self) -> str | None:
        """Returns why it could not."""
        specs = (finder.find_spec(PACKAGE, None) for finder in sys.meta_path if finder is not FINDER)
        spec = next((spec for spec in specs if spec is not None and spec.origin is not None), None)
        if spec is None or spec.loader is None:
            return "is not installed"
        sys.modules[PACKAGE] = original = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(original)
        except ImportError as error:
            return f"cannot be imported ({error})"
        return None


FINDER = Finder()


def install() -> None:
    if FINDER in sys.meta_path:
        return
    if PACKAGE in sys.modules:
        raise Error(f"{PACKAGE} is already imported; call cukiln.compat.install() before importing it")
    sys.meta_path.insert(0, FINDER)
