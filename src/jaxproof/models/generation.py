"""Continues a sequence, one token at a time."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import haliax as hax
import jax
import numpy as np

from jaxproof.errors import JaxproofError
from jaxproof.models.architecture import Architecture
from jaxproof.models.cache import Cache, empty_cache, is_stale
from jaxproof.models.decoder import Decoder
from jaxproof.models.layers import Weights
from jaxproof.models.sampling import Sampling

_BUCKET = 64  # Lengths are rounded up to this, so that similar ones share a compilation.


def continuation(
    architecture: Architecture,
    weights: Weights,
    prompt: Sequence[int],
    count: int,
    sampling: Sampling,
    seed: int = 0,
) -> Iterator[int]:
    """The next `count` tokens. With the prompt, they must fit in the model's positions."""

    def bucket(length: int) -> int:
        return min(math.ceil(length / _BUCKET) * _BUCKET, architecture.max_positions)

    random, tokens = np.random.RandomState(seed), list(prompt)
    cache = empty_cache(architecture, batch=1, length=bucket(len(tokens) + count))
    for made in range(count):
        if made == 0 or is_stale(architecture, len(tokens) - 1):
            start, unread = 0, np.pad(tokens, (0, bucket(len(tokens)) - len(tokens)))
        else:
            start, unread = len(tokens) - 1, np.array(tokens[-1:])
        batch = unread[None].astype(np.int32)
        logits, cache = _extend(architecture, weights, batch, cache, start, len(tokens) - start)
        if not np.isfinite(scores := np.asarray(logits)[0]).all():
            raise JaxproofError("The logits are not finite: the weights are not, or overflow.")
        shares = sampling.probabilities(scores, tokens)
        tokens.append(int(random.choice(shares.size, p=shares)))
        yield tokens[-1]


@partial(jax.jit, static_argnums=0, donate_argnames="cache")
def _extend(
    architecture: Architecture,
    weights: Weights,
    tokens: jax.Array,
    cache: Cache,
    start: jax.Array,
    count: jax.Array,
) -> tuple[jax.Array, Cache]:
    named = hax.named(tokens, ("batch", "position"))
    logits, cache = Decoder(architecture, weights).extend(named, cache, start, count)
    return logits.array, cache
