"""What the plug-ins for vLLM and SGLang are made of."""
