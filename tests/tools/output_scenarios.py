"""No command loses a file, whatever it is told to write to and however its process is set up."""

import os
import stat

from scenario import TOOL, Scenario, adds

HEADINGS = "routine,backend,status,median_us,sample_count\n"


class Outputs(Scenario):
    def setUp(self):
        super().setUp()
        self.manifest(adds(1))
        self.write("r.csv", HEADINGS + "gemm.fp8,cukiln,ok,10.5,30\nkda.fwd,cukiln,ok,10,30\n")
        self.tool("precompile", "m.json", "--bundle", "k.bundle")
        self.write("config.json", '{"model_type": "qwen3_5"}')
        self.writers = [
            ("compile", "add.cu", "--kernel", "add<1>", "-o"),
            ("compile", "add.cu", "--kernel", "add<1>", "--emit", "ptx", "-o"),
            ("cache", "show", self.compile()["key"], "-o"),
            ("embed", "add.cu", "--function", "f", "-o"),
            ("embed", "add.cu", "--function", "f", "-o", "f.cpp", "--depfile"),
            ("manifest", "config.json", "-o"),
            ("precompile", "m.json", "--bundle"),
            ("bundle", "merge", "k.bundle", "-o"),
            ("bench", "report", "r.csv", "-o"),
        ]

    def test_an_input_or_a_file_of_another_kind_is_never_replaced(self):
        (self.dir / "program").write_bytes(TOOL.read_bytes()[:4096])
        (self.dir / "link").symlink_to("add.cu")
        for name in ("add.cu", "link", "m.json", "config.json", "r.csv", "program"):
            before = self.read(name)
            for words in self.writers:
                self.assertIn("cannot write", self.tool(*words, name, status=1).stderr)
                self.assertEqual(self.read(name), before)

    def test_an_input_of_the_same_kind_is_kept_under_any_name(self):
        self.compile(1, "-o", "k.cubin")
        os.link(self.dir / "k.cubin", self.dir / "other name")
        refused = self.tool("compile", "k.cubin", "--kernel", "add<1>", "-o", "other name", status=1)
        self.assertIn("overwrite the input", refused.stderr)

    def test_replacing_follows_a_link_and_keeps_the_mode(self):
        for number, words in enumerate(self.writers):
            link, target = self.dir / f"link{number}", self.dir / f"target{number}"
            link.symlink_to(target.name)
            self.tool(*words, link.name)
            target.chmod(0o604)
            self.tool(*words, link.name)
            self.assertTrue(link.is_symlink())
            self.assertEqual(stat.S_IMODE(target.stat().st_mode), 0o604)

    def test_a_pipe_stays_a_pipe(self):
        os.mkfifo(self.dir / "pipe")
        reader = os.open(self.dir / "pipe", os.O_RDWR)
        self.addCleanup(os.close, reader)
        for words in self.writers:
            is_bundle = words[0] in ("precompile", "bundle")
            self.tool(*words, "pipe", status=1 if is_bundle else 0)
            self.assertTrue((self.dir / "pipe").is_fifo())
            self.assertTrue(is_bundle or os.read(reader, 1 << 16))

    def test_an_empty_bundle_is_an_error(self):
        before = self.read("k.bundle")
        self.manifest(adds(1) | {"archs": ["sm_90a"]})
        refused = self.tool("precompile", "m.json", "--arch", "sm_80", "--bundle", "k.bundle", status=1)
        self.assertIn("would be empty", refused.stderr)
        self.assertEqual(self.read("k.bundle"), before)
        self.tool("precompile", "m.json", "--shard", "1/2", "--bundle", "part.bundle")
        self.tool("bundle", "verify", "part.bundle", status=1)
        self.tool("bundle", "merge", "part.bundle", "-o", "k.bundle", status=1)

    def test_a_merge_into_an_input_keeps_its_builds_and_precompile_ignores_bundles(self):
        old = os.environ.get("CUKILN_TEST_OLD_NVRTC")
        if not old:
            self.skipTest("needs a second NVRTC")
        variables = {"CUKILN_NVRTC": old, "CUKILN_BUNDLES": "k.bundle"}
        self.assert_holds(
            self.json("precompile", "m.json", "--bundle", "old.bundle", **variables), compiled=1
        )
        self.tool("bundle", "merge", "k.bundle", "old.bundle", "-o", "k.bundle", status=1)
        self.tool("bundle", "merge", "k.bundle", "old.bundle", "-o", "old.bundle")

    def test_the_gate_fails_when_a_row_is_lost(self):
        for rest in ("", "kda.fwd,cukiln,skipped,,0\n"):
            self.write("new.csv", HEADINGS + "gemm.fp8,cukiln,ok,10.5,30\n" + rest)
            self.tool("bench", "compare", "r.csv", "new.csv", "--fail-on-regression", status=1)
            self.tool("bench", "compare", "new.csv", "r.csv", "--fail-on-regression")

    def test_results_saved_by_a_spreadsheet_are_read(self):
        text = self.read("r.csv").decode()
        for saved in (text.replace(",", "\t"), text.replace(",", ";").replace("10.5", "10,5")):
            self.write("new.csv", saved)
            self.assertEqual(self.json("bench", "compare", "r.csv", "new.csv")["changes"][0]["new_us"], 10.5)

    def test_closed_standard_streams_damage_nothing(self):
        self.manifest(adds(*range(6)))
        script = '"$0" precompile m.json -j 2 --bundle new.bundle <&- 2>&-'
        self.run_program("sh", "-c", script, TOOL, CUKILN_COMPILE_TIMEOUT="20")
        self.assert_holds(self.json("bundle", "verify", "new.bundle"), good=6)
        self.tool("cache", "verify")

    def test_running_out_of_memory_is_an_error_or_no_matter(self):
        if os.environ.get("CUKILN_TEST_SANITIZED"):
            self.skipTest("a sanitizer needs the whole address space")
        self.manifest(adds(*range(5000)))
        script = 'ulimit -v 1000000; "$0" precompile m.json -j 4096 --dry-run >/dev/null; echo $?'
        result = self.run_program("sh", "-c", script, TOOL)
        self.assertTrue(result.stdout == "0\n" or (result.stdout == "1\n" and result.stderr), result)

    def test_a_misspelt_variable_is_named_once_with_the_nearest(self):
        for words in (("cache", "ls"), ("compile", "add.cu", "--kernel", "add<1>")):
            printed = self.tool(*words, CUKILN_REMOTE_KY="hush").stderr
            self.assertEqual(printed.count("CUKILN_REMOTE_KY is no setting"), 1)
            self.assertIn("'CUKILN_REMOTE_KEY'", printed)
            self.assertNotIn("hush", printed)
