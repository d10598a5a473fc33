"""From n-grams to embedding rows."""

from torch import Tensor

from cukiln import Operation

_engram_hash = Operation("engram.engram_hash")


def engram_hash(
    ngram_token_ids: Tensor,
    multipliers: Tensor,
    vocab_sizes: Tensor,
    offsets: Tensor,
    *,
    out: Tensor | None = None,
    stream: object = None,
) -> Tensor:
    """The embedding row of each token's 2-gram to N-gram: int32 (layers, tokens, (N - 1) * tables)."""
    return _engram_hash(
        ngram_token_ids=ngram_token_ids,
        multipliers=multipliers,
        vocab_sizes=vocab_sizes,
        offsets=offsets,
        out=out,
        stream=stream,
    )[0]
