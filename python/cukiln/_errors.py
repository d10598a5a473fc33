"""The exceptions that cuKiln raises."""


class Error(RuntimeError):
    """Any failure in cuKiln. The message says what was found and what is needed."""

    __module__ = "cukiln"
    code = "internal"
    """The kind of failure, such as "no_gpu", as in the C++ and C interfaces."""
    log = ""
    """The compiler's output, when a compile failed."""
    manifest_entry = ""
    """The JSON object to add to a manifest, when a frozen runtime missed."""


class ArgumentError(Error, AssertionError, ValueError, TypeError):
    """A wrong argument; nothing was launched. It is also each type that TileKernels and FlashKDA raise."""

    __module__ = "cukiln"
    code = "invalid_argument"


class CompileError(Error):
    """The source does not compile, or has no such kernel."""

    __module__ = "cukiln"
    code = "compile_failed"


class FrozenError(Error):
    """A frozen runtime would have had to compile or load."""

    __module__ = "cukiln"
    code = "frozen"


class DeviceFaultError(Error):
    """An earlier operation met a bad value in device memory. This call launched nothing."""

    __module__ = "cukiln"
    code = "device_fault"


_TYPE_OF_CODE = {
    "device_fault": DeviceFaultError,
    "invalid_argument": ArgumentError,
    "signature_mismatch": ArgumentError,
    "compile_failed": CompileError,
    "unknown_kernel": CompileError,
    "frozen": FrozenError,
}


def from_native(message: str, code: str, log: str, manifest_entry: str) -> Error:
    error = _TYPE_OF_CODE.get(code, Error)(message)
    error.code, error.log, error.manifest_entry = code, log, manifest_entry
    return error
