"""The switch that makes tile_kernels and flash_kda resolve to cuKiln."""

import os
import subprocess
import sys

import pytest

from support import run_python

LAUNCHER = ("-m", "cukiln.compat")


def search_path(folder):
    return os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))


@pytest.fixture
def original(tmp_path):
    """A stand-in for a TileKernels checkout, whose kernels must never load."""
    files = {
        "tile_kernels/__init__.py": "raise ImportError('the original kernels')",
        "tile_kernels/quant/__init__.py": "raise ImportError('the original kernels')",
        "tile_kernels/torch/__init__.py": "from .cast import whose",
        "tile_kernels/torch/cast.py": "from tile_kernels.utils import align\nwhose = 'theirs'",
        "tile_kernels/testing/__init__.py": "whose = 'theirs'",
        "tests/conftest.py": "from tile_kernels.testing import whose",
        "tests/test_it.py": """
import tile_kernels
def test_it():
    assert tile_kernels.quant.per_token_cast.__module__.startswith("cukiln.")
    assert tile_kernels.torch.whose == tile_kernels.testing.whose == "theirs"
""",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_importing_cukiln_switches_nothing(original):
    code = "import cukiln.compat, importlib.util; print(importlib.util.find_spec('tile_kernels').origin)"
    assert run_python(code, cwd=original) == str(original / "tile_kernels" / "__init__.py")


def test_every_module_is_shared_under_both_names(original):
    code = """
        import importlib, pkgutil, cukiln
        cukiln.compat.install()
        cukiln.compat.install()
        import tile_kernels
        from tile_kernels import set_num_sms
        assert set_num_sms is cukiln.config.set_num_sms and "quant" in dir(tile_kernels)
        found = [module.name for module in pkgutil.walk_packages(cukiln.__path__, "cukiln.")]
        public = [name for name in found if "._" not in name and "compat" not in name]
        modules = {name: importlib.import_module(name) for name in public}
        before = {name: dict(vars(module)) for name, module in modules.items()}
        for name, module in modules.items():
            assert importlib.import_module(name.replace("cukiln", "tile_kernels")) is module
        for name, module in modules.items():
            assert all(vars(module)[key] is value for key, value in before[name].items()), name
        assert tile_kernels.torch is cukiln.torch
        import flash_kda
        assert flash_kda.fwd is cukiln.kda.fwd
        try:
            import tile_kernels.absent
        except ModuleNotFoundError as error:
            print(error.name)
    """
    assert run_python(code, cwd=original) == "tile_kernels.absent"


def test_switching_too_late_is_an_error(tmp_path):
    (tmp_path / "flash_kda.py").touch()
    code = """
        import flash_kda, cukiln
        try:
            cukiln.compat.install()
        except cukiln.Error as error:
            print(error)
    """
    assert "flash_kda is already imported" in run_python(code, cwd=tmp_path)


def test_the_launcher_covers_spawned_workers_and_keeps_the_sites_own_start_up(original):
    (original / "site").mkdir()
    (original / "site" / "sitecustomize.py").write_text("import builtins\nbuiltins.customised = True")
    (original / "train.py").write_text("""
import multiprocessing, sys, tile_kernels.config
def work(_):
    return tile_kernels.config.__name__, customised
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map(work, [0])[0], sys.argv[1])
    sys.exit(3)
""")
    environment = os.environ | {"PYTHONPATH": search_path(original / "site")}
    command = [sys.executable, *LAUNCHER, "train.py", "--flag"]
    done = subprocess.run(command, cwd=original, env=environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr, done.returncode) == ("cukiln.config True --flag\n", "", 3)


@pytest.mark.parametrize(
    ("command", "status", "message"), [([], 2, "usage:"), (["absent"], 1, "cannot run 'absent'")]
)
def test_the_launcher_explains_a_wrong_command(command, status, message):
    done = subprocess.run([sys.executable, *LAUNCHER, *command], capture_output=True, text=True)
    assert done.returncode == status and message in done.stderr


def test_the_pytest_plugin_keeps_the_suites_references(original):
    code = """
        import pytest, sys
        sys.path.remove("")
        sys.exit(pytest.main(["-p", "cukiln.compat.pytest_plugin"]))
    """
    assert "1 passed" in run_python(code, cwd=original)


def test_functions_are_at_the_originals_module_paths(original):
    code = """
        import importlib, cukiln
        cukiln.compat.install()
        from tile_kernels.engram.engram_gate_kernel import engram_gate_bwd
        from tile_kernels.quant.per_token_cast_kernel import per_token_cast_with_sf_only
        from tile_kernels.transpose.batched_transpose_kernel import transpose
        assert engram_gate_bwd is cukiln.engram.engram_gate_bwd and transpose is cukiln.transpose.transpose
        assert per_token_cast_with_sf_only is cukiln.quant.per_token_cast_with_sf_only
        print(len([importlib.import_module(name) for name in cukiln.compat._kernel_modules.RELEASE_1_0]))
    """
    assert run_python(code, cwd=original) == "34"


WHICH_RELEASE = """
import tile_kernels
print("2.1" if hasattr(tile_kernels.quant, "norm_forward") else "1.0")
"""


def pretend_installed(folder, version):
    (folder / f"tile_kernels-{version}.dist-info").mkdir()
    (folder / f"tile_kernels-{version}.dist-info" / "METADATA").write_text(
        f"Name: tile_kernels\nVersion: {version}\n"
    )


@pytest.mark.parametrize(
    ("installed", "variable", "argument", "expected"),
    [
        (None, "", None, "1.0"),
        ("1.0.0", "", None, "1.0"),
        ("2.1.0", "", None, "2.1"),
        ("2.1.0", "1.0", None, "1.0"),
        ("2.1.0", "", "1.0", "1.0"),
        (None, "1.0", "2.1", "2.1"),
    ],
)
def test_the_release_is_the_one_asked_for_or_installed(tmp_path, installed, variable, argument, expected):
    if installed:
        pretend_installed(tmp_path, installed)
    code = f"import cukiln\ncukiln.compat.install(tile_kernels={argument!r})\ncukiln.compat.install()"
    assert run_python(code + WHICH_RELEASE, cwd=tmp_path, CUKILN_TILE_KERNELS=variable) == expected


def test_the_launcher_chooses_the_release(tmp_path):
    assert run_python(WHICH_RELEASE, launcher=(*LAUNCHER, "--tile-kernels", "2.1"), cwd=tmp_path) == "2.1"
    pretend_installed(tmp_path, "2.1.0")
    assert run_python(WHICH_RELEASE, launcher=(*LAUNCHER, "--tile-kernels=1.0"), cwd=tmp_path) == "1.0"
    done = subprocess.run(
        [sys.executable, *LAUNCHER, "--tile-kernels", "3", "x"], capture_output=True, text=True
    )
    assert done.returncode == 1 and "is '3'; expected '1.0' or '2.1'" in done.stderr


def test_the_pytest_plugin_follows_the_suite_unless_it_is_told(original):
    code = """
        import pytest, sys
        pytest.main(["-s", "-p", "cukiln.compat.pytest_plugin", "tests/test_release.py", *{}])
    """
    (original / "tests/conftest.py").unlink()
    (original / "tests/test_release.py").write_text(WHICH_RELEASE.replace("print(", "print('release', "))
    assert "release 2.1" in run_python(code.format(["--tile-kernels", "2.1"]), cwd=original)
    (original / "tile_kernels" / "rand").mkdir()
    assert "release 2.1" in run_python(code.format([]), cwd=original)
    assert "release 1.0" in run_python(code.format(["--tile-kernels", "1.0"]), cwd=original)


def test_the_release_cannot_change_after_the_import(tmp_path):
    code = """
        import cukiln, pytest
        cukiln.compat.install(tile_kernels="2.1")
        import tile_kernels
        cukiln.compat.install(tile_kernels="2.1")
        with pytest.raises(cukiln.Error, match="already imported as release 2.1"):
            cukiln.compat.install(tile_kernels="1.0")
        print(tile_kernels.__version__)
    """
    assert run_python(code, cwd=tmp_path) == "2.1.0"


def test_2_1_has_its_module_paths_and_keeps_what_it_dropped(original):
    code = """
        import importlib, cukiln, pytest
        cukiln.compat.install(tile_kernels="2.1")
        import tile_kernels
        for name in cukiln.compat._kernel_modules.RELEASE_2_1:
            importlib.import_module(name)
        from tile_kernels.mhc.post_kernel import mhc_post_bwd
        from tile_kernels.modeling.engram.engram_gate import engram_gate
        from tile_kernels.modeling.mhc.ops import mhc_post
        from tile_kernels.moe.scoring import ScoringFunc
        from tile_kernels.quant.per_token_cast_kernel import per_token_cast
        from tile_kernels.quant.types import QuantTensor
        assert per_token_cast is tile_kernels.quant.per_token_cast is not cukiln.quant.per_token_cast
        assert mhc_post_bwd is tile_kernels.mhc.mhc_post_bwd is not cukiln.mhc.post_kernel.mhc_post_bwd
        assert engram_gate is tile_kernels.modeling.engram.engram_gate and "v2_1" in engram_gate.__module__
        assert tile_kernels.moe.top2_sum_gate is cukiln.moe.top2_sum_gate
        assert tile_kernels.transpose is cukiln.transpose and mhc_post is cukiln.modeling.mhc.ops.mhc_post
        # 1.0's references take other arguments.
        with pytest.raises(ModuleNotFoundError, match="is another release"):
            tile_kernels.torch
        import os
        os.mkdir("tile_kernels/rand")
        print(tile_kernels.torch.whose)
    """
    assert run_python(code, cwd=original) == "theirs"
