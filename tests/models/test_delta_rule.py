"""The gated delta rule in chunks, against the recurrence that defines it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxproof.models.context import DtypePolicy, ForwardContext
from jaxproof.models.kernels.delta_rule import DeltaInputs, chunk_size, in_chunks, one_token

CHUNK = chunk_size("cpu")
LENGTH = 2 * CHUNK + 9
HEADS = (2, 2, 3)  # Rows, key heads, and the value heads of each.


def drawn(*, alike=False):
    random = np.random.RandomState(0)
    query, key = random.normal(size=(2, *HEADS[:2], LENGTH, 8))
    if alike:  # As for a repeated token. A power series for the inverse would overflow.
        key = 0.01 * key + 1
    restarts = np.zeros((2, 1, 1, LENGTH), bool)
    restarts[0, ..., [5, 6, CHUNK, 2 * CHUNK - 1]] = True  # The other row goes on from its state.
    floats = (
        query,
        key / np.linalg.norm(key, axis=-1, keepdims=True),
        random.normal(size=(*HEADS, LENGTH, 4)),
        random.uniform(0.99 if alike else 0, 1, (*HEADS, LENGTH)),
        -random.exponential(size=(*HEADS, LENGTH)) * [[1e-3], [0.1], [5]],
        random.normal(size=(*HEADS, 8, 4)),
    )
    return [each.astype(np.float32) for each in floats], restarts


def token_by_token(inputs, state):
    def step(state, position):
        axes = (-2, -2, -2, -1, -1, -1)
        token = [jnp.take(x, position[None], axis) for x, axis in zip(inputs, axes, strict=True)]
        return one_token(DeltaInputs(*token), state)[::-1]

    state, outputs = jax.lax.scan(step, state, jnp.arange(LENGTH))
    return jnp.moveaxis(outputs[..., 0, :], 0, -2), state


@partial(jax.jit, static_argnums=0)
def results(precision, floats, restarts):
    """The outputs, the last state and every gradient. Without a precision, by the recurrence."""

    def run(*floats):
        context = ForwardContext(precision=DtypePolicy(matmul=precision, activations=precision))
        rule = partial(in_chunks, context=context) if precision else token_by_token
        return rule(DeltaInputs(*floats[:-1], restarts), floats[-1])

    outputs, backward = jax.vjp(run, *floats)
    return *outputs, *backward(jax.tree.map(jnp.cos, outputs))


@pytest.mark.slow(tiny=True)
@pytest.mark.parametrize(
    ("precision", "alike", "tolerance"),
    [("float32", False, 2e-5), ("float32", True, 1e-4), ("bfloat16", False, 2e-2)],
)
def test_chunks_give_the_recurrence_and_its_gradients(precision, alike, tolerance):
    found, expected = (results(each, *drawn(alike=alike)) for each in (precision, None))
    for ours, exact in zip(found, expected, strict=True):
        assert np.linalg.norm(ours - exact) <= tolerance * np.linalg.norm(exact)
