"""`cukiln compile`, through each tier."""

import json
import shutil
import socket
import subprocess

from scenario import ADD, Scenario


class Compile(Scenario):
    def test_a_second_process_hits_with_the_same_cubin(self):
        first = self.compile(1, "-o", "first.cubin")
        self.assert_holds(first, origin="compiled", arch="sm_90a")
        self.assert_holds(self.compile(" 1 ", "-o", "second.cubin"), origin="disk", key=first["key"])
        self.assertEqual(self.read("first.cubin")[:4], b"\x7fELF")
        self.assertEqual(self.read("first.cubin"), self.read("second.cubin"))
        self.assertEqual(len(list(self.dir.glob(f"cache/**/*{first['key']}*"))), 1)

    def test_a_hit_opens_neither_nvrtc_nor_the_driver(self):
        def opened():
            words = ("compile", "add.cu", "--kernel", "add<1>", "--arch", "sm_80")
            return self.tool(*words, LD_DEBUG="files", CUKILN_COMPILER="in-process").stderr

        self.assertIn("libnvrtc", opened())
        self.assertNotRegex(opened(), "libnvrtc|libcuda")

    def test_folders_defines_options_and_headers_reach_the_key(self):
        self.write("add.cu", "#include <step.h>\nstatic_assert(STEP > 0);\n" + ADD)
        self.write("my headers/step.h", "")
        flags = ("-I", "my headers", "-D", "STEP=1")
        keys = [
            self.compile(1, *flags, *more)["key"] for more in ((), ("-DMORE",), ("--option=--use_fast_math",))
        ]
        self.write("my headers/step.h", "// edited")
        keys.append(self.compile(1, *flags)["key"])
        self.assertEqual(len(set(keys)), 4)

    def test_emits_ptx(self):
        self.assertIn(".target sm_80", self.compile(1, "--arch", "sm_80", "--emit", "ptx")["ptx"])

    def test_a_broken_source_shows_its_log_and_keeps_the_output(self):
        self.compile(1, "-o", "out.cubin", CUKILN_CACHE_DIR="earlier")
        earlier = self.read("out.cubin")
        self.write("add.cu", ADD + "\nint broken = ;\n")
        result = self.tool("compile", "add.cu", "--kernel", "add<1>", "-o", "out.cubin", status=1)
        self.assertIn("add.cu(3): error", result.stderr)
        self.assertEqual(self.read("out.cubin"), earlier)
        self.assertEqual(self.json("cache", "ls")["entries"], [])

    def test_each_bad_input_has_its_own_error(self):
        for code, line, variables in (
            ("io", "absent.cu --kernel add<1>", {}),
            ("unknown_kernel", "add.cu --kernel sub<1>", {}),
            ("unsupported_target", "add.cu --kernel add<1> --arch hopper", {}),
            ("unsupported_target", "add.cu --kernel add<1> --arch sm_30", {}),
            ("nvrtc_missing", "add.cu --kernel add<1>", {"CUKILN_NVRTC": "/absent"}),
            ("timeout", "add.cu --kernel add<1>", {"CUKILN_COMPILE_TIMEOUT": "0.001"}),
            ("frozen", "add.cu --kernel add<1>", {"CUKILN_ON_MISS": "fail"}),
            ("invalid_argument", "add.cu --kernel add<1>", {"CUKILN_JOBS": "many"}),
        ):
            with self.subTest(code):
                self.assertEqual(
                    self.json("compile", *line.split(), status=1, **variables)["error"]["code"], code
                )

    def test_a_frozen_miss_and_a_recording_both_feed_precompile(self):
        error = self.compile(status=1, CUKILN_ON_MISS="fail", CUKILN_RECORD="recorded.json")["error"]
        entry = error["manifest_entry"]
        entry = json.loads(entry) if isinstance(entry, str) else entry
        self.assert_holds(self.json("precompile", self.manifest(entry), CUKILN_ON_MISS="fail"), compiled=1)
        self.assert_holds(self.json("precompile", "recorded.json"), compiled=0, cached=1)
        self.assert_holds(self.compile(CUKILN_ON_MISS="fail"), origin="disk")


class Fleet(Scenario):
    def start_server(self, password):
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        if not program:
            self.skipTest("needs redis-server or valkey-server")
        # The port stays ours for the whole test.
        reserved = socket.socket()
        self.addCleanup(reserved.close)
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = str(reserved.getsockname()[1])
        command = [program, "--bind", "127.0.0.1", "--port", port, "--save", "", "--requirepass", password]
        server = subprocess.Popen(command, cwd=self.dir, stdout=subprocess.PIPE, text=True)
        self.addCleanup(server.communicate)
        self.addCleanup(server.kill)
        self.assertTrue(any("Ready to accept" in line for line in server.stdout))
        return f"127.0.0.1:{port}?timeout=30"

    def test_precompile_seeds_the_fleet_and_doctor_checks_it(self):
        address = self.start_server("right-hush")
        manifest = self.manifest({"source": "add.cu", "kernel": "add<1>"})
        self.tool("precompile", manifest)
        self.env.update(CUKILN_REMOTE=f"redis://:right-hush@{address}", CUKILN_REMOTE_KEY=4 * "key-hush")
        self.assertTrue(self.json("doctor")["fleet"]["answers"])
        self.assert_holds(self.json("precompile", manifest), cached=1)
        self.assert_holds(self.compile(CUKILN_CACHE_DIR="elsewhere"), origin="remote")
        for variables, cause in (
            ({"CUKILN_REMOTE": f"redis://:wrong-hush@{address}"}, "password is wrong"),
            ({"CUKILN_REMOTE_KEY": 3 * "key-hush"}, "fewer than 32"),
        ):
            printed = self.tool("doctor", status=1, **variables).stdout
            self.assertIn(cause, printed)
            self.assertNotIn("hush", printed)

    def test_hosts_share_a_compile_and_no_log_holds_a_secret(self):
        address = self.start_server("right-hush")
        self.env.update(CUKILN_REMOTE_KEY=4 * "key-hush", CUKILN_LOG="trace")
        for host, password, origin in (
            ("a", "right", "compiled"),
            ("b", "right", "remote"),
            ("c", "wrong", "compiled"),
        ):
            words = ("compile", "add.cu", "--kernel", "add<1>", "--json")
            result = self.tool(
                *words, CUKILN_CACHE_DIR=host, CUKILN_REMOTE=f"redis://:{password}-hush@{address}"
            )
            self.assertEqual(json.loads(result.stdout)["origin"], origin)
            self.assertIn("add<1>", result.stderr)
            self.assertNotIn("hush", result.stdout + result.stderr)
