"""The releases of TileKernels that the switch can stand in for, and the choice between them."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from cukiln._errors import ArgumentError
from cukiln.compat import _kernel_modules

VARIABLE = "CUKILN_TILE_KERNELS"


class Release(NamedTuple):
    name: str
    packages: tuple[str, ...]
    """The first of these that has a module supplies it."""
    kernel_modules: Mapping[str, tuple[str, ...]]


RELEASES = {
    "1.0": Release("1.0", ("cukiln",), _kernel_modules.RELEASE_1_0),
    "2.1": Release("2.1", ("cukiln.compat.v2_1", "cukiln"), _kernel_modules.RELEASE_2_1),
}


def asked_for(name: str | None) -> Release | None:
    """By the caller, or else by the environment."""
    source = "tile_kernels"
    if name is None:
        source, name = VARIABLE, os.environ.get(VARIABLE) or None
    if name is not None and (not isinstance(name, str) or name not in RELEASES):
        raise ArgumentError(f"{source} is {name!r}; expected {' or '.join(map(repr, RELEASES))}")
    return None if name is None else RELEASES[name]


def installed() -> Release:
    from importlib import metadata

    try:
        major = metadata.version("tile_kernels").partition(".")[0]
    except metadata.PackageNotFoundError:
        major = "1"
    return RELEASES["1.0" if major in ("0", "1") else "2.1"]


def of_sources(folder: str) -> Release:
    """A checkout has no version number."""
    return RELEASES["2.1" if os.path.isdir(os.path.join(folder, "rand")) else "1.0"]
