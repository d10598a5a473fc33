"""Host memory that a kernel writes its counts to, so that reading them needs a wait and no copy."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

_MAX_EXPERTS = 1024
_of_thread = threading.local()


class PinnedCounts:
    def __init__(self, like: Tensor) -> None:
        import torch

        self._on_host = torch.empty(_MAX_EXPERTS, dtype=torch.int32, device="cpu", pin_memory=True)
        storage = torch._C._construct_storage_from_data_pointer(
            self._on_host.data_ptr(), like.device, self._on_host.nbytes
        )
        self.on_gpu = like.new_empty(0, dtype=torch.int32).set_(storage)

    def read(self, count: int) -> list[int]:
        import torch

        torch.cuda.current_stream(self.on_gpu.device).synchronize()
        return self._on_host[:count].tolist()


def pinned_counts(like: Tensor) -> PinnedCounts | None:
    """This thread's, for the GPU of `like`. None under tracing, which cannot follow a raw address."""
    import torch

    if torch.compiler.is_compiling() or type(like) is not torch.Tensor or not like.is_cuda:
        return None
    by_device: dict[str, PinnedCounts] = vars(_of_thread)
    if str(like.device) not in by_device:
        by_device[str(like.device)] = PinnedCounts(like)
    return by_device[str(like.device)]
