"""Next-token cross-entropy, computed in chunks of positions.

With a vocabulary of 100,000 or more, the logits would be the largest array of a step. Here only
one chunk's logits exist at a time.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import equinox as eqx
import haliax as hax
import jax
import jax.numpy as jnp
import numpy as np
from haliax import NamedArray
from haliax.util import is_named_array

from jaxproof.compat import axis_names
from jaxproof.models.context import ForwardContext
from jaxproof.models.decoder import Decoder
from jaxproof.models.layers import LmHead

_CUBLAS_ALIGNMENT = 16
_LOWEST = np.finfo(np.float32).min


class _Chunks(NamedTuple):
    """Each has the axes [chunk, batch, position, ...]."""

    hidden: NamedArray
    targets: NamedArray
    mask: NamedArray


_Results = tuple[NamedArray, LmHead, NamedArray]  # Losses, and the head's and hidden's gradients.


def cross_entropy(
    decoder: Decoder,
    hidden: NamedArray,
    tokens: NamedArray,
    supervised: NamedArray,
    context: ForwardContext,
) -> jax.Array:
    """The cross-entropy of a micro-batch's last hidden state, summed over its `supervised` tokens.

    `supervised` is the loss mask, and marks the tokens to predict. A row's first token must not be
    among them.

    This is a fused linear cross-entropy: the gradient is taken in the forward pass, while each
    chunk's logits are at hand, so they are neither saved nor recomputed.
    """
    return _fused_loss(*_operands(decoder, hidden, tokens, supervised, context))


def sequence_losses(
    decoder: Decoder,
    tokens: NamedArray,
    supervised: NamedArray,
    context: ForwardContext,
    positions: NamedArray | None = None,
) -> NamedArray:
    """`cross_entropy` for each row, as [batch]. Its gradient computes the logits again."""
    hidden, _ = decoder(tokens, context, positions)
    losses = _each_loss(*_operands(decoder, hidden, tokens, supervised, context))
    return losses.sum("position").sum("chunk")


def token_log_probs(
    decoder: Decoder,
    hidden: NamedArray,
    tokens: NamedArray,
    supervised: NamedArray,
    context: ForwardContext,
) -> jax.Array:
    """The log-probability of each `supervised` token, and 0 for the others, as [batch, position].

    How much each token weighs is not known until the loss is, so unlike `cross_entropy`, this
    computes the logits again in the backward pass.
    """
    losses = _each_loss(*_operands(decoder, hidden, tokens, supervised, context))
    rows = losses.rearrange(("batch", "chunk", "position")).array
    joined = rows.reshape(len(rows), -1)[:, : tokens.axis_size("position")]
    return -jnp.roll(joined, 1, axis=1)  # From the position that predicts a token to its own.


def chunk_tokens(embed_size: int, context: ForwardContext) -> int:
    """The most tokens in a chunk, on each replica.

    Each chunk adds to the whole of the LM head's gradient [vocab, embed], so small chunks are slow.
    With about as many tokens as `embed`, a chunk's logits are about the size of that gradient.
    """
    return min(context.max_loss_tokens, 2 * embed_size)


def _operands(
    decoder: Decoder,
    hidden: NamedArray,
    tokens: NamedArray,
    supervised: NamedArray,
    context: ForwardContext,
) -> tuple[ForwardContext, int, LmHead, _Chunks]:
    """The arguments of `_each_loss` and `_fused_loss`."""
    chunks = _split(hidden, tokens, supervised, context)
    head = _pad_vocabulary(decoder.head, context)
    # A static argument can't hold traced values, such as dropout's seeds.
    return replace(context, seeds=None), decoder.architecture.vocab_size, head, chunks


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _each_loss(
    context: ForwardContext, vocab_size: int, head: LmHead, chunks: _Chunks
) -> NamedArray:
    """The loss of each prediction, as [chunk, batch, position]."""
    return _each_forward(context, vocab_size, head, chunks)[0]


def _each_forward(
    context: ForwardContext, vocab_size: int, head: LmHead, chunks: _Chunks
) -> tuple[NamedArray, tuple[LmHead, _Chunks]]:
    rounded = replace(head, weight=context.shard(head.weight.astype(context.policy.matmul)))

    def chunk_losses(_: None, chunk: _Chunks) -> tuple[None, NamedArray]:
        return None, _token_losses(rounded(chunk.hidden, context), chunk, vocab_size, context)[0]

    return hax.scan(chunk_losses, "chunk")(None, chunks)[1], (head, chunks)


def _each_backward(
    context: ForwardContext, vocab_size: int, saved: tuple[LmHead, _Chunks], cotangent: NamedArray
) -> tuple[LmHead, _Chunks]:
    """The fused loss's gradient, with each token's cotangent as its weight in the mask."""
    head, chunks = saved
    weighted = chunks._replace(mask=hax.where(chunks.mask, cotangent, 0.0))
    d_head, d_hidden = _forward(context, vocab_size, head, weighted)[1]
    return d_head, _Chunks(d_hidden, None, None)


_each_loss.defvjp(_each_forward, _each_backward)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _fused_loss(
    context: ForwardContext, vocab_size: int, head: LmHead, chunks: _Chunks
) -> jax.Array:
    return _forward(context, vocab_size, head, chunks)[0]


def _forward(
    context: ForwardContext, vocab_size: int, head: LmHead, chunks: _Chunks
) -> tuple[jax.Array, tuple[LmHead, NamedArray]]:
    """The loss, and its gradients for the head and the hidden states."""
    floats, row_ids = eqx.partition(head, _is_float, is_leaf=is_named_array)
    rounded = context.shard(head.weight.astype(context.policy.matmul))  # Cast and gathered once.

    def over_chunks(context: ForwardContext, chunks: _Chunks) -> _Results:
        def to_logits(floats: LmHead, hidden: NamedArray) -> NamedArray:
            return eqx.combine(floats, row_ids, is_leaf=is_named_array)(hidden, context)

        def add_chunk(sums: LmHead, chunk: _Chunks) -> tuple[LmHead, tuple[NamedArray, NamedArray]]:
            # XLA cancels this cast against the matmul's own. It keeps the gradient in float32.
            widened = replace(floats, weight=rounded.astype(head.weight.dtype))
            logits, backward = jax.vjp(to_logits, widened, chunk.hidden)
            losses, d_logits = _token_losses(logits, chunk, vocab_size, context)
            d_head, d_hidden = backward(d_logits)
            return jax.tree.map(jnp.add, sums, d_head), (losses, d_hidden)

        zeros = jax.tree.map(jnp.zeros_like, floats)
        d_head, (losses, d_hidden) = hax.scan(add_chunk, "chunk")(zeros, chunks)
        return losses, d_head, d_hidden

    losses, d_head, d_hidden = _on_each_replica(over_chunks, context, chunks)
    return jnp.sum(losses.array), (d_head, d_hidden)


def _on_each_replica(
    over_chunks: Callable[[ForwardContext, _Chunks], _Results],
    context: ForwardContext,
    chunks: _Chunks,
) -> _Results:
    """Each replica adds up the head's gradient over its own chunks, and so sends it only once."""
    rows = chunks.mask.axis_size("batch")
    replica = hax.Axis("replica", math.gcd(context.shard.replicas, rows))
    if replica.size == 1:
        return over_chunks(context, chunks)

    def constrain(x: NamedArray) -> NamedArray:  # A replica's rows are not split any further.
        return context.shard(x.rename({"batch": "own_rows"})).rename({"own_rows": "batch"})

    local = replace(context, shard=replace(context.shard, constrain=constrain))
    axes = (replica, hax.Axis("batch", rows // replica.size))
    split = _Chunks(*(x.unflatten_axis("batch", axes) for x in chunks))
    losses, d_head, d_hidden = hax.vmap(partial(over_chunks, local), replica)(split)
    d_head = hax.tree_util.tree_map(lambda x: x.sum(replica), d_head)
    return losses, d_head, d_hidden.rearrange(("chunk", ...)).flatten_axes(axes, "batch")


def _backward(
    context: ForwardContext,
    vocab_size: int,
    gradients: tuple[LmHead, NamedArray],
    cotangent: jax.Array,
) -> tuple[LmHead, _Chunks]:
    """The loss is a scalar, so all that is left is to scale the gradients."""
    d_head, d_hidden = jax.tree.map(lambda x: (x * cotangent).astype(x.dtype), gradients)
    return d_head, _Chunks(d_hidden, None, None)


_fused_loss.defvjp(_forward, _backward)


def _token_losses(
    logits: NamedArray, chunk: _Chunks, vocab_size: int, context: ForwardContext
) -> tuple[NamedArray, NamedArray]:
    """Each token's loss, and its gradient in the logits: the softmax minus the one-hot target."""
    # No constant is broadcast here, as `where` would: JAX 0.6 would store it, as large as the
    # logits, outside the loop over chunks.
    x = logits.array
    ids = jnp.arange(x.shape[-1])
    if len(ids) > vocab_size:  # Padding gets no probability.
        x = x + jnp.where(ids < vocab_size, 0, _LOWEST)
    log_normalizer = _logsumexp_in_one_pass(x) if context.is_gpu else jax.nn.logsumexp(x, axis=-1)
    targets = chunk.targets.array[..., None]
    one_hot = targets == ids
    # A one-hot mask, unlike a gather, works on each device's own slice of the vocabulary. An
    # accelerator fuses it into another pass over the logits, and a CPU doesn't.
    gathers = context.platform == "cpu" and context.shard.tensor == 1
    of_target = (jnp.take_along_axis(x, targets, -1) if gathers else x * one_hot).sum(-1)
    losses = jnp.where(chunk.mask.array, log_normalizer - of_target, 0)
    d_logits = (jnp.exp(x - log_normalizer[..., None]) - one_hot) * chunk.mask.array[..., None]
    return hax.named(losses, chunk.mask.axes), hax.named(d_logits, logits.axes)


@jax.custom_jvp
def _logsumexp_in_one_pass(x: jax.Array) -> jax.Array:
    """Over the last axis, as in the online softmax. The usual way reads `x` twice."""

    def combine(a: Sequence[jax.Array], b: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
        (max_a, sum_a), (max_b, sum_b) = a, b
        ratio = jnp.exp(-jnp.abs(max_a - max_b))
        total = jnp.where(max_a > max_b, sum_a + sum_b * ratio, sum_a * ratio + sum_b)
        return jnp.maximum(max_a, max_b), total

    empty = (_LOWEST, np.float32(0))
    largest, total = jax.lax.reduce((x, jnp.ones_like(x)), empty, combine, [x.ndim - 1])
    return largest + jnp.log(total)


_logsumexp_in_one_pass.defjvps(lambda dx, result, x: (dx * jnp.exp(x - result[..., None])).sum(-1))


def _split(
    hidden: NamedArray, tokens: NamedArray, supervised: NamedArray, context: ForwardContext
) -> _Chunks:
    """Cut along `position`, so that every chunk keeps the batch's sharding."""
    length = tokens.axis_size("position")
    rows = max(tokens.axis_size("batch") // context.shard.replicas, 1)
    count = min(math.ceil(rows * length / chunk_tokens(hidden.axis_size("embed"), context)), length)
    width = math.ceil(length / count)

    def cut(x: NamedArray) -> NamedArray:
        batch, _, *rest = x.array.shape
        padded = jnp.pad(x.array, [(0, 0), (0, count * width - length), *[(0, 0)] * len(rest)])
        pieces = padded.reshape(batch, count, width, *rest).swapaxes(0, 1)
        return context.shard(hax.named(pieces, ("chunk", *axis_names(x))))

    # Position i predicts token i + 1. The first token wraps around to the end, where it is masked.
    targets = hax.roll(tokens, -1, "position")
    mask = hax.roll(supervised, -1, "position")
    return _Chunks(cut(hidden.rearrange(("batch", "position", "embed"))), cut(targets), cut(mask))


def _pad_vocabulary(head: LmHead, context: ForwardContext) -> LmHead:
    """Pad to a size that tensor parallelism divides. Done here, the padding is never saved."""
    # cuBLAS wants each device's part aligned, and XLA would pad every chunk's logits for it.
    multiple = context.shard.tensor * (_CUBLAS_ALIGNMENT if context.is_gpu else 1)
    extra = -head.weight.axis_size("vocab") % multiple

    def pad(rows: NamedArray) -> NamedArray:
        widths = [(0, extra if name == "vocab" else 0) for name in axis_names(rows)]
        return hax.named(jnp.pad(rows.array, widths), axis_names(rows))

    return jax.tree.map(pad, head, is_leaf=is_named_array)


def _is_float(leaf: NamedArray) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)
