"""`cukiln manifest`: its options and its errors. tests/python/test_manifest.py holds it to real models."""

import json

from scenario import Scenario

KIMI, QWEN = {"model_type": "kimi_linear"}, {"model_type": "qwen3_next"}


class ModelManifest(Scenario):
    def run_on(self, config, *options, **settings):
        self.write("config.json", config if isinstance(config, str) else json.dumps(config))
        return self.tool("manifest", "config.json", "-o", "m.json", *options, **settings)

    def values(self, operation, *names):
        entries = json.loads(self.read("m.json"))["kernels"]
        return {tuple(entry[name] for name in names) for entry in entries if entry["op"] == operation}

    def test_every_family_engine_and_architecture_expands(self):
        options = ["--tensor-parallel", "2", "--training", "--drafts", "1", "--arch", "sm_80,sm_90a,sm_100a"]
        for name in ("kimi_linear", "qwen3_next", "qwen3_5", "qwen3_5_moe"):
            with self.subTest(name):
                report = json.loads(self.run_on({"model_type": name}, *options, "--json").stdout)
                self.assert_holds(report, left=[], engines=["transformers", "vllm", "sglang", "own"])
                variants = self.json("precompile", "m.json", "--dry-run")["variants"]
                self.assertEqual({variant["arch"] for variant in variants}, {"sm_80", "sm_90a", "sm_100a"})

    def test_ranks_split_heads_and_widths_and_share_cache_heads(self):
        self.run_on(QWEN, "--engine", "own", "--tensor-parallel", "4")
        self.assertEqual(self.values("gdn.fused_decode", "heads", "value_heads", "channels"), {(4, 8, 2048)})
        self.assertEqual(self.values("attention.paged_decode", "num_qo_heads", "num_kv_heads"), {(4, 1)})
        self.assertEqual(self.values("moe.layer", "num_experts", "intermediate"), {(512, 128)})

    def test_a_servers_options_reach_its_entries(self):
        options = "--drafts 2 --page-size 32 --cache-dtype e4m3 --state-dtype bf16 --conv-state-dtype f32"
        self.run_on(KIMI, "--engine", "own", *options.split())
        self.assertEqual(
            self.values("attention.mla_decode", "q_len_per_req", "page_size", "kv_dtype"),
            {(length, 32, "e4m3") for length in (1, 2, 3)},
        )
        self.assertEqual(
            self.values("kda.fused_decode", "has_drafts", "state_dtype", "conv_state_dtype"),
            {(False, "bf16", "f32"), (True, "bf16", "f32")},
        )

    def test_states_have_each_engines_default_dtype(self):
        nested = {"model_type": "qwen3_5", "text_config": {"mamba_ssm_dtype": "float32"}}
        for config, engine, dtype in (QWEN, "vllm", "bf16"), (QWEN, "sglang", "f32"), (nested, "vllm", "f32"):
            self.run_on(config, "--engine", engine)
            self.assertEqual(self.values("gdn.decode", "state_dtype"), {(dtype,)})

    def test_what_it_leaves_out_or_ignores_is_named(self):
        notes = self.run_on(
            KIMI | {"linear_head_dim": 32}, "--engine", "transformers", "--drafts", "2"
        ).stderr
        self.assertRegex(notes, "left out the linear attention under transformers: .*head_size")
        self.assertIn("--drafts changes no kernel of transformers", notes)
        self.assertEqual(self.values("conv.causal_fwd", "width"), set())

    def test_an_error_names_its_cause_and_writes_nothing(self):
        for config, options, status, message in (
            ({"model_type": "llama"}, "", 1, "config.json:1:2.*'llama'.*kimi_linear, qwen3_next, qwen3_5"),
            ({"text_config": {"model_type": "llama"}}, "", 1, "text_config.model_type.*'llama'"),
            ({}, "", 1, 'no "model_type".*kimi_linear'),
            ("[]", "", 1, "expected an object"),
            ("{", "", 1, "config.json:1"),
            (KIMI | {"linear_attn_config": {"num_heads": 0}}, "", 1, "linear_attn_config.num_heads.*from 1"),
            (QWEN | {"hidden_size": "2048"}, "", 1, "hidden_size.*integer"),
            (QWEN | {"layer_types": ["full_attention", "mamba"]}, "", 1, r"layer_types\[1\].*'mamba'"),
            (QWEN | {"torch_dtype": "float32"}, "", 1, "f32.*--dtype bf16"),
            (KIMI, "--tensor-parallel 3", 1, "3 does not divide the model's 32 key heads"),
            (QWEN | {"num_attention_heads": 24}, "--tensor-parallel 16", 1, "24 attention heads"),
            (KIMI, "--page-size 8", 1, "latent attention with these options.*page_size"),
            (KIMI | {"linear_head_dim": 32}, "--engine vllm", 1, "no part of this model.*head_size"),
            (KIMI, "--arch sm_75", 1, "sm_80 or later"),
            (KIMI, "--engine vlm", 2, "did you mean 'vllm'"),
            (KIMI, "--drafts 1000", 2, "at most 255"),
            (KIMI, "--state-dtype f16", 2, "--state-dtype"),
        ):
            with self.subTest(message):
                self.assertRegex(self.run_on(config, *options.split(), status=status).stderr, message)
                self.assertFalse((self.dir / "m.json").exists())
