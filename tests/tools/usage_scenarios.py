"""What every command shares, and `ops` and `doctor`."""

import re
import subprocess

from scenario import Scenario


class Usage(Scenario):
    def test_version(self):
        self.assertEqual(self.tool("--version").stdout, f"cukiln {self.json('--version')['version']}\n")

    def test_every_command_has_help_and_refuses_an_unknown_flag(self):
        commands = re.findall(r"^ +([a-z]+(?: [a-z]+)?)  ", self.tool("--help").stdout, re.MULTILINE)
        self.assertLessEqual(
            {"compile", "precompile", "cache ls", "bundle merge", "ops", "doctor"}, set(commands)
        )
        for command in commands:
            with self.subTest(command):
                self.assertIn("--json", self.tool(*command.split(), "--help").stdout)
                self.assertIn("--help", self.json(*command.split(), "--bogus", status=2)["error"]["message"])

    def test_wrong_usage_exits_2_and_writes_only_to_standard_error(self):
        for line in (
            "",
            "compiel",
            "cache",
            "cache lst",
            "cache show not-hex",
            "cache prune --max-size much",
            "compile add.cu",
            "precompile",
            "precompile m.json -j 0",
            "precompile m.json --shard 3/2",
            "bundle merge a.bundle",
            "bundle verify a.bundle --arch sm_80",
            "embed add.cu --function a-b -o a.cpp",
        ):
            with self.subTest(line):
                result = self.tool(*line.split(), status=2)
                self.assertEqual(result.stdout, "")
                self.assertIn("cukiln", result.stderr)

    def test_a_typo_gets_the_nearest_name(self):
        for line, meant in (
            ("compiel", "compile"),
            ("cache prnue", "cache prune"),
            ("compile add.cu --kernal add", "--kernel"),
            ("precompile m.json --dryrun", "--dry-run"),
            ("bench -R quant.per_token_cast --refchek", "--refcheck"),
            ("bench -R quant.per_token_cast --hiden 128", "--hidden"),
        ):
            with self.subTest(line):
                self.assertIn(f"did you mean '{meant}'", self.tool(*line.split(), status=2).stderr)

    def test_bash_completes_commands_options_and_operations(self):
        script = self.tool("completion").stdout
        for line, offered in (
            ("prec", "precompile"),
            ("cache pr", "prune"),
            ("cache prune --dr", "--dry-run"),
            ("bench compare --thr", "--threshold"),
            ("bench --refc", "--refcheck"),
            ("bench -R kda.dec", "kda.decode"),
        ):
            typed = f"COMP_WORDS=(cukiln {line}); COMP_CWORD={len(line.split())}; _cukiln; echo $COMPREPLY"
            with self.subTest(line):
                self.assertEqual(
                    subprocess.check_output(["bash", "-c", script + typed], text=True), offered + "\n"
                )


class Ops(Scenario):
    def test_lists_all_a_family_or_one(self):
        names = [op["name"] for op in self.json("ops")["ops"]]
        self.assertIn("quant.per_token_cast", names)
        family = [op["name"] for op in self.json("ops", "quant")["ops"]]
        self.assertEqual(family, [name for name in names if name.startswith("quant.")])
        (cast,) = self.json("ops", "quant.per_token_cast")["ops"]
        self.assertIn("hidden", [setting["name"] for setting in cast["settings"]])

    def test_the_entry_that_it_shows_works_in_a_manifest(self):
        entry = self.tool("ops", "quant.per_token_cast").stdout.split("In a manifest: ")[1]
        self.write("m.json", f'{{"archs": ["sm_90a"], "kernels": [{entry}]}}')
        self.assertGreater(self.json("precompile", "m.json", "--dry-run")["pending"], 0)

    def test_an_unknown_one_is_named_with_where_to_look(self):
        self.assertRegex(self.tool("ops", "quant.absent", status=1).stderr, "quant.absent.*cukiln ops")


class Doctor(Scenario):
    def test_a_machine_that_only_compiles_is_healthy(self):
        report = self.json("doctor", CUKILN_ON_MISS="fail")
        self.assert_holds(report, ok=True, gpus=[])
        self.assertIn("libnvrtc", report["nvrtc"]["path"])
        self.assert_holds(report["cache"], dir=str(self.dir / "cache"), writable=True)
        self.assertEqual([problem["severity"] for problem in report["problems"]], ["warning"])

    def test_each_problem_comes_with_advice(self):
        for variable, value, status in (
            ("CUKILN_NVRTC", "/absent", 1),
            ("CUKILN_BUNDLES", "add.cu", 1),
            ("CUKILN_ON_MISS", "never", 1),
            ("CUKILN_CACHE_DIR", "add.cu/cache", 0),
        ):
            with self.subTest(variable):
                problem = self.json("doctor", status=status, **{variable: value})["problems"][-1]
                self.assertIn(value.split("/cache")[0], problem["message"])
                self.assertIn(variable, problem["message"] + problem["advice"])
