"""cuKiln inside transformers, vLLM and SGLang; see docs/integrations.md."""

from cukiln._lazy import lazy_submodules

__getattr__, __dir__ = lazy_submodules(__name__)
