from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict, final, type_check_only

from typing_extensions import Buffer, Unpack

_Path: TypeAlias = str | bytes | PathLike[str] | PathLike[bytes]
_Dim3: TypeAlias = int | tuple[int, ...] | list[int]
# A handle, a stream of PyTorch or CuPy, or None for the current one.
_Stream: TypeAlias = Any

version: str

@type_check_only
class _TemplateOptions(TypedDict, total=False):
    headers: Mapping[str, str | bytes]
    include_dirs: Sequence[_Path]
    defines: Sequence[str]
    options: Sequence[str]
    kernels: Sequence[str]
    link: Sequence[Template]
    compiler: Literal["nvrtc", "nvcc"]

@type_check_only
class _RuntimeOptions(TypedDict, total=False):
    cache_dir: _Path | None
    cache_max_size: int | str | None
    bundles: Sequence[_Path] | None
    on_miss: Literal["compile", "warn", "fail"] | None
    on_fault: Literal["fail", "log"] | None
    record: _Path | None
    remote: str | None
    remote_key: str | None
    nvrtc: _Path | None
    nvcc: _Path | None
    compiler: Literal["worker", "in-process"] | None
    jobs: int | None
    compile_timeout: float | None
    lock_timeout: float | None
    debug: Literal["none", "lineinfo", "device"] | None
    dump_dir: _Path | None
    portable: bool | None
    batch_invariant: bool | None
    tuning: _Path | None
    log: Literal["trace", "debug", "info", "warn", "error", "off"] | None

@type_check_only
class _Preloaded(TypedDict):
    loaded: int
    stale: list[str]

@type_check_only
class _CompilerInfo(TypedDict):
    path: str
    version: int
    architectures: list[int]

@final
class Specialization:
    @property
    def instantiation(self) -> str: ...
    @property
    def manifest_entry(self) -> str: ...

@final
class Template:
    @staticmethod
    def from_file(path: _Path, **options: Unpack[_TemplateOptions]) -> Template: ...
    @staticmethod
    def from_string(
        source: str | bytes, name: str = "kernel.cu", **options: Unpack[_TemplateOptions]
    ) -> Template: ...
    @staticmethod
    def from_cubin(cubin: bytes, name: str = "kernel.cubin") -> Template: ...
    def specialize(self, kernel: str, *arguments: object) -> Specialization: ...
    @property
    def name(self) -> str: ...

@final
class KernelResources:
    registers: int
    static_shared_bytes: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int
    max_threads: int
    parameter_bytes: list[int]

@final
class Binary:
    arch: str
    origin: Literal["compiled", "disk", "bundle", "remote"]
    key: str
    instantiation: str
    symbol: str
    cubin: bytes
    resources: KernelResources
    log: str

@final
class Kernel:
    def launch(
        self,
        grid: _Dim3,
        block: _Dim3,
        /,
        *arguments: object,
        shared_bytes: int = 0,
        stream: _Stream = None,
        cluster: _Dim3 | None = None,
        pdl: bool = False,
        cooperative: bool = False,
    ) -> None: ...
    def set_variable(self, name: str, data: Buffer, stream: _Stream = None) -> None: ...
    def max_blocks_per_sm(self, block: _Dim3, shared_bytes: int = 0) -> int: ...
    @property
    def binary(self) -> Binary: ...

class Runtime:
    def __init__(self, **options: Unpack[_RuntimeOptions]) -> None: ...
    def compile(self, specialization: Specialization, arch: str | None = None) -> Binary: ...
    def kernel(self, specialization: Specialization, stream: _Stream = None) -> Kernel: ...
    def try_kernel(self, specialization: Specialization, stream: _Stream = None) -> Kernel | None: ...
    def precompile(
        self, manifest: _Path, *, bundle: _Path | None = None, archs: Sequence[str] | None = None
    ) -> dict[str, int]: ...
    def preload(self, manifest_or_bundle: _Path, *, devices: Sequence[int] | None = None) -> _Preloaded: ...
    def freeze(self, *, warn_only: bool = False, forbid_loads: bool = False) -> None: ...
    def unfreeze(self) -> None: ...
    def take_faults(self) -> list[str]: ...
    def counters(self) -> dict[str, int]: ...
    def compiler_info(self) -> _CompilerInfo: ...

@final
class PositionalOperation:
    def run(self, arguments: tuple[Any, ...], /) -> tuple[Any, ...] | None: ...

@final
class Operation:
    def __init__(self, name: str, /) -> None: ...
    @property
    def summary(self) -> str: ...
    @property
    def tensors(self) -> list[tuple[str, str, bool]]: ...
    @property
    def options(self) -> list[tuple[str, str, bool]]: ...
    def examples(
        self, count: int, /
    ) -> list[
        tuple[dict[str, Any], dict[str, list[tuple[int, tuple[int, ...], tuple[int, ...]]]]] | None
    ]: ...
    def run(self, arguments: dict[str, Any], /) -> tuple[Any, ...] | None: ...
    def positional(self, names: tuple[str, ...], /) -> PositionalOperation: ...
    def run_dispatched(self, arguments: dict[str, Any], /) -> tuple[Any, ...] | None: ...
    def workspace_bytes(self, arguments: dict[str, Any], /) -> int: ...
    def run_reference(self, arguments: dict[str, Any], addresses: dict[str, int], /) -> str: ...
    def trace(
        self, arguments: dict[str, Any], /
    ) -> tuple[dict[str, int], dict[str, tuple[int, list[str], list[str]]]]: ...

@final
class TimerOptions:
    def __init__(
        self,
        warmup_runs: int | None,
        samples: int | None,
        use_cupti: bool = True,
        use_graph: bool = False,
        calls_per_graph: int = 10,
        cold_l2: bool = True,
        warmup_ms: float = 25,
        sample_ms: float = 100,
        rest: bool = False,
        retake_throttled: bool = True,
    ) -> None: ...

@final
class Timing:
    samples_us: list[float]
    warnings: list[str]

@final
class Timer:
    def time(self, calls: Sequence[Callable[[], object]], options: TimerOptions, /) -> list[Timing]: ...
    def time_copy(self, traffic_bytes: int, options: TimerOptions, /) -> Timing: ...

def default_runtime() -> Runtime: ...
def set_default_runtime(runtime: Runtime) -> None: ...
def has_gpu() -> bool: ...
def operation_names() -> list[str]: ...
def load_operations(path: _Path, /) -> dict[str, str]: ...
def tensor_map(array: object, box: Sequence[int], swizzle_bytes: int = 0) -> bytes: ...
def dtype_index(name: str, /) -> int: ...
def sm_count() -> int: ...
def max_shared_bytes() -> int: ...
def sm_budget() -> int: ...
def set_sm_budget(sm_count: int, /) -> None: ...
def allow_dependent_launch(is_allowed: bool, /) -> None: ...
def allows_dependent_launch() -> bool: ...
