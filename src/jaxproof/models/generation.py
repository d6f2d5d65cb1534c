"""Generates tokens for a batch of prompts: prefill, and then a decode step for each token."""

import operator
import zlib
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxproof.io.errors import JaxproofError
from jaxproof.models.decoding import CachedDecoder, Caches, Chunk
from jaxproof.models.kv_cache import KVCache
from jaxproof.models.sampling import NOT_FINITE, Sampling

# Every shape is a compilation, so there are few. A prompt is read in chunks of one of these widths,
# which also bounds the memory of its attention scores.
_CHUNK_WIDTHS = (32, 128, 256)
_MIN_SLOTS = 256  # The KV cache has a power of two of them, and doubles when it is full.
_MAX_RESERVED = 1024  # A larger cache slows every token, and a reply seldom reaches its limit.


class _Kept(NamedTuple):
    """The caches of a single row, and the tokens that are in them."""

    tokens: list[int]
    caches: Caches


class Generator:
    """Generates from one model. A prompt that continues the last one reuses its KV cache."""

    def __init__(self, decoder: CachedDecoder):
        self.min_slots = _MIN_SLOTS  # Of a new KV cache. Each growth compiles the model again.
        self._decoder = decoder
        self._kept: _Kept | None = None

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        counts: Sequence[int],
        sampling: Sampling,
        seed: int = 0,
        stop_ids: Collection[int | None] = (),
    ) -> Iterator[tuple[int, int]]:
        """Yield (row, token), until each row has had a stop token or its count of tokens.

        A prompt and its count must fit in the model's context.
        """
        decoder = self._decoder
        rows = [list(prompt) for prompt in prompts]
        end = max(map(len, rows))
        padding = np.array([end - len(row) for row in rows], np.int32)
        state = self._sampler_state(rows, seed)
        reserved = end + min(max(counts), _MAX_RESERVED)
        logits, caches = self._prefill(rows, padding, reserved, *self._take_kept(rows))

        def decode(tokens: jax.Array, caches: Caches) -> tuple[jax.Array, Caches]:
            return decoder.extend(Chunk(tokens, padding, end, end + 1), _grown(caches, end + 1))

        live = set(range(len(rows)))
        for step in range(max(counts)):
            tokens, state = _sample(sampling, logits, state)
            is_stale = any(self._outgrows_cache(len(rows[row])) for row in live)
            # An accelerator starts on the next step while the host reads this token. That wastes a
            # step after a stop token. The first token doesn't wait, since that step may compile.
            is_ahead = not (decoder.runs_on_host or is_stale) and 0 < step < max(counts) - 1
            if is_ahead:
                logits, caches = decode(tokens, caches)
            for row, token in enumerate(np.asarray(tokens)[:, 0].tolist()):
                rows[row].append(max(token, 0))
                if row not in live:
                    continue
                if token == NOT_FINITE:
                    raise JaxproofError(
                        "The logits are not finite: the weights are not, or overflow."
                    )
                if token in stop_ids or step + 1 == counts[row]:
                    live.remove(row)
                yield row, token
            if not live:
                break
            if is_stale:
                logits, caches = self._prefill(rows, padding, reserved, 0, caches)
            elif not is_ahead:
                logits, caches = decode(tokens, caches)
            end += 1
        if len(rows) == 1:
            self._kept = _Kept(rows[0] if is_ahead else rows[0][:-1], caches)

    def _prefill(
        self,
        rows: list[list[int]],
        padding: NDArray[np.int32],
        reserved: int,
        start: int,
        caches: Caches | None,
    ) -> tuple[jax.Array, Caches]:
        """Read the rows from slot `start` on, into caches that have at least `reserved` slots."""
        end = max(map(len, rows))
        width = next((w for w in _CHUNK_WIDTHS if end - start <= 2 * w), _CHUNK_WIDTHS[-1])
        starts = range(start, end, width)
        tokens = np.zeros((len(rows), starts[-1] + width), np.int32)
        for row, ids in enumerate(rows):
            tokens[row, padding[row] : end] = ids

        slots = max(tokens.shape[1], reserved, self.min_slots)
        if caches is None:
            caches = self._decoder.empty_caches(len(rows), _power_of_two(slots))
        caches = _grown(caches, slots)
        for first in starts:
            chunk = Chunk(tokens[:, first : first + width], padding, first, end)
            logits, caches = self._decoder.extend(chunk, caches)
        return logits, caches

    def _take_kept(self, rows: list[list[int]]) -> tuple[int, Caches | None]:
        """How many of the prompt's tokens the last call's caches have, and those caches."""
        kept, self._kept = self._kept, None  # A step spends them, and may then be interrupted.
        if kept is None or len(rows) > 1:
            return 0, None
        rotary = self._decoder.architecture.rotary
        if rotary is not None and rotary.scaling in ("dynamic", "longrope"):
            longest = max(len(rows[0]), len(kept.tokens))
            if longest > rotary.original_positions:  # The keys' angles then depend on the length.
                return 0, kept.caches
        # The prompt's last token is always run, for its logits.
        common = sum(takewhile(bool, map(operator.eq, kept.tokens, rows[0][:-1])))
        # A recurrent state can't go back to an earlier token.
        can_rewind = self._decoder.architecture.delta_net is None
        return common if can_rewind or common == len(kept.tokens) else 0, kept.caches

    def _outgrows_cache(self, length: int) -> bool:
        """Whether the cache has to be recomputed when a row of this length gets another token.

        Phi-3's LongRoPE rotates every key differently once the sequence outgrows its original
        length. In other families, and with dynamic scaling, transformers keeps the old keys.
        """
        rotary = self._decoder.architecture.rotary
        return rotary is not None and rotary.refills_cache and length == rotary.original_positions

    def _sampler_state(self, rows: list[list[int]], seed: int) -> "_SamplerState":
        seen = np.zeros((len(rows), self._decoder.architecture.vocab_size), bool)
        for row, ids in enumerate(rows):
            seen[row, ids] = True
        # A row's random numbers follow from the seed and its prompt, and not from its batch.
        keys = [(seed, zlib.crc32(np.array(ids, "<i4").tobytes())) for ids in rows]
        arrays = jax.device_put((seen, np.array(keys, np.uint32)), self._decoder.placement)
        return _SamplerState(*arrays)


class _SamplerState(NamedTuple):
    seen: jax.Array  # The tokens that each row has had: [batch, vocab].
    keys: jax.Array  # Each row's random key, as data: [batch, 2].


# Apart from the model's program, so that other settings don't compile the model again.
@partial(jax.jit, static_argnums=0)
def _sample(
    sampling: Sampling, logits: jax.Array, state: _SamplerState
) -> tuple[jax.Array, _SamplerState]:
    """The next tokens [batch, 1], and the state after them."""
    keys = jax.vmap(jax.random.split)(jax.random.wrap_key_data(state.keys, impl="threefry2x32"))
    tokens = jax.vmap(sampling.choose)(logits, state.seen, keys[:, 0])[:, None]
    seen = state.seen | (tokens == jnp.arange(logits.shape[1]))
    return tokens, _SamplerState(seen, jax.random.key_data(keys[:, 1]))


def _grown(caches: Caches, slots: int) -> Caches:
    """The caches, with at least this many slots."""
    return caches | {
        layer: cache.grown(_power_of_two(slots))
        for layer, cache in caches.items()
        if isinstance(cache, KVCache) and cache.slots < slots
    }


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
