"""From a model's config.json to generated tokens, in a process where cuKiln has no compiler.

    python samples/model_bundle/serve.py build config.json model.bundle      # with NVRTC, and no GPU
    python samples/model_bundle/serve.py generate config.json model.bundle   # with a GPU, and no NVRTC

The weights are random, and only the first layers are built, so the tokens mean nothing.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import cukiln


def build(config: Path, bundle: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder) / "manifest.json"
        for words in ("manifest", config, "-o", manifest), ("precompile", manifest, "--bundle", bundle):
            if status := subprocess.call([sys.executable, "-m", "cukiln", *words]):
                sys.exit(status)


def random_model(config_file: Path, layers: int) -> Any:
    """With a checkpoint, this would be `from_pretrained`."""
    import torch
    import transformers

    whole = transformers.AutoConfig.from_pretrained(config_file)
    config = whole.get_text_config()
    dtype = whole.dtype or config.dtype or torch.bfloat16
    config.num_hidden_layers = min(layers, config.num_hidden_layers)
    for name in ("layer_types", "mlp_layer_types"):
        if hasattr(config, name):
            setattr(config, name, getattr(config, name)[:layers])
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    torch.cuda.synchronize()
    return model.eval()


def generate(config: Path, bundle: Path, layers: int) -> None:
    import torch

    from cukiln.integrations.transformers import accelerate

    model = random_model(config, layers)

    def continuation(batch: int, length: int, new_tokens: int, padding: int = 0) -> list[int]:
        prompts = torch.randint(model.config.vocab_size, (batch, length)).cuda()
        mask = torch.ones(batch, length, dtype=torch.long)
        mask[1:, :padding] = 0
        options = {"do_sample": False, "eos_token_id": None, "pad_token_id": 0}
        tokens = model.generate(prompts, attention_mask=mask.cuda(), max_new_tokens=new_tokens, **options)
        return tokens[0, length:].tolist()

    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        # Only the bundle has kernels: the cache is empty, and NVRTC is sought where there is none.
        runtime = cukiln.Runtime(bundles=[bundle], on_miss="fail", cache_dir=empty, nvrtc=empty)
        cukiln.set_default_runtime(runtime)
        runtime.preload(bundle)
        runtime.freeze(forbid_loads=True)
        loaded = time.perf_counter()
        report = accelerate(model)
        continuation(1, 512, 1)
        elapsed = time.perf_counter() - start
        print(f"{elapsed:.2f} s to the first token, of which {loaded - start:.2f} s to preload")

        for batch, length, padding in (1, 1, 0), (1, 4099, 0), (5, 77, 20), (67, 30, 0):
            print(f"{batch} x {length} tokens go on with {continuation(batch, length, 8, padding)}")

    counters = runtime.counters()
    print(report)
    print(f"{counters['bundle_hits']} kernels from the bundle, {counters['compiles']} compiles")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["build", "generate"])
    parser.add_argument("config", type=Path, help="of Kimi-Linear, Qwen3-Next or Qwen3.5")
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--layers", type=int, default=4, help="how many to build (default 4)")
    arguments = parser.parse_args()
    if arguments.step == "build":
        build(arguments.config, arguments.bundle)
    else:
        generate(arguments.config, arguments.bundle, arguments.layers)


if __name__ == "__main__":
    main()
