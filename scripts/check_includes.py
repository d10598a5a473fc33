#!/usr/bin/env python3
"""Holds the direction of includes: a folder uses only itself and those before it in LAYERS."""

import re
import subprocess
import sys
from pathlib import Path

LAYERS = [
    "include",
    "support",
    "cache",
    "runtime/source",
    "runtime/compiler",
    "runtime/driver",
    "runtime/lookup",
    "runtime",
    "runtime/deploy",
    "runtime/timing",
    "operation",
    "testing",
    "kernel_templates",
    "c_api",
    "tools",
    "python",
    "benchmarks",
    "samples",
    "tests",
]
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def layer_of(path: Path) -> int:
    return LAYERS.index(max((layer for layer in LAYERS if path.is_relative_to(layer)), key=len))


def family_of(path: Path) -> str | None:
    return path.parts[1] if path.parts[0] == "kernel_templates" and path.parts[1] != "common" else None


def objection(user: Path, used: Path) -> str | None:
    if layer_of(used) > layer_of(user):
        return f"{LAYERS[layer_of(used)]}/ comes after {LAYERS[layer_of(user)]}/"
    if user.parts[0] == "kernel_templates" and family_of(used) not in (None, family_of(user)):
        return "a family includes no other, and common/ includes none"
    if user.parts[0] == "samples" and used.parts[0] not in ("include", "samples"):
        return "a sample uses only what is installed"
    return None


def main() -> int:
    listed = subprocess.check_output(["git", "ls-files", "-z", ":!*/fixtures/*", ":!*/seeds/*"], text=True)
    files = {Path(name) for name in listed.split("\0")}
    problems = []
    for user in sorted(files):
        if user.suffix not in (".c", ".h", ".cpp", ".hpp", ".cu", ".cuh"):
            continue
        for name in INCLUDE.findall(user.read_text()):
            places = (Path(root, name) for root in (user.parent, ".", "include", "kernel_templates"))
            used = next((place for place in places if place in files), None)
            if used and (why := objection(user, used)):
                problems.append(f"{user} includes {used}, but {why}")
    print(*problems, sep="\n", end="\n" if problems else "")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
