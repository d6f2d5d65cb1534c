"""Mixed precision with bfloat16 activations, against float32."""

from dataclasses import replace

import haliax as hax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters.partial_eval import dce_jaxpr

from helpers import GPT2, LLAMA
from jaxproof.convert.families import parse_sizes
from jaxproof.models.context import DtypePolicy, ForwardContext
from jaxproof.models.decoder import Decoder
from jaxproof.models.loss import cross_entropy
from jaxproof.models.specs import Dropout

BFLOAT16 = DtypePolicy(matmul="bfloat16", activations="bfloat16")
GEMMA3 = {"family": "gemma3_text", "head_dim": 8, "sliding_window": 50, "sliding_window_pattern": 2}
# Between them: both norms, biases, dropout, RoPE, QK-norm, a window, plain and flash attention.
CASES = {"gpt2": (GPT2, 30), "gemma3": (LLAMA | GEMMA3 | {"max_position_embeddings": 300}, 270)}
MINISTRAL3 = LLAMA | {"family": "ministral3", "head_dim": 8}  # It scales queries by position.


def loss_and_weights(sizes, length, **options):
    architecture = replace(
        parse_sizes(sizes).architecture(), dropout=Dropout(embedding=0.1, residual=0.1)
    )
    random = np.random.RandomState(0)
    weights = {
        name: hax.named(random.normal(0, 0.2, tuple(axes.values())).astype("f"), tuple(axes))
        for name, axes in architecture.weight_axes().items()
    }
    tokens = hax.named(random.randint(40, size=(3, length)), ("batch", "position"))
    supervised = hax.named(np.tile(np.arange(length) > 0, (3, 1)), tokens.axes)

    def loss(weights, precision):
        context = ForwardContext(precision=precision, seeds=jnp.uint32([1, 2, 3]), **options)
        decoder = Decoder(architecture, weights)
        return cross_entropy(decoder, decoder(tokens, context)[0], tokens, supervised, context)

    return loss, weights


def saved_for_backward(loss, weights, precision):
    """The shape and dtype of each array that the forward pass keeps, and the backward one reads."""
    backward = jax.eval_shape(lambda w: jax.vjp(lambda w: loss(w, precision), w)[1], weights)
    jaxpr = jax.make_jaxpr(lambda backward: backward(jnp.float32(1)))(backward).jaxpr
    read, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return [(each.aval.shape, each.aval.dtype.name) for each in read.invars]


@pytest.mark.slow(tiny=True)
@pytest.mark.parametrize("name", CASES)
def test_bfloat16_activations_stay_close_to_float32(name):
    loss, weights = loss_and_weights(*CASES[name])
    run = jax.jit(jax.value_and_grad(loss), static_argnums=1)
    value, gradients = run(weights, BFLOAT16)
    expected, expected_gradients = run(weights, "float32")
    assert value.dtype == jnp.float32
    assert value != expected
    assert float(value) == pytest.approx(float(expected), rel=1e-3)
    for key in weights:
        found, right = np.asarray(gradients[key].array), np.asarray(expected_gradients[key].array)
        assert found.dtype == np.float32
        if not key.endswith("key.bias"):  # Softmax ignores it, so its gradient is only rounding.
            assert np.linalg.norm(found - right) < 0.05 * np.linalg.norm(right), key


@pytest.mark.parametrize(("precision", "dtype"), [(BFLOAT16, "bfloat16"), ("bfloat16", "float32")])
def test_activation_checkpointing_saves_the_residual_stream_in_the_policys_dtype(precision, dtype):
    saved = saved_for_backward(*loss_and_weights(GPT2, 30, rematerialize=True), precision)
    assert [name for shape, name in saved if shape == (2, 3, 30, 16)] == [dtype]


@pytest.mark.parametrize(("precision", "is_wide"), [(BFLOAT16, False), ("bfloat16", True)])
@pytest.mark.parametrize("sizes", [CASES["gemma3"][0], MINISTRAL3], ids=["gemma3", "ministral3"])
def test_no_block_saves_a_float32_activation(sizes, precision, is_wide):
    """Only flash attention's log-sum-exp, one value for each query, stays float32."""
    saved = saved_for_backward(*loss_and_weights(sizes, 270), precision)
    by_layer = [(shape, name) for shape, name in saved if shape[:2] == (2, 3) and shape[-1] > 1]
    assert len(by_layer) > 8
    assert any(name == "float32" for _, name in by_layer) == is_wide
