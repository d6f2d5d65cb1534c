"""cuDNN's flash attention, for NVIDIA GPUs from Ampere on, with packing, soft caps and dropout.

Packed examples are kept apart in one of two ways. By offsets, cuDNN takes each as a sequence of its
own, and skips the scores between them. By mask, it computes those, and a bias hides them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxproof.models.dropout import keep_at
from jaxproof.models.kernels import cudnn_calls
from jaxproof.models.kernels.choice import AttentionKernel
from jaxproof.models.kernels.cudnn_calls import (
    HIDDEN,
    LENGTH_MULTIPLE,
    Masking,
    Triple,
    score_bytes,
)
from jaxproof.models.kernels.inputs import (
    AttentionInputs,
    AttentionMask,
    checkpointed,
    pad_to_multiple,
)

# Older XLA doesn't tell cuDNN the number of tokens, so each segment takes a whole row's workspace.
_HAS_WORKSPACE_PER_SEGMENT = jax.__version_info__ < (0, 12, 1)
# The segments that the offsets have room for, on average over a device's rows. Each costs a row's
# log-sum-exp.
SEGMENTS_PER_ROW = 16 if _HAS_WORKSPACE_PER_SEGMENT else 32

_HEAD_MULTIPLE = 8
_MAX_SCORE_BYTES = 4 * 2**30


def cudnn_attention(inputs: AttentionInputs, kernel: AttentionKernel, precision: str) -> Array:
    """Attention with matmul operands in `precision`. Padding's output is finite, and no more."""
    batch, kv_heads, group, length, _ = inputs.query.shape
    mask = inputs.mask
    by_offsets = False
    if mask.packed is not None:
        mask = replace(mask, packed=pad_to_multiple(mask.packed, 1, LENGTH_MULTIPLE))
        # A model with dropout also validates by mask, since that is what its trial has checked.
        needs_bias = bool(mask.cap or mask.dropout)
        has_int32_offsets = inputs.query.size < 2**30  # They count elements.
        by_offsets = kernel.packs_by_offsets and has_int32_offsets and not needs_bias
    if inputs.seeds is None:
        mask = replace(mask, dropout=0.0)
    attend = partial(_attend_heads, _Options(length, precision, by_offsets))
    inputs = inputs._replace(mask=mask)

    has_scores = kernel.deterministic or mask.dropout > 0
    parts = _parts(kv_heads, score_bytes(batch * group, length)) if has_scores else 1
    if parts == 1:
        return attend(inputs)

    def split(x: Array) -> Array:
        return x.reshape(batch, parts, -1, *x.shape[2:]).swapaxes(0, 1)

    def attend_part(part: tuple[Array, ...]) -> Array:
        query, key, value, head_ids = part
        return attend(inputs._replace(query=query, key=key, value=value, head_ids=head_ids))

    qkv = map(split, (inputs.query, inputs.key, inputs.value))
    output = lax.map(attend_part, (*qkv, inputs.head_ids.reshape(parts, -1, group)))
    return output.swapaxes(0, 1).reshape(inputs.query.shape)


def workspace_bytes(
    kernel: AttentionKernel, query_shape: tuple[int, int, int, int, int], *, packed: bool
) -> int:
    """What the backward pass takes on a device, beside its operands and results.

    Only cuDNN on a GPU can tell XLA this, so a step that is compiled without one leaves it out.
    """
    rows, kv_heads, group, length, _ = query_shape
    sums = 3 * 4 * math.prod(query_shape)  # The gradients, in float32.
    if packed and kernel.packs_by_offsets and _HAS_WORKSPACE_PER_SEGMENT:
        sums *= SEGMENTS_PER_ROW
    if not kernel.deterministic:
        return sums
    scores = score_bytes(rows * group, length)
    return sums + scores * kv_heads // _parts(kv_heads, scores)


def _parts(kv_heads: int, bytes_per_kv_head: int) -> int:
    """In how many calls the KV heads are taken, so that the scores of one call are not too many."""
    fitting = (
        parts
        for parts in range(1, kv_heads)
        if kv_heads % parts == 0 and kv_heads // parts * bytes_per_kv_head <= _MAX_SCORE_BYTES
    )
    return next(fitting, kv_heads)


@dataclass(frozen=True)
class _Options:
    length: int  # Before padding.
    precision: str
    by_offsets: bool


class _Masks(NamedTuple):
    """The arrays from which the attention mask and the dropout mask are computed."""

    mask: AttentionMask
    seeds: Array | None
    head_ids: Array  # [heads]


def _attend_heads(options: _Options, inputs: AttentionInputs) -> Array:
    batch, kv_heads, group, length, head_size = inputs.query.shape

    def prepare(x: Array) -> Array:
        """As [batch, position, heads, head], which XLA sees is how the projection wrote it."""
        x = jnp.moveaxis(x, -2, 1).reshape(batch, length, -1, head_size).astype(options.precision)
        return pad_to_multiple(pad_to_multiple(x, 1, LENGTH_MULTIPLE), 3, _HEAD_MULTIPLE)

    qkv = (prepare(inputs.query), prepare(inputs.key), prepare(inputs.value))
    output = _attend(options, qkv, _Masks(inputs.mask, inputs.seeds, inputs.head_ids.ravel()))
    output = output[:, :length, :, :head_size].reshape(batch, length, kv_heads, group, head_size)
    return jnp.moveaxis(output, 1, -2).astype(inputs.query.dtype)


_Residuals = tuple[Triple, _Masks, Array, Array]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(options: _Options, qkv: Triple, masks: _Masks) -> Array:
    return _forward(options, qkv, masks)[0]


def _forward(options: _Options, qkv: Triple, masks: _Masks) -> tuple[Array, _Residuals]:
    batch = len(qkv[0])
    rate = masks.mask.dropout

    def call(masking: Masking) -> tuple[Array, Array]:
        output, log_sum_exp = cudnn_calls.forward(qkv, masking)
        if options.by_offsets:  # Both ways must give one shape.
            log_sum_exp = pad_to_multiple(log_sum_exp, 0, batch * SEGMENTS_PER_ROW)
        return output, log_sum_exp

    output, log_sum_exp = _with_masking(call, options, masks.mask, qkv[0])
    if rate:
        # cuDNN's own dropout counts its calls in the process, so no resume could repeat it. Instead
        # we attend to the kept keys alone, and weigh that by their share of the whole softmax.
        output, of_kept = cudnn_calls.forward(qkv, _without_dropped(options, masks, qkv[0]))
        share = jnp.exp(of_kept - log_sum_exp).swapaxes(1, 2)[..., None]
        output = (output * (share / (1 - rate))).astype(output.dtype)
    output, log_sum_exp = checkpointed((output, log_sum_exp))
    return output, (qkv, masks, output, log_sum_exp)


def _backward(options: _Options, residuals: _Residuals, d_output: Array) -> tuple[Triple, None]:
    qkv, masks, output, log_sum_exp = residuals
    query, key, value = qkv
    rate = masks.mask.dropout

    def call(qkv: Triple, masking: Masking) -> Triple:
        if masking.cap is not None:
            # XLA takes the cap from the forward call, which it can't find in another loop.
            return cudnn_calls.backward(qkv, masking, *cudnn_calls.forward(qkv, masking), d_output)
        rows = log_sum_exp[: len(query)] if masking.starts is None else log_sum_exp
        return cudnn_calls.backward(qkv, masking, output, rows, d_output)

    if not rate:
        return _with_masking(partial(call, qkv), options, masks.mask, query), None

    # A score's gradient is P * (dP - sum(O * dO)), where dP is 0 if it was dropped. So the first
    # term is a call for the kept keys with O = 0, and the second is one for all keys with V = 0.
    first = cudnn_calls.backward(
        qkv,
        _without_dropped(options, masks, d_output),
        jnp.zeros_like(output),
        log_sum_exp + jnp.log1p(-rate),  # This divides P by 1 - rate.
        d_output,
    )
    without_values = partial(call, (query, key, jnp.zeros_like(value)))
    second = _with_masking(without_values, options, masks.mask, query)
    return (first[0] + second[0], first[1] + second[1], first[2]), None


_attend.defvjp(_forward, _backward)


def _with_masking(
    call: Callable[[Masking], Any], options: _Options, mask: AttentionMask, query: Array
) -> Any:
    """The result of `call` with the fastest masking that is right for this batch and this layer."""

    def with_window(starts: Array | None) -> Any:
        return mask.with_static_window(
            options.length, lambda window: call(Masking(window, starts=starts))
        )

    def by_mask() -> Any:
        # The bias has the window too, since cuDNN before 9.10.2 can't take both.
        return call(_as_bias(_visible(mask, query), mask, query))

    if mask.packed is None:
        return by_mask() if mask.cap else with_window(None)
    if not options.by_offsets:
        return by_mask()
    starts, have_room = _segment_starts(mask.packed)
    return lax.cond(have_room, lambda: with_window(starts), by_mask)


def _segment_starts(positions: Array) -> tuple[Array, Array]:
    """`Masking.starts` for packed rows, and whether that had room for every segment."""
    batch, length = positions.shape
    indices = jnp.arange(length)
    # Each token of a row's padding has position 0. Together they make one more segment, since cuDNN
    # leaves whatever is in no segment unwritten, and a NaN there would reach the gradients.
    padding_starts = jnp.where(positions > 0, indices + 1, 0).max(axis=1, keepdims=True)
    started = jnp.cumsum((positions == 0) & (indices <= padding_starts), dtype=jnp.int32)
    segments = jnp.arange(batch * SEGMENTS_PER_ROW).reshape(batch, -1)
    starts = jnp.sum(started <= segments[..., None], axis=-1, dtype=jnp.int32)
    return starts, started[-1] <= segments.size


def _visible(mask: AttentionMask, query: Array) -> Array:
    """Which keys each query sees, as [batch or 1, 1, position, source]."""
    indices = jnp.arange(query.shape[1])
    return mask.visible(indices, indices)[:, None]


def _without_dropped(options: _Options, masks: _Masks, query: Array) -> Masking:
    """Hides what plain attention would drop, by each entry's index in [head, position, source].

    It is not computed before `query`, for which the output's gradient may stand in.
    """
    # Without this, XLA would compute all the layers' biases early, and keep them for the backward.
    seeds, _ = lax.optimization_barrier((masks.seeds, query))
    indices = jnp.arange(query.shape[1], dtype=jnp.uint32)
    rows = masks.head_ids.astype(jnp.uint32)[:, None] * options.length + indices
    keep = keep_at(seeds, rows[..., None] * options.length + indices, masks.mask.dropout)
    return _as_bias(keep & _visible(masks.mask, query), masks.mask, query)


def _as_bias(visible: Array, mask: AttentionMask, query: Array) -> Masking:
    return Masking(bias=jnp.where(visible, 0, HIDDEN).astype(query.dtype), cap=mask.cap)
