"""`cukiln bundle ...`, and serving from what `precompile --bundle` wrote."""

import shutil

from scenario import ADD, CAST, Scenario, adds


class Bundle(Scenario):
    def build(self, *entries, **settings):
        self.tool("precompile", self.manifest(*entries, **settings), "--bundle", "k.bundle")

    def test_serves_several_architectures_with_no_nvrtc_and_writes_nothing(self):
        self.build(adds(1), archs=["sm_80", "sm_90a"])
        shutil.rmtree(self.dir / "cache")
        self.env.update(
            CUKILN_BUNDLES="absent.bundle:k.bundle", CUKILN_NVRTC="/absent", CUKILN_ON_MISS="fail"
        )

        def timestamps():
            return {path: path.stat().st_ctime_ns for path in (self.dir, *self.dir.rglob("*"))}

        before = timestamps()
        entries = self.json("bundle", "ls", "k.bundle")["entries"]
        self.assertEqual([entry["arch"] for entry in entries], ["sm_80", "sm_90a"])
        for entry in entries:
            self.assert_holds(self.compile(1, "--arch", entry["arch"]), origin="bundle", key=entry["key"])
        self.assert_holds(self.compile(2, status=1)["error"], code="frozen")
        self.assertEqual(timestamps(), before)

    def test_merged_shards_from_another_folder_are_the_whole_byte_for_byte(self):
        self.write("add.cu", f"namespace {{ {ADD} }}")
        self.build(adds(1, 2, 3), CAST)
        self.write("elsewhere/add.cu", self.read("add.cu").decode())
        shutil.copy(self.dir / "m.json", self.dir / "elsewhere")
        for shard in "12":
            self.tool(
                "precompile",
                "elsewhere/m.json",
                "--shard",
                f"{shard}/2",
                "--bundle",
                shard,
                CUKILN_CACHE_DIR="b",
            )
        self.assert_holds(self.json("bundle", "verify", "1"), ok=True, stale=[])
        self.tool("bundle", "merge", "2", "1", "-o", "1")
        self.assertTrue(self.read("1") == self.read("k.bundle"))

    def test_verify_lists_what_a_manifest_lacks_without_nvrtc(self):
        self.build(adds(1))
        self.env.update(CUKILN_NVRTC="/absent")
        verify = ("bundle", "verify", "k.bundle", "--manifest", "m.json")
        self.assert_holds(self.json(*verify), ok=True, good=1, missing=[])
        self.assertIn("missing sm_80 add<1>", self.tool(*verify, "--arch", "sm_80", status=1).stdout)
        self.write("add.cu", ADD + "// edited")
        self.assert_holds(self.json(*verify, status=1), missing=[{"kernel": "add<1>", "arch": "sm_90a"}])
        (self.dir / "add.cu").unlink()
        self.assertIn("add.cu", self.tool(*verify, status=1).stderr)

    def test_verify_says_when_an_operations_kernels_are_not_those_asked_for(self):
        self.build(CAST)
        self.assert_holds(self.json("bundle", "verify", "k.bundle"), stale=[], incomplete=[])
        (stale,) = self.json("bundle", "verify", "k.bundle", status=1, CUKILN_DEBUG="lineinfo")["stale"]
        self.assertIn("quant.per_token_cast", stale)

    def test_a_bundle_holds_no_path_of_its_machine(self):
        self.write("h/step.h", "#include <cuda_fp16.h>\n")
        self.write("k.cu", "#include <step.h>\n__global__ void k() {}\n")
        entry = {"source": "k.cu", "kernel": "k", "include_dirs": ["h"]}
        self.tool("precompile", self.manifest(entry), "--bundle", "plain.bundle")
        self.assertNotIn(self.dir.name.encode(), self.read("plain.bundle"))

    def test_a_damaged_entry_is_reported_and_neither_served_nor_merged(self):
        self.build(adds(1))
        shutil.copy(self.dir / "k.bundle", self.dir / "good.bundle")
        self.flip_bit("k.bundle")
        self.assertEqual(len(self.json("bundle", "verify", "k.bundle", status=1)["damaged"]), 1)
        self.assert_holds(self.compile(CUKILN_BUNDLES="k.bundle"), origin="disk")
        self.tool("bundle", "merge", "good.bundle", "k.bundle", "-o", "good.bundle", status=1)
        self.tool("bundle", "verify", "good.bundle")
        self.assertIn("not a cuKiln bundle", self.tool("bundle", "ls", "m.json", status=1).stderr)
