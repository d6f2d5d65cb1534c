"""The feed-forward half of a block: its interface, and the dense MLP.

A kind of feed-forward has two parts. Its `FeedForwardSpec` is plain data, and names its weights.
Its computation is registered here for the spec's type, as `mlp` is. They are apart because an
`Architecture` holds the spec, and has to import without JAX.
"""

from collections.abc import Callable
from functools import partial, singledispatch
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from haliax import NamedArray

from jaxproof.models.context import ForwardContext
from jaxproof.models.layers import Linear, Weights
from jaxproof.models.specs import Activation, FeedForwardSpec, MlpSpec

_P = ParamSpec("_P")
_R = TypeVar("_R")

Auxiliary = dict[str, NamedArray]
"""Outputs beside the hidden state, by name, such as how many tokens went to each expert."""

ACTIVATIONS: dict[Activation, Callable[[jax.Array], jax.Array]] = {
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "gelu_fast": partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": partial(jax.nn.gelu, approximate=True),
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}


@singledispatch
def feed_forward(
    spec: FeedForwardSpec, x: NamedArray, weights: Weights, name: str, context: ForwardContext
) -> tuple[NamedArray, Auxiliary]:
    """From [batch, position, embed] to the same, and any auxiliary outputs.

    This layer's "up.weight" is `weights[f"{name}.up.weight"]`. A projection that goes through
    `Linear` gets mixed precision, sharding and LoRA.
    """
    raise TypeError(f"No feed-forward is registered for {type(spec).__name__}.")


@feed_forward.register
def mlp(
    spec: MlpSpec, x: NamedArray, weights: Weights, name: str, context: ForwardContext
) -> tuple[NamedArray, Auxiliary]:
    """`down(act(up(x)))`, or if gated `down(act(gate(x)) * up(x))`, which with SiLU is SwiGLU."""
    gate = Linear(weights, f"{name}.gate")(x, context) if spec.gated else None
    up = Linear(weights, f"{name}.up")(x, context)
    hidden = activate(spec.activation, context, up, gate)
    return Linear(weights, f"{name}.down")(hidden, context), {}


def activate(
    activation: Activation, context: ForwardContext, up: NamedArray, gate: NamedArray | None = None
) -> NamedArray:
    """`act(up)`, or with a gate `act(gate) * up`. It computes in float32, and keeps the dtype."""

    def act(x: NamedArray) -> NamedArray:
        return jax.tree.map(ACTIVATIONS[activation], x.astype(jnp.float32))

    def hidden(up: NamedArray, gate: NamedArray | None) -> NamedArray:
        return (act(up) if gate is None else act(gate) * up).astype(up.dtype)

    # These are a block's widest arrays, so the backward pass recomputes them.
    return recomputed_in(context, hidden)(up, gate)


def recomputed_in(context: ForwardContext, function: Callable[_P, _R]) -> Callable[_P, _R]:
    """`function`, which the backward pass runs again rather than save its intermediates."""
    # Between unrolled layers, XLA would merge the two runs, unless it is prevented.
    return jax.checkpoint(function, prevent_cse=context.unroll and not context.rematerialize)
