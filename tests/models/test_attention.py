"""The attention kernels against plain attention. Proof 9 has them on a mesh."""

from dataclasses import replace

import haliax as hax
import jax
import numpy as np
import pytest

from helpers import LLAMA
from jaxproof.config.schema import MeshConfig, OptimizerConfig
from jaxproof.convert.families import parse_sizes
from jaxproof.data.packing import PackedBatch
from jaxproof.distributed.sharding import Sharding
from jaxproof.models.context import ForwardContext
from jaxproof.models.kernels import dispatch
from jaxproof.models.kernels.choice import AttentionKernel
from jaxproof.models.kernels.inputs import KV_AXES, QUERY_AXES, AttentionMask
from jaxproof.models.kernels.trial import KernelTrial
from jaxproof.models.specs import Dropout, Window
from jaxproof.planning import attention
from jaxproof.training.optimizer import Optimizer
from jaxproof.training.step import Step

TRIAL = KernelTrial(
    backend=AttentionKernel("blocked"), precision="bfloat16", length=300, head_size=8, group=3
)


def scratch_bytes(name, length):
    trial = replace(TRIAL, backend=AttentionKernel(name), length=length, dropout=0.1)
    compiled = jax.jit(trial.results).lower(*trial.inputs()[0]).compile()
    return compiled.memory_analysis().temp_size_in_bytes


def test_memory_is_linear_in_the_length_forward_and_backward():
    short, long = (scratch_bytes("blocked", length) for length in (1024, 4096))
    assert long < 4 * short
    one_heads_scores = 4096 * 4096 * 4
    assert long < one_heads_scores / 4


@pytest.mark.parametrize("name", ["blocked", "splash"])
def test_bfloat16_with_a_window_in_every_layer(name):
    assert replace(TRIAL, backend=AttentionKernel(name), window=100).fault() is None


def test_tiles_that_no_token_sees_are_never_read():
    """A NaN that is only masked would still spread, through 0 * NaN."""
    query, value = np.ones((1, 1, 1, 512, 8), np.float32), np.ones((1, 1, 512, 8), np.float32)
    value[:, :, :128] = value[:, :, 384:] = np.nan
    arrays = map(hax.named, (query, np.ones_like(value), value), (QUERY_AXES, KV_AXES, KV_AXES))
    output = np.asarray(dispatch.attend(*arrays, AttentionMask(window=64), ForwardContext()).array)
    assert output[..., 256:384, :] == pytest.approx(1)


@pytest.mark.slow(tiny=True)
def test_a_step_on_a_mesh_has_the_gradients_of_the_plain_one():
    architecture = replace(
        parse_sizes(LLAMA | {"num_key_value_heads": 1}).architecture(),
        dropout=Dropout(attention=0.3),
        window=Window(size=50, layers=(1,)),
    )
    sharding = Sharding.over(jax.devices(), MeshConfig(tensor=2))
    step = Step(
        architecture=architecture,
        optimizer=Optimizer.from_config(OptimizerConfig()),
        sharding=sharding,
        precision="float32",
        rematerialize=True,
        micro_batch_size=1,
    )
    random, axes = np.random.RandomState(0), architecture.weight_axes()
    drawn = ((name, random.normal(0, 0.5, tuple(axes[name].values()))) for name in axes)
    weights = sharding.place_weights(architecture, drawn, np.float32)
    positions = np.arange(260, dtype=np.int32) % np.array([[260], [140]], np.int32)
    tokens = random.randint(40, size=positions.shape, dtype=np.int32)
    batch = step.split(PackedBatch(tokens, positions > 0, positions))
    found, expected = (
        jax.jit(each.gradients)(weights, batch, np.uint32(7))
        for each in (step, replace(step, attention="plain"))
    )
    for own, right in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(own, right, atol=1e-4 * np.abs(right).max())


def test_splash_lowers_to_mosaic_for_a_mesh_of_tpus():
    on_mesh = attention.kernel_on_mesh("splash", Sharding.over(jax.devices(), MeshConfig(tensor=2)))
    trial = replace(
        TRIAL,
        backend=replace(on_mesh, platform="tpu"),
        length=1024,
        head_size=64,
        window=300,
        in_some_layers=True,
        packed=True,
        cap=2.0,
    )
    lowered = jax.jit(trial.results).trace(*trial.inputs()[0]).lower(lowering_platforms=("tpu",))
    # Forward, the queries' gradient and the sources', each with the window and without.
    assert lowered.as_text().count("@tpu_custom_call") == 6
