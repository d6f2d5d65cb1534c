"""Next-token cross-entropy that holds the logits of one slice of the vocabulary at a time."""

import math

import haliax as hax
import jax
import jax.numpy as jnp
from haliax import NamedArray

from jaxproof.compat import axis_names
from jaxproof.models.compute import Compute
from jaxproof.models.decoder import Decoder
from jaxproof.models.layers import Head

_LARGEST_SLICE = 4096


def sequence_losses(
    decoder: Decoder, tokens: NamedArray, supervised: NamedArray, compute: Compute
) -> NamedArray:
    """Each sequence's loss, summed over its `supervised` tokens. The first is never supervised."""
    targets, counted = hax.roll(tokens, -1, "position"), hax.roll(supervised, -1, "position")
    hidden = decoder.hidden(tokens, compute)
    losses = _cross_entropy(hidden, decoder.head, targets, compute)
    return hax.where(counted, losses, 0.0).sum("position")


def _cross_entropy(
    hidden: NamedArray, head: Head, targets: NamedArray, compute: Compute
) -> NamedArray:
    vocab_size = head.weight.axis_size("vocab")
    # Two slices at the least, so that the proofs' tiny models take the same path as real ones.
    slices = hax.Axis("slice", max(2, math.ceil(vocab_size / _LARGEST_SLICE)))
    vocab = hax.Axis("vocab", math.ceil(vocab_size / slices.size))

    def cut(rows: NamedArray) -> NamedArray:
        widths = [(0, slices.size * vocab.size - vocab_size)] + [(0, 0)] * (rows.ndim - 1)
        padded = hax.named(jnp.pad(rows.array, widths), axis_names(rows))
        return padded.unflatten_axis("vocab", (slices, vocab))

    sliced = jax.tree.map(cut, head, is_leaf=lambda leaf: isinstance(leaf, NamedArray))

    def score(_: None, part: Head, index: NamedArray) -> tuple[None, tuple[NamedArray, ...]]:
        ids = hax.arange(vocab) + index * vocab.size
        logits = part(hidden, compute)
        normaliser = hax.nn.logsumexp(hax.where(ids < vocab_size, logits, -jnp.inf), "vocab")
        is_target = targets.broadcast_axis(vocab) == ids
        return None, (normaliser, hax.where(is_target, logits, 0.0).sum("vocab"))

    # Rematerialised, or the backward pass would keep every slice's logits.
    _, (normalisers, picked) = hax.scan(score, slices, remat=True)(None, sliced, hax.arange(slices))
    return hax.nn.logsumexp(normalisers, "slice") - picked.sum("slice")
