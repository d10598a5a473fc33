"""`cukiln precompile`."""

import os
import pty
import signal
import subprocess

from scenario import CAST, TOOL, Scenario, adds


class Precompile(Scenario):
    def test_dry_run_then_compile_then_hit(self):
        manifest = self.manifest(adds(1, 2), archs=["sm_80", "sm_90a"])
        self.assert_holds(
            self.json("precompile", manifest, "--dry-run", "--bundle", "k.bundle"), compiled=0, pending=4
        )
        self.assertEqual(sorted(os.listdir(self.dir)), ["add.cu", "m.json"])
        self.assert_holds(
            self.json("precompile", manifest, "--arch", "sm_80"), compiled=2, cached=0, failed=0
        )
        self.assert_holds(self.json("precompile", manifest, "-j", "2"), compiled=2, cached=2, failed=0)

    def test_lists_every_failure_and_exits_1(self):
        self.write("broken.cu", "int x = ;")
        manifest = self.manifest(
            {"source": "broken.cu", "kernel": "k"}, {"source": "gone.cu", "kernel": "k"}, adds(1)
        )
        self.assert_holds(self.json("precompile", manifest, status=1), compiled=1, failed=2)
        errors = self.tool("precompile", manifest, "--bundle", "k.bundle", status=1).stderr
        for fragment in ("broken.cu(1): error", "gone.cu", "k.bundle was not written"):
            self.assertIn(fragment, errors)

    def test_a_manifest_error_comes_before_any_compile(self):
        errors = self.tool("precompile", self.manifest(adds(1), CAST | {"hiden": 1}), status=1).stderr
        self.assertRegex(errors, r"m.json:1:\d+: kernels\[1\].hiden: .* did you mean 'hidden'")
        self.assertFalse((self.dir / "cache").exists())

    def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(self):
        manifest = self.manifest(adds(1, 2))
        lines = self.tool("precompile", manifest, "-j1").stderr
        self.assertEqual(lines, "[1/2] compiled sm_90a add<1>\n[2/2] compiled sm_90a add<2>\n")
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        command = [TOOL, "precompile", manifest]
        subprocess.run(
            command, cwd=self.dir, env=self.env, stdout=subprocess.DEVNULL, stderr=terminal, check=True
        )
        self.assertIn(b"\r[" + b"#" * 20 + b"." * 20 + b"] 1/2", os.read(screen, 4096))

    def test_an_interrupt_leaves_the_bundle_whole_and_the_next_run_resumes(self):
        self.tool("precompile", self.manifest(adds(0)), "--bundle", "k.bundle")
        before = self.read("k.bundle")
        words = ("precompile", self.manifest(adds(*range(1, 41))), "--bundle", "k.bundle")
        with subprocess.Popen(
            [TOOL, *words, "-j1"], cwd=self.dir, env=self.env, stderr=subprocess.PIPE
        ) as process:
            process.stderr.readline()
            process.terminate()
        self.assertEqual(process.returncode, -signal.SIGTERM)
        self.assertEqual(self.read("k.bundle"), before)
        report = self.json(*words)
        self.assertGreater(report["cached"], 0)
        self.assertEqual(report["cached"] + report["compiled"], 40)

    def test_an_operation_compiles_with_an_empty_path_and_only_the_nvrtc_libraries(self):
        library = self.json("doctor")["nvrtc"]["path"]
        self.env = {name: value for name, value in self.env.items() if name.endswith("SAN_OPTIONS")}
        self.env.update(PATH="", CUKILN_NVRTC=library, CUKILN_CACHE_DIR="cache")
        self.assertGreater(self.json("precompile", self.manifest(CAST))["compiled"], 0)
        for entry in self.json("cache", "ls")["entries"]:
            self.assert_holds(self.json("cache", "show", entry["key"]), toolkit="")
