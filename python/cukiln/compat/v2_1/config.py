"""The process-wide settings of 2.1. The alignment and the floors reach this release's functions only."""

import dataclasses
import math
import operator

from cukiln import ArgumentError, _native
from cukiln.config import get_device_num_sms, get_max_smem_per_sm, get_num_sms, get_pdl, set_num_sms, set_pdl

__all__ = [
    "get_amax_clamp_for_quant",
    "get_deterministic_algorithms",
    "get_device",
    "get_device_num_sms",
    "get_max_smem_per_sm",
    "get_max_ub_per_vector_core",
    "get_num_ai_cores",
    "get_num_cube_cores",
    "get_num_sms",
    "get_num_vec_cores",
    "get_pdl",
    "get_token_alignment",
    "is_ascend",
    "reset_runtime_config",
    "set_amax_clamp_for_quant",
    "set_num_sms",
    "set_pdl",
    "set_token_alignment",
    "use_deterministic_algorithms",
]

_DEFAULT_FLOORS = {
    ("e4m3", False): 1e-4,
    ("e2m1", False): 6 * 2.0**-126,
    ("e4m3", True): 448 * 2.0**-9,
    ("e2m1", True): 6 * 2.0**-9,
}


@dataclasses.dataclass
class _Settings:
    token_alignment: int = 128
    is_deterministic: bool = False
    floors: dict[tuple[str, bool], float] = dataclasses.field(default_factory=_DEFAULT_FLOORS.copy)


_settings = _Settings()


def reset_runtime_config() -> None:
    """Restores every setting. Dependent launch is allowed, as it is by default in cuKiln."""
    vars(_settings).update(vars(_Settings()))
    _native.set_sm_budget(0)
    set_pdl(True)


def set_token_alignment(token_alignment: int) -> None:
    """Each expert's rows in the psum layout start on a multiple of this."""
    if not hasattr(token_alignment, "__index__") or token_alignment <= 0:
        raise ArgumentError(f"token_alignment is {token_alignment!r}; expected a positive integer")
    _settings.token_alignment = operator.index(token_alignment)


def get_token_alignment() -> int:
    return _settings.token_alignment


def set_amax_clamp_for_quant(fmt: str, use_e4m3_sf: bool, clamp_min_value: float) -> None:
    """The least magnitude that the quantisers to `fmt` make a scale for."""
    get_amax_clamp_for_quant(fmt, use_e4m3_sf)
    if not 0 < clamp_min_value < math.inf:
        raise ArgumentError(f"clamp_min_value is {clamp_min_value!r}; expected a positive, finite number")
    _settings.floors[fmt, bool(use_e4m3_sf)] = float(clamp_min_value)


def get_amax_clamp_for_quant(fmt: str, use_e4m3_sf: bool) -> float:
    if fmt not in ("e4m3", "e2m1"):
        raise ArgumentError(f"fmt is {fmt!r}; expected 'e4m3' or 'e2m1'")
    return _settings.floors[fmt, bool(use_e4m3_sf)]


def use_deterministic_algorithms(enabled: bool) -> None:
    """Only remembered: every operation repeats its bits as it is."""
    _settings.is_deterministic = bool(enabled)


def get_deterministic_algorithms() -> bool:
    return _settings.is_deterministic


get_num_ai_cores = get_num_cube_cores = get_num_sms


def get_num_vec_cores() -> int:
    return 2 * get_num_sms()


def get_max_ub_per_vector_core(use_simt: bool = True) -> int:
    raise ArgumentError("get_max_ub_per_vector_core is for Ascend; an NVIDIA GPU has no unified buffer")


def is_ascend() -> bool:
    return False


def get_device() -> str:
    return "cuda"
