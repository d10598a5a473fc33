"""The manifest's JSON Schema and the tool agree."""

import importlib.util
import json
import unittest

from scenario import ADD, CAST, SOURCE, Scenario, adds


@unittest.skipUnless(importlib.util.find_spec("jsonschema"), "needs the jsonschema module")
class Schema(Scenario):
    def assert_both(self, path, valid):
        from jsonschema import Draft202012Validator

        schema = json.loads((SOURCE / "docs/manifest.schema.json").read_text())
        Draft202012Validator.check_schema(schema)
        self.assertEqual(Draft202012Validator(schema).is_valid(json.loads(self.read(path))), valid)
        self.tool("precompile", path, "--dry-run", status=0 if valid else 1)

    def test_both_accept_the_fixture_the_sample_and_a_recording(self):
        for arch in ("sm_80", "sm_90a"):
            self.compile(1, "--arch", arch, "-DA", CUKILN_RECORD="recorded.json")
        self.assert_both("recorded.json", True)
        self.assert_both(SOURCE / "samples/frozen_serving/kernels.json", True)
        self.assert_both(SOURCE / "tests/runtime/deploy/fixtures/format1/manifest.json", True)

    def test_both_refuse_a_malformed_entry(self):
        for entry in (
            "add.cu",
            {"source": "add.cu"},
            {"kernel": "add<1>"},
            adds(),
            adds(1) | {"text": ADD},
            adds(1) | {"define": ["A"]},
            adds(1) | {"defines": ["A", ["B"]]},
            adds(1) | {"archs": ["hopper"]},
            adds(1) | {"headers": {"a.h": 1}},
            CAST | {"op": ["quant.per_token_cast"]},
            CAST | {"hidden": []},
            CAST | {"hidden": {"from": 1}},
        ):
            with self.subTest(entry):
                self.assert_both(self.manifest(entry), False)
