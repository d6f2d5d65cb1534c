"""Runs a decoder on new tokens, with a KV cache for the earlier ones: prefill and decode.

A decode step reads every weight to compute one token, so its speed is that of the memory, and a
copy of a weight would cost more than its matmul. A scan over the stacked layers makes such copies.
So the layers are a Python loop, and where that loop runs depends on the device:

- On an accelerator, launches are what costs. The loop is traced into one program.
- On a CPU, compiling is what costs, and XLA copies even a static slice. The loop calls one compiled
  block for every layer, on views of the stacked weights.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import haliax as hax
import jax
import jax.numpy as jnp
import numpy as np
from haliax import NamedArray
from jax.sharding import NamedSharding, PartitionSpec, Sharding
from jax.typing import DTypeLike
from numpy.typing import NDArray

from jaxproof.compat import axis_names
from jaxproof.models.architecture import Architecture, is_block_matrix, is_matrix
from jaxproof.models.block import Memory
from jaxproof.models.compilation import CompilerOptions, compiler_options
from jaxproof.models.context import AxisNames, DtypePolicy, ForwardContext, Precision
from jaxproof.models.decoder import Decoder
from jaxproof.models.delta_net import DeltaNetCache
from jaxproof.models.kv_cache import KVCache
from jaxproof.models.layers import Weights
from jaxproof.models.rope import Span
from jaxproof.models.specs import DeltaNetSpec, HeadsSpec
from jaxproof.models.stack import unstack

Caches = dict[int, KVCache | DeltaNetCache]  # By layer. One that shares KV has none.

# More rows than this go to the platform's matmul kernel, which shares each load among them.
_MAX_MATVEC_ROWS = {"cpu": 4, "gpu": 1, "cuda": 1}

# With these, a multiplication and a sum become one vectorized loop. By default, XLA writes out the
# products, to sum them in a tree or in a library.
_CPU_OPTIONS: CompilerOptions = {
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_prefer_vector_width": 512,
}


class Chunk(NamedTuple):
    """Tokens for the cache's slots from `start` on.

    Shorter rows are padded on the left, so that all rows write to the same slots and end together.
    """

    tokens: jax.Array | NDArray[np.int32]  # [batch, position]
    padding: NDArray[np.int32]  # How many slots come before each row's first token: [batch].
    start: int
    # The slot after the last token so far. A long prompt's may lie beyond this chunk. What the
    # chunk has from here on is filler, which is overwritten before any token can see it.
    end: int


class CachedDecoder:
    """A model that is ready to generate. It shares the memory of the weights.

    `precision` is that of matmuls, activations and the cache. By default it is bfloat16 for weights
    in bfloat16, and otherwise float32.
    """

    def __init__(
        self, architecture: Architecture, weights: Weights, precision: Precision | None = None
    ):
        # The model's dtype is that of a projection, since an adapter may bring float32 embeddings.
        # If the projections are quantized, only the embedding is left to go by.
        name = next(filter(is_block_matrix, architecture.weight_axes()))
        matrix = jnp.asarray(weights.get(name, weights["token_embedding.weight"]).array)
        self.architecture = architecture
        self.precision = precision or ("bfloat16" if matrix.dtype == "bfloat16" else "float32")
        self.placement = matrix.sharding  # Of everything but the weights: whole on each device.
        if isinstance(self.placement, NamedSharding):
            self.placement = NamedSharding(self.placement.mesh, PartitionSpec())
        if self.precision == "bfloat16":  # Once, and not for every token.
            weights = {name: _rounded(name, weight) for name, weight in weights.items()}

        self._decoder = Decoder(architecture, weights)
        self.runs_on_host = _platform(self.placement) == "cpu" and self.placement.num_devices == 1
        self._layers = _split_layers(self._decoder, self._views) if self.runs_on_host else None

    def extend(self, chunk: Chunk, caches: Caches) -> tuple[jax.Array, Caches]:
        """The logits [batch, vocab] after the chunk, and the caches with it. `caches` are spent."""
        if self._layers is None:
            return _whole_program(self.placement, self.precision)(self._decoder, chunk, caches)
        stages = _cpu_stages(self.placement, self.precision)
        return stages.run(self._decoder, self._layers, chunk, caches)

    def empty_caches(self, batch: int, slots: int) -> Caches:
        def empty(spec: HeadsSpec | DeltaNetSpec) -> KVCache | DeltaNetCache:
            if isinstance(spec, DeltaNetSpec):
                return DeltaNetCache.empty(spec, batch, self.precision, self.placement)
            return KVCache.empty(spec, batch, slots, self.precision, self.placement)

        groups = enumerate(self.architecture.group_of_each_layer())
        return {layer: empty(group.attention) for layer, group in groups if group.kv_from is None}

    def _views(self, stacked: jax.Array) -> list[jax.Array]:
        """On a CPU, NumPy and JAX share memory in both directions, so this copies nothing."""
        return jax.device_put(list(np.asarray(stacked)), self.placement)


def _rounded(name: str, weight: NamedArray) -> NamedArray:
    is_float = jnp.issubdtype(weight.dtype, jnp.floating)
    return weight.astype(jnp.bfloat16) if is_float and is_matrix(name) else weight


def _platform(placement: Sharding) -> str:
    device: Any = next(iter(placement.device_set))
    return device.platform


class _Layer(NamedTuple):
    """A block and its index, flattened once, since that is slow to do for every token."""

    structure: Any
    arrays: list[jax.Array]
    cache: int  # The layer whose cache it uses.


def _split_layers(decoder: Decoder, split: Callable[[Any], Any] = jnp.unstack) -> list[_Layer]:
    layers = {}
    for blocks in decoder.blocks.values():
        group = blocks.group
        indices = hax.named(jnp.array(group.layers), "layer")
        for index, layer in zip(group.layers, unstack((blocks, indices), split), strict=True):
            arrays, structure = jax.tree.flatten(layer)
            cache = decoder.blocks[group.kv_from].group.layers[-1] if group.kv_from else index
            layers[index] = _Layer(structure, arrays, cache)
    return [layers[index] for index in sorted(layers)]


class _Stages:
    """The three parts of a forward pass, each under the given `jit`."""

    def __init__(self, placement: Sharding, precision: Precision, jit: Callable[..., Any]):
        policy = DtypePolicy(matmul=precision, activations=precision)
        context = _MatvecContext(precision=policy, platform=_platform(placement))
        self._embed = jit(partial(_embed, context))
        self._block = jit(partial(_block, context), static_argnums=0, donate_argnames="cache")
        self._head = jit(partial(_head, context))

    def run(
        self, decoder: Decoder, layers: list[_Layer], chunk: Chunk, caches: Caches
    ) -> tuple[jax.Array, Caches]:
        x, layer_inputs, span = self._embed(decoder, chunk)
        caches = dict(caches)
        for index, (structure, arrays, cache) in enumerate(layers):
            own_input = layer_inputs and layer_inputs[index]
            x, caches[cache] = self._block(structure, arrays, x, span, caches[cache], own_input)
        return self._head(decoder, x, chunk.end - chunk.start), caches


def _embed(
    context: ForwardContext, decoder: Decoder, chunk: Chunk
) -> tuple[NamedArray, list[NamedArray] | None, Span]:
    padding = jnp.asarray(chunk.padding)[:, None]
    slots = chunk.start + jnp.arange(chunk.tokens.shape[1])
    # As in a packed row, each position 0 starts an example, so nothing attends to the padding.
    positions = jnp.maximum(slots - padding, 0)
    axes = ("batch", "position")
    span = Span(chunk.start, (chunk.end - padding)[..., None], hax.named(positions, axes))
    return *decoder.embed(hax.named(chunk.tokens, axes), context, span), span


def _block(
    context: ForwardContext,
    structure: Any,
    arrays: list[jax.Array],
    x: NamedArray,
    span: Span,
    cache: Memory,
    layer_input: NamedArray | None,
) -> tuple[NamedArray, Memory]:
    block, layer = jax.tree.unflatten(structure, arrays)
    x, _, cache = block(x, layer.array, context, span, cache, layer_input)
    return x, cache


def _head(context: ForwardContext, decoder: Decoder, x: NamedArray, count: jax.Array) -> jax.Array:
    last = jnp.minimum(count, x.axis_size("position")) - 1
    hidden = decoder.final_norm(x["position", hax.dslice(last, 1)])
    return decoder.head(hidden, context)["position", 0].array


@functools.cache
def _whole_program(placement: Sharding, precision: Precision) -> Any:
    """`CachedDecoder.extend` as one jitted function of a `Decoder`, a chunk and the caches."""
    stages = _Stages(placement, precision, jax.jit)  # Under this `jit`, a block is traced once.

    def extend(decoder: Decoder, chunk: Chunk, caches: Caches) -> tuple[jax.Array, Caches]:
        return stages.run(decoder, _split_layers(decoder), chunk, caches)

    return _jit(placement, extend, donate_argnames="caches")


@functools.cache
def _cpu_stages(placement: Sharding, precision: Precision) -> _Stages:
    return _Stages(placement, precision, partial(_jit, placement))


def _jit(placement: Sharding, function: Callable[..., Any], **arguments: Any) -> Any:
    platform = _platform(placement)
    options = compiler_options(platform, placement.num_devices, deterministic=True)
    if platform == "cpu":
        options |= {name: value for name, value in _CPU_OPTIONS.items() if _is_known(name, value)}
    return jax.jit(function, out_shardings=placement, compiler_options=options, **arguments)


@functools.cache
def _is_known(name: str, value: bool | int | str) -> bool:
    """XLA's options come and go with its versions, and it refuses one that it doesn't have."""
    try:
        jax.jit(lambda: None).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


@dataclass(frozen=True, kw_only=True)
class _MatvecContext(ForwardContext):
    """Multiplies a few rows by a weight or a KV cache in one pass, widening each value as it comes.

    A CPU's matmul kernel would first repack that operand, which is most of its time. For a GPU's,
    XLA would write the LM head out in float32.
    """

    def matmul(
        self,
        left: NamedArray,
        right: NamedArray,
        out_axes: AxisNames,
        dtype: DTypeLike | None = None,
    ) -> NamedArray:
        summed = axis_names(right)[-1]
        rows = tuple(axis for axis in left.axes if axis.name not in axis_names(right))
        is_few = math.prod(axis.size for axis in rows) <= _MAX_MATVEC_ROWS.get(self.platform, 0)
        if summed in out_axes or not is_few:
            return super().matmul(left, right, out_axes, dtype)
        left, right = (x.astype(self.policy.matmul).astype(jnp.float32) for x in (left, right))
        # The barriers keep XLA from computing `left` again for each output, or the reverse.
        left = jax.lax.optimization_barrier(left)
        # The rows are inside the outputs, so that `right` is fetched from memory once.
        axes = (*right.axes[:-1], *rows, right.axes[-1])
        products = hax.broadcast_to(left, axes) * hax.broadcast_to(right, axes)
        result = jax.lax.optimization_barrier(products.sum(summed))
        return result.rearrange(out_axes).astype(dtype or self.policy.activations)
