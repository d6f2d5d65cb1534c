"""The gated delta rule (Yang, Kautz and Hatamizadeh, 2024), a kind of linear attention.

Each head has a state S [key feature, value feature]. A token decays it, moves what it holds for the
token's key towards the token's value, and reads it with the token's query:

    S = decay * S
    S = S + outer(key, rate * (value - key @ S))
    output = query @ S

`one_token` is that. `in_chunks` gives the same with matmuls, and loops only from chunk to chunk.
"""

import re
from functools import partial
from typing import Any, NamedTuple

import haliax as hax
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxproof.models.context import ForwardContext
from jaxproof.models.kernels.inputs import pad_to_multiple


def chunk_size(platform: str) -> int:
    """A power of two. A longer chunk takes more arithmetic, but fewer steps and stored states."""
    return 64 if platform == "cpu" else 128


class DeltaInputs(NamedTuple):
    """A `group` of value heads shares each query and key.

    A token with a `rate` and a `log_decay` of 0 leaves the state as it is.
    """

    query: jax.Array  # [batch, kv_head, position, key], already scaled.
    key: jax.Array  # As `query`.
    value: jax.Array  # [batch, kv_head, group, position, value]
    rate: jax.Array  # The paper's beta: [batch, kv_head, group, position].
    log_decay: jax.Array  # As `rate`.
    restarts: jax.Array  # Where an example starts, from a state of zeros: [batch, 1, 1, position].


def gated_delta_rule(
    inputs: DeltaInputs, state: jax.Array, context: ForwardContext
) -> tuple[jax.Array, jax.Array]:
    """The outputs, which are like the values, and the last state.

    A state is float32 [batch, kv_head, group, key, value].
    """
    if inputs.rate.shape[-1] == 1:
        return one_token(inputs, state)
    return in_chunks(inputs, state, context)


def one_token(inputs: DeltaInputs, state: jax.Array) -> tuple[jax.Array, jax.Array]:
    # The one position stands in for the group.
    query, key = (x[..., None] for x in (inputs.query, inputs.key))
    state = jnp.where(inputs.restarts, 0, jnp.exp(inputs.log_decay))[..., None] * state
    error = inputs.value - (key * state).sum(-2, keepdims=True)
    state = state + key * (inputs.rate[..., None] * error)
    return (query * state).sum(-2, keepdims=True).astype(inputs.value.dtype), state


def in_chunks(
    inputs: DeltaInputs, state: jax.Array, context: ForwardContext
) -> tuple[jax.Array, jax.Array]:
    """What a chunk's tokens write to the state is the solution of a triangular system.

    In the products, i and j are tokens of a chunk, k and v are features, and g is the group.
    """
    matmul = partial(_matmul, context)
    size = chunk_size(context.platform)
    query, key, value = (_chunked(x, -2, size) for x in (inputs.query, inputs.key, inputs.value))
    rate, log_decay, restarts = (
        _chunked(x, -1, size) for x in (inputs.rate, inputs.log_decay, inputs.restarts)
    )

    # How much is left at token i of the chunk's first state, and of what token j wrote.
    example = jnp.cumsum(restarts, -1)
    total = jnp.cumsum(log_decay, -1)
    sees = jnp.tri(size, dtype=bool) & (example[..., :, None] == example[..., None, :])
    of_state = jnp.where(example == 0, jnp.exp(total), 0)
    of_token = jnp.exp(jnp.where(sees, total[..., :, None] - total[..., None, :], -jnp.inf))

    overlaps = matmul("ik,jk->ij", key, key, jnp.float32)[..., None, :, :]
    lower = rate[..., None] * of_token * overlaps * jnp.tri(size, k=-1)
    solver = _inverse(lower) * rate[..., None, :]
    from_values = matmul("gij,gjv->giv", solver, value)
    from_state = matmul("gij,jk->gik", solver * of_state[..., None, :], key)

    def step(state: jax.Array, chunk: tuple[jax.Array, ...]) -> Any:
        from_values, from_state, key, of_state, of_token = chunk
        rounded = state.astype(context.policy.matmul)
        written = from_values - matmul("gik,gkv->giv", from_state, rounded)
        added = matmul("jk,gjv->gkv", key, of_token[..., None] * written)
        return of_state[..., None, None] * state + added, (rounded, written)

    at_the_end = (of_state[..., -1], of_token[..., -1, :])
    state, (states, written) = jax.lax.scan(
        step, state, (from_values, from_state, key, *at_the_end)
    )

    scores = matmul("ik,jk->ij", query, key)[..., None, :, :] * of_token
    output = of_state[..., None] * matmul("ik,gkv->giv", query, states)
    output += matmul("gij,gjv->giv", scores, written)
    output = jnp.moveaxis(output.astype(value.dtype), 0, -3).reshape(
        *inputs.value.shape[:3], -1, value.shape[-1]
    )
    return output[..., : inputs.rate.shape[-1], :], state


def _chunked(x: jax.Array, axis: int, size: int) -> jax.Array:
    """Split the positions, along a negative `axis`, into chunks along a new first axis."""
    x = pad_to_multiple(x, axis, size)
    split = x.reshape(*x.shape[:axis], -1, size, *x.shape[x.ndim + axis + 1 :])
    return jnp.moveaxis(split, axis - 1, 0)


def _matmul(
    context: ForwardContext,
    spec: str,
    left: jax.Array,
    right: jax.Array,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """`context.matmul`, as an einsum over the last axes."""
    of_left, of_right, of_result = re.split(",|->", spec)
    leading = ("chunk", "batch", "kv_head")[len(of_left) - left.ndim :]
    operands = hax.named(left, (*leading, *of_left)), hax.named(right, (*leading, *of_right))
    return context.matmul(*operands, (*leading, *of_result), dtype).array


_exact_matmul = partial(jnp.matmul, precision="highest")


@jax.custom_vjp
def _inverse(lower: jax.Array) -> jax.Array:
    """The inverse of I + `lower`, which is strictly lower triangular, by halves.

    That is as stable as substitution. Unlike `solve_triangular`, XLA can partition it.
    """
    half = lower.shape[-1] // 2
    if half == 0:
        return jnp.ones_like(lower)
    diagonal = jnp.stack([lower[..., :half, :half], lower[..., half:, half:]], -3)
    first, second = jnp.unstack(_inverse(diagonal), axis=-3)
    corner = -_exact_matmul(_exact_matmul(second, lower[..., half:, :half]), first)
    return jnp.block([[first, jnp.zeros_like(first)], [corner, second]])


def _inverse_backward(inverse: jax.Array, cotangent: jax.Array) -> tuple[jax.Array]:
    return (-_exact_matmul(_exact_matmul(inverse.mT, cotangent), inverse.mT),)


_inverse.defvjp(lambda lower: (_inverse(lower),) * 2, _inverse_backward)
