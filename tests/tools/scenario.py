"""A scratch folder, an empty cache and no GPU, in which to run the tool."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CUKILN_TEST_BUILD", SOURCE / "build"))
TOOL = BUILD / "bin/cukiln"

ADD = "template <int N> __global__ void add(int* x) { *x += N; }\n"
CAST = {"op": "quant.per_token_cast", "hidden": 256, "dtype": "bf16", "fmt": "e4m3", "num_per_channels": 128}


def adds(*amounts):
    return {"source": "add.cu", "kernel": [f"add<{amount}>" for amount in amounts]}


class Scenario(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(prefix="cukiln test é ")
        self.addCleanup(scratch.cleanup)
        self.dir = Path(scratch.name)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("CUKILN_")}
        self.env.update(CUKILN_CACHE_DIR=str(self.dir / "cache"), CUDA_VISIBLE_DEVICES="")
        self.write("add.cu", ADD)

    def write(self, name, text):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")

    def read(self, name):
        return (self.dir / name).read_bytes()

    def manifest(self, *entries, archs=("sm_90a",)):
        self.write("m.json", json.dumps({"archs": archs, "kernels": entries}))
        return "m.json"

    def run_program(self, *command, status=0, **variables):
        result = subprocess.run(
            command,
            cwd=self.dir,
            env=self.env | variables,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        self.assertEqual(result.returncode, status, f"{command}\n{result.stdout}{result.stderr}")
        return result

    def tool(self, *words, **settings):
        return self.run_program(TOOL, *words, **settings)

    def json(self, *words, **settings):
        return json.loads(self.tool(*words, "--json", **settings).stdout)

    def compile(self, amount=1, *words, **settings):
        return self.json("compile", "add.cu", "--kernel", f"add<{amount}>", *words, **settings)

    def assert_holds(self, document, **expected):
        self.assertEqual({name: document.get(name) for name in expected}, expected)

    def flip_bit(self, path):
        data = bytearray(self.read(path))
        data[-100] ^= 1
        (self.dir / path).write_bytes(data)
