"""What a step does differently for a GPU, run on the CPU against the usual step."""

from dataclasses import dataclass, replace
from functools import cache

import haliax as hax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from helpers import GPT2, LLAMA
from jaxproof.config.schema import MeshConfig, OptimizerConfig
from jaxproof.convert.families import parse_sizes
from jaxproof.data.packing import Batch
from jaxproof.distributed.sharding import Sharding
from jaxproof.models.compilation import compiler_options
from jaxproof.models.context import ActivationSharding, ForwardContext
from jaxproof.models.embedding import look_up
from jaxproof.models.lora import Lora
from jaxproof.models.loss import _logsumexp_in_one_pass
from jaxproof.models.specs import Dropout
from jaxproof.training.optimizer import Optimizer
from jaxproof.training.state import trained_axes
from jaxproof.training.step import Step

ROWS, POSITIONS = 8, 24
ADAPTER = Lora(rank=2, alpha=4, targets=(("blocks.mlp.up",),), tokens=(3, 5), dropout=0.1)
MODELS = {"gpt2": (GPT2 | {"vocab_size": 43}, None), "adapter": (LLAMA, ADAPTER)}


@dataclass(frozen=True, kw_only=True)
class AsOnAGpu(Step):
    def context(self, seeds=None):
        return replace(super().context(seeds), platform="gpu")


def step_and_inputs(model, kind=Step, devices=1, mesh=None, **choices):
    sizes, lora = MODELS[model]
    dropout = Dropout(embedding=0.1, attention=0.1, residual=0.1)
    architecture = replace(parse_sizes(sizes).architecture(), dropout=dropout)
    sharding = Sharding.over(jax.devices()[:devices]).fitted(architecture, mesh)
    step = kind(
        architecture=architecture,
        optimizer=Optimizer.from_config(OptimizerConfig()),
        sharding=sharding,
        micro_batch_size=ROWS // 2 // sharding.replicas,
        lora=lora,
        **{"precision": "float32", "rematerialize": False} | choices,
    )
    random = np.random.RandomState(0)

    def drawn(axes):
        values = ((name, random.normal(0, 0.2, tuple(own.values()))) for name, own in axes.items())
        return sharding.place(axes, values, np.float32)

    tokens = random.randint(architecture.vocab_size, size=(ROWS, POSITIONS), dtype=np.int32)
    batch = step.split(Batch(tokens, np.tile(np.arange(POSITIONS) > 2, (ROWS, 1))))
    frozen = drawn(architecture.weight_axes()) if lora else None
    return step, (drawn(trained_axes(architecture, lora)), batch, np.uint32(7), frozen)


def gradients(*args, **choices):
    step, inputs = step_and_inputs(*args, **choices)
    return jax.tree.leaves(jax.jit(step.gradients)(*inputs))


usual_gradients = cache(gradients)


def primitives(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for value in jax.tree.leaves(equation.params):
            if hasattr(value, "eqns"):
                yield from primitives(value)


def equations(name, *args, **choices):
    step, inputs = step_and_inputs(*args, **choices)
    found = primitives(jax.make_jaxpr(step.gradients)(*inputs))
    return [equation for equation in found if equation.primitive.name == name]


@pytest.mark.slow(tiny=True)
@pytest.mark.parametrize(
    ("model", "devices", "mesh", "rematerialize"),
    [
        ("gpt2", 4, MeshConfig(data=2, tensor=2), False),
        ("gpt2", 1, None, True),
        ("adapter", 4, MeshConfig(data=2, fsdp=2), "selective"),
    ],
)
def test_unrolled_layers_give_the_usual_gradients(model, devices, mesh, rematerialize):
    found = gradients(model, AsOnAGpu, devices, mesh, unroll=True, rematerialize=rematerialize)
    for ours, usual in zip(found, usual_gradients(model), strict=True):
        np.testing.assert_allclose(ours, usual, rtol=1e-4, atol=1e-6)


@pytest.mark.slow(tiny=True)
def test_weights_that_are_cast_once_give_float32_gradients_close_to_the_usual():
    found = gradients("gpt2", AsOnAGpu, precision="bfloat16", activations="bfloat16", unroll=True)
    assert {leaf.dtype.name for leaf in found} == {"float32"}
    ours, usual = (
        np.hstack([np.ravel(x) for x in each]) for each in (found, usual_gradients("gpt2"))
    )
    assert 0 < np.linalg.norm(ours[1:] - usual[1:]) < 0.03 * np.linalg.norm(usual[1:])


@pytest.mark.parametrize("model", MODELS)
def test_no_gradient_needs_atomic_additions(model):
    scatters = equations("scatter-add", model, AsOnAGpu)
    assert scatters
    assert all(scatter.params["unique_indices"] for scatter in scatters)


def test_selective_checkpointing_recomputes_no_projection():
    def projections(rematerialize):
        dots = equations("dot_general", "gpt2", rematerialize=rematerialize)
        return sum(dot.outvars[0].aval.ndim < 4 for dot in dots)

    assert projections("selective") == projections(False) < projections(True)


@pytest.mark.parametrize(("shape", "copies"), [((1, 1), 1), ((3, 67), 1), ((4, 50), 2)])
def test_an_embeddings_gradient_sums_each_rows_tokens(shape, copies):
    random = np.random.RandomState(0)
    ids = np.minimum(random.zipf(1.3, shape), 31)  # Two lie beyond the table.
    cotangent = random.randint(-9, 9, (*shape, 5)).astype(np.float32)
    context = ForwardContext(platform="gpu", shard=ActivationSharding(data=copies))

    def total(table):
        table, tokens = hax.named(table, ("vocab", "embed")), hax.named(ids, ("batch", "position"))
        return (look_up(table, tokens, context).array * cotangent).sum()

    expected = np.zeros((30, 5))
    np.add.at(expected, np.minimum(ids, 29), cotangent)
    np.testing.assert_array_equal(jax.jit(jax.grad(total))(jnp.zeros((30, 5))), expected)


def test_the_one_pass_logsumexp_is_the_usual_one():
    lowest = np.finfo(np.float32).min  # As the vocabulary's padding has.
    x = np.random.RandomState(0).normal(0, [[1], [30], [1e4], [1]], (4, 99)).astype(np.float32)
    x[3, :-1] = lowest
    np.testing.assert_allclose(_logsumexp_in_one_pass(x), jax.nn.logsumexp(x, -1), rtol=1e-6)
    gradient = jax.grad(lambda x: _logsumexp_in_one_pass(x).sum())(x)
    np.testing.assert_allclose(gradient, jax.nn.softmax(x), atol=1e-5)
    for bad in (np.nan, np.inf):
        assert not np.isfinite(_logsumexp_in_one_pass(np.float32([1, bad, 2])))


def test_compiler_options_suit_the_platform_and_yield_to_the_users_flags(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=true")
    options = compiler_options("gpu", deterministic=True)
    assert options["xla_gpu_deterministic_ops"]
    assert "xla_gpu_enable_triton_gemm" not in options
    assert "xla_gpu_deterministic_ops" not in compiler_options("gpu", deterministic=False)
    assert compiler_options("tpu", deterministic=True) == {}
