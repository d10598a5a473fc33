"""cuKiln as a back end of flash-linear-attention's KDA functions."""

from __future__ import annotations

import importlib
from collections import Counter
from functools import cache
from typing import Any

import torch

from cukiln.kda._fla_calls import ChunkCall, RecurrentCall, Result


@cache
def _has_bf16_tensor_cores(device: torch.device) -> bool:
    return torch.cuda.get_device_capability(device) >= (8, 0)


class CukilnBackend:
    """What `register` mixes into `fla.backends.BaseBackend`. FLA_CUKILN=0 turns it off."""

    backend_type = "cukiln"
    env_var = "FLA_CUKILN"
    #: Ahead of FlashKDA, at 3.
    priority = 1

    def __init__(self) -> None:
        #: Calls that cuKiln ran, by function.
        self.calls: Counter[str] = Counter()
        #: Calls that it left to other back ends, by reason.
        self.declined: Counter[str] = Counter()

    def _verify(
        self, kind: type[ChunkCall | RecurrentCall], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[bool, str | None]:
        try:
            call = kind(*args, **kwargs)
        except TypeError as error:
            reason: str | None = f"its arguments are not the known ones ({error})"
        else:
            reason = call.objection() or (
                None if _has_bf16_tensor_cores(call.q.device) else "its GPU is too old"
            )
        if reason is None:
            return True, None
        self.declined[reason] += 1
        return False, f"cuKiln declines the call: {reason}"

    def chunk_kda_verifier(self, *args: Any, **kwargs: Any) -> tuple[bool, str | None]:
        return self._verify(ChunkCall, args, kwargs)

    def fused_recurrent_kda_fwd_verifier(self, *args: Any, **kwargs: Any) -> tuple[bool, str | None]:
        return self._verify(RecurrentCall, args, kwargs)

    def chunk_kda(self, *args: Any, **kwargs: Any) -> Result:
        self.calls["chunk_kda"] += 1
        return ChunkCall(*args, **kwargs).run()

    def fused_recurrent_kda_fwd(self, *args: Any, **kwargs: Any) -> Result:
        self.calls["fused_recurrent_kda_fwd"] += 1
        return RecurrentCall(*args, **kwargs).run()


@cache
def register() -> CukilnBackend:
    backends = importlib.import_module("fla.backends")
    backend = type("CukilnBackend", (CukilnBackend, backends.BaseBackend), {})()
    for module, name in (("chunk", "chunk_kda"), ("fused_recurrent", "fused_recurrent_kda_fwd")):
        function = getattr(importlib.import_module(f"fla.ops.kda.{module}"), name)
        verifier = getattr(backend, f"{name}_verifier")
        backends.register(function, backend=type(backend), verifier=verifier)(getattr(backend, name))
    return backend
