"""Runs attention with the kernel that the context names, or by its plain definition."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import haliax as hax
import jax
import jax.numpy as jnp
from haliax import NamedArray
from jax.sharding import NamedSharding, PartitionSpec

from jaxproof.compat import axis_names
from jaxproof.models.context import ForwardContext
from jaxproof.models.kernels.choice import AttentionKernel
from jaxproof.models.kernels.cudnn import cudnn_attention
from jaxproof.models.kernels.flash_attention import block_size, flash_attention
from jaxproof.models.kernels.inputs import (
    KV_AXES,
    QUERY_AXES,
    AttentionInputs,
    AttentionMask,
    checkpointed,
)
from jaxproof.models.kernels.splash import splash_attention
from jaxproof.models.layers import soft_cap

_KernelFunction = Callable[[AttentionInputs], jax.Array]
_MAX_PLAIN_LENGTH = 256


def attend(
    query: NamedArray,
    key: NamedArray,
    value: NamedArray,
    mask: AttentionMask,
    context: ForwardContext,
) -> NamedArray:
    """softmax(QK^T)V over whole sequences. `query` is already scaled, and has the result's axes."""
    kernel = context.attention.for_heads_of(query.axis_size("head"))
    if is_plain(kernel, query.axis_size("position")):
        return checkpointed(plain_attention(query, key, value, mask, context))

    batch, kv_heads, group = map(query.axis_size, ("batch", "kv_head", "group"))
    inputs = AttentionInputs(
        query=query.rearrange(QUERY_AXES).array,
        key=key.rearrange(KV_AXES).array,
        value=value.rearrange(KV_AXES).array,
        mask=mask,
        seeds=context.seeds,
        head_ids=jnp.arange(kv_heads * group).reshape(kv_heads, group),
    )
    function = _kernel_function(kernel, context.policy.matmul)
    if kernel.layout is not None:
        function = _on_each_device(function, kernel.layout({"batch": batch, "kv_head": kv_heads}))
    return hax.named(function(inputs), QUERY_AXES).rearrange(axis_names(query))


def plain_attention(
    query: NamedArray,
    key: NamedArray,
    value: NamedArray,
    mask: AttentionMask,
    context: ForwardContext,
    start: int | jax.Array = 0,
) -> NamedArray:
    """Attention as it is defined, with every score in memory. The kernels are checked against it.

    With a KV cache there are more keys than queries, and the first query is at position `start`.
    """
    positions = start + jnp.arange(query.axis_size("position"))
    visible = mask.visible(positions, jnp.arange(key.axis_size("source")))

    score_axes = ("batch", "kv_head", "group", "position", "source")
    # With the operands in this order, neither the scores nor their gradient need transposing.
    axes = axis_names(query)
    query, key, value = map(hax.rearrange, (query, key, value), (QUERY_AXES, KV_AXES, KV_AXES))
    scores = soft_cap(context.matmul(query, key, score_axes, jnp.float32), mask.cap)
    masked = jnp.where(visible[:, None, None], scores.array, -jnp.inf)
    probabilities = hax.nn.softmax(hax.named(masked, scores.axes), axis="source")
    if mask.sinks is not None:
        kept = jax.nn.sigmoid(jax.nn.logsumexp(masked, -1) - mask.sinks[..., None])
        probabilities = probabilities * hax.named(kept, score_axes[:-1])
    dropped = context.dropout(probabilities, mask.dropout)
    return context.matmul(dropped, value, QUERY_AXES).rearrange(axes)


def is_plain(kernel: AttentionKernel, length: int) -> bool:
    """Whether `attend` runs plain attention at this length.

    `blocked` does on a short sequence, which has too few tiles to skip for its loops to pay.
    """
    is_short = length <= _MAX_PLAIN_LENGTH or length < 2 * block_size(kernel.platform)
    return kernel.name == "plain" or (kernel.name == "blocked" and is_short)


def _kernel_function(kernel: AttentionKernel, precision: str) -> _KernelFunction:
    if kernel.name == "cudnn":
        return partial(cudnn_attention, kernel=kernel, precision=precision)
    if kernel.name == "splash":
        return partial(splash_attention, precision=precision, interpret=kernel.platform != "tpu")
    return partial(flash_attention, precision=precision, max_block=block_size(kernel.platform))


def _on_each_device(function: _KernelFunction, layout: NamedSharding) -> _KernelFunction:
    """XLA can't partition a custom kernel, so `shard_map` gives each device its own part.

    That needs no communication, since attention mixes neither sequences nor heads.
    """
    by_batch_and_head = layout.spec
    by_batch, by_head = map(PartitionSpec, layout.spec)

    def mapped(inputs: AttentionInputs) -> jax.Array:
        mask = jax.tree.map(lambda x: by_batch if x.ndim else PartitionSpec(), inputs.mask)
        if mask.sinks is not None:
            mask = replace(mask, sinks=by_head)
        specs = AttentionInputs._make((*[by_batch_and_head] * 3, mask, by_batch, by_head))
        return jax.shard_map(
            function,
            mesh=layout.mesh,
            in_specs=(specs,),
            out_specs=by_batch_and_head,
            check_vma=False,
        )(inputs)

    return mapped
