"""Importing and installing."""

import ast
import importlib.metadata
import json
import os
import pickle
import subprocess
import sys

import pytest

import cukiln
from support import run_python

installed = pytest.mark.skipif(
    not os.environ.get("CUKILN_TEST_INSTALLED"), reason="needs the installed wheel"
)


def test_importing_loads_no_pytorch_or_cuda_and_starts_no_thread():
    printed = run_python("""
        import os, re, sys, cukiln
        cukiln.config, cukiln.compat, cukiln.Runtime(), cukiln.operation_names()
        libraries = re.findall(r"lib(?:cuda|nvrtc|cupti)[.]so", open("/proc/self/maps").read())
        print("torch" in sys.modules, libraries, len(os.listdir("/proc/self/task")))
    """)
    assert printed == "False [] 1"


def test_importing_alone_reaches_every_submodule():
    printed = run_python("""
        import cukiln
        names = [name for name in dir(cukiln) if not name.startswith("_")]
        print(*[name for name in names if getattr(cukiln, name)])
    """)
    assert {"config", "modeling", "quant", "testing", "torch"} <= set(printed.split())
    with pytest.raises(AttributeError, match="no attribute 'quantt'"):
        cukiln.quantt  # noqa: B018


def test_errors_and_operations_cross_processes():
    with pytest.raises(cukiln.Error) as raised:
        cukiln.Template.from_file("/absent.cu")
    assert pickle.loads(pickle.dumps(raised.value)).code == "io"
    assert pickle.loads(pickle.dumps(cukiln.Operation("quant.per_token_cast"))).name == "quant.per_token_cast"


@installed
def test_the_wheel_has_the_version_and_shadows_nothing():
    distribution = importlib.metadata.distribution("cukiln")
    assert distribution.version == cukiln.__version__
    tops = {file.parts[0] for file in distribution.files} - {".."}
    assert tops == {"cukiln", f"cukiln-{cukiln.__version__}.dist-info"}
    groups = {entry.group for entry in distribution.entry_points}
    assert groups == {"console_scripts", "vllm.general_plugins", "sglang.srt.plugins"}


@installed
def test_the_tool_shares_the_cache(tmp_path):
    source = tmp_path / "k.cu"
    source.write_text("__global__ void k() {}")
    tool = os.path.join(os.path.dirname(sys.executable), "cukiln")
    command = [tool, "compile", source, "--kernel", "k", "--arch", "sm_80", "--json"]
    compiled = json.loads(
        subprocess.check_output(command, env=os.environ | {"CUKILN_CACHE_DIR": str(tmp_path)})
    )
    found = cukiln.Runtime(cache_dir=tmp_path).compile(
        cukiln.Template.from_file(source).specialize("k"), "sm_80"
    )
    assert (compiled["origin"], found.origin, found.key) == ("compiled", "disk", compiled["key"])


@installed
def test_nvrtc_comes_from_the_wheels_that_pytorch_brought():
    code = "import cukiln; print(cukiln.Runtime().compiler_info()['path'])"
    path = run_python(code, LD_LIBRARY_PATH="", CUDA_HOME="", CUDA_PATH="", CUKILN_NVRTC="")
    assert path.startswith(os.path.realpath(sys.prefix))


def test_the_stubs_name_what_the_native_module_has():
    with open(os.path.join(os.path.dirname(cukiln.__file__), "_native.pyi")) as stubs:
        tree = ast.parse(stubs.read())

    def declared(body):
        nodes = {
            getattr(node, "name", None) or getattr(getattr(node, "target", None), "id", "_"): node
            for node in body
        }
        return {name: node for name, node in nodes.items() if not name.startswith("_")}

    def public(thing):
        return {name for name in vars(thing) if not name.startswith("_")}

    assert declared(tree.body).keys() == public(cukiln._native)
    for name, node in declared(tree.body).items():
        if isinstance(node, ast.ClassDef):
            assert declared(node.body).keys() == public(getattr(cukiln._native, name))


def test_threads_may_make_their_first_calls_together():
    printed = run_python("""
        import concurrent.futures, faulthandler, sys, time, cukiln
        faulthandler.dump_traceback_later(60, exit=True)
        class SlowImports:
            def find_spec(self, *_):
                time.sleep(0.05)
        cast = cukiln.Operation("quant.per_token_cast")
        def refusal(_):
            try:
                cast(x=1)
            except cukiln.ArgumentError as error:
                return str(error)
        sys.meta_path.insert(0, SlowImports())
        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            print(*set(threads.map(refusal, range(4))))
    """)
    assert "x is" in printed
