"""Models of each family with two layers, whose heads are as wide as the real ones."""

import torch
import transformers

_COMMON = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
_EXPERTS = {
    "moe_intermediate_size": 32,
    "num_experts": 8,
    "num_experts_per_tok": 3,
    "shared_expert_intermediate_size": 48,
}
_QWEN = {
    "num_key_value_heads": 1,
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
}
SETTINGS = {
    "kimi_linear": {
        "num_key_value_heads": 2,
        "linear_num_heads": 2,
        "linear_head_dim": 64,
        "moe_intermediate_size": 32,
        "num_local_experts": 8,
        "num_experts_per_tok": 3,
        "n_group": 2,
    },
    "qwen3_next": _QWEN | _EXPERTS,
    "qwen3_5_text": _QWEN,
    "qwen3_5_moe_text": _QWEN | _EXPERTS,
}


def tiny_config(family, **changes):
    return transformers.AutoConfig.for_model(family, **_COMMON | SETTINGS[family] | changes)


def tiny_model(family, device="cpu", dtype=torch.bfloat16, **changes):
    """Every weight is random, gains and biases too, and holds a value that bf16 has."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        tiny_config(family, **changes), dtype=torch.bfloat16
    )
    for name, weight in model.state_dict().items():
        if weight.dim() == 1:
            weight.add_(0.2 * torch.randn(weight.shape))
        if "dt_bias" in name and family != "kimi_linear":
            weight.sub_(5)
    return (model if dtype == torch.bfloat16 else model.to(dtype)).to(device).eval()
