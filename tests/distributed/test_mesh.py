"""One model on meshes of every shape, and the meshes that are refused."""

import math
import re
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from helpers import GPT2, LLAMA, QWEN35
from jaxproof.checkpoint.store import Checkpoint, write_checkpoint
from jaxproof.config.schema import MeshConfig, OptimizerConfig
from jaxproof.convert.families import parse_sizes
from jaxproof.data.packing import Batch
from jaxproof.distributed import sharding as mesh
from jaxproof.distributed.sharding import MeshShape, Sharding, build_mesh
from jaxproof.io.errors import InputError
from jaxproof.models.lora import Lora
from jaxproof.models.specs import Dropout
from jaxproof.planning import workload
from jaxproof.training.optimizer import Optimizer
from jaxproof.training.state import fresh_state, to_arrays, trained_axes
from jaxproof.training.step import Step

ROWS, POSITIONS = 3, 10
# MeshShape that no other axis has, so that a shape says what an array is.
WIDE = LLAMA | {"hidden_size": 32, "head_dim": 14, "intermediate_size": 88, "vocab_size": 104}
MODELS = {
    "llama": (WIDE, None),
    "delta net": (QWEN35 | {"num_hidden_layers": 1}, None),
    "odd vocabulary": (GPT2 | {"vocab_size": 41}, None),
    "lora, one kv head": (
        WIDE | {"num_key_value_heads": 1},
        Lora(
            rank=3,
            alpha=6,
            targets=(
                ("blocks.attention.query", "blocks.attention.key"),
                ("blocks.attention.output",),
                ("blocks.mlp.down",),
            ),
        ),
    ),
}


def architecture_of(sizes):
    dropout = Dropout(embedding=0.1, attention=0.1, residual=0.1)
    return replace(parse_sizes(sizes).architecture(), dropout=dropout)


def step_on(model, sizes):
    architecture, lora = architecture_of(MODELS[model][0]), MODELS[model][1]
    config = MeshConfig(**MeshShape(*sizes)._asdict())
    sharding = Sharding.over(jax.devices()[: math.prod(sizes)]).fitted(architecture, config)
    return Step(
        architecture=architecture,
        optimizer=Optimizer.from_config(OptimizerConfig()),
        sharding=sharding,
        precision="float32",
        rematerialize=False,
        micro_batch_size=workload.even_micro_batch_size(ROWS, POSITIONS, sharding, None),
        lora=lora,
    )


def drawn(step, axes):
    random = np.random.RandomState(0)
    values = ((name, random.normal(0, 0.3, tuple(each.values()))) for name, each in axes.items())
    return step.sharding.place(axes, values, np.float32)


@cache
def gradients_on(model, sizes):
    """The compiled program, and the loss and gradients that it gives."""
    step, random = step_on(model, sizes), np.random.RandomState(0)
    tokens = random.randint(step.architecture.vocab_size, size=(ROWS, POSITIONS), dtype=np.int32)
    tokens[0, 1] = step.architecture.vocab_size - 1
    batch = step.split(Batch(tokens, np.tile(np.arange(POSITIONS) > 0, (ROWS, 1))))
    weights = drawn(step, trained_axes(step.architecture, step.lora))
    frozen = drawn(step, step.architecture.weight_axes()) if step.lora else None
    inputs = (weights, batch, np.uint32(7), frozen)
    compiled = jax.jit(step.gradients).lower(*inputs).compile()
    return compiled, jax.tree.leaves(compiled(*inputs))


@pytest.mark.slow(tiny=True)
@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        ("llama", (1, 1, 4)),
        ("llama", (2, 2, 1)),
        ("odd vocabulary", (1, 2, 2)),
        ("delta net", (1, 2, 2)),
        ("lora, one kv head", (2, 1, 2)),
    ],
)
def test_the_loss_and_gradients_are_those_of_one_device(model, sizes, capfd):
    (_, found), (_, expected) = gradients_on(model, sizes), gradients_on(model, (1, 1, 1))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    assert "Involuntary full rematerialization" not in capfd.readouterr().err


def test_tensor_splits_the_work_and_gathers_only_the_two_kv_heads():
    (split, _), (whole, _) = gradients_on("llama", (1, 1, 4)), gradients_on("llama", (1, 1, 1))
    held = [each.memory_analysis().argument_size_in_bytes for each in (split, whole)]
    assert held[0] < 0.27 * held[1]

    def shapes(compiled, operation):
        found = re.findall(rf"= f32\[([\d,]+)\]\S* {operation}\(", compiled.as_text())
        return [tuple(map(int, each.split(","))) for each in found]

    def products(compiled):
        return {size for shape in shapes(compiled, "dot") for size in shape}

    heads, mlp, logits = 4 * 14, 88, 104
    assert {heads, mlp, logits} <= products(whole)
    assert not {heads, mlp, logits} & products(split)
    assert split.cost_analysis()["flops"] < 0.4 * whole.cost_analysis()["flops"]
    assert all(shape[-2:] in [(POSITIONS, 28), (2, 14)] for shape in shapes(split, "all-gather"))


def test_a_checkpoint_holds_no_padding_and_restores_on_another_mesh(tmp_path):
    step, other = step_on("odd vocabulary", (1, 2, 2)), step_on("odd vocabulary", (2, 1, 2))
    weights = drawn(step, step.architecture.weight_axes())
    saved = to_arrays(fresh_state(step.architecture, weights, step.optimizer, step.sharding, 0))
    write_checkpoint(tmp_path / "step-0", saved, {}, {})
    restored = Checkpoint(tmp_path / "step-0").restore(to_arrays(other.template))

    assert restored["weights/token_embedding.weight"].shape == (41, 16)
    up = "weights/blocks.mlp.up.weight"
    shards = [each[up].addressable_shards[0].data.shape for each in (saved, restored)]
    assert shards == [(2, 32, 8), (2, 32, 16)]
    for name, array in saved.items():
        np.testing.assert_array_equal(restored[name], array, name)


@pytest.mark.parametrize(
    ("given", "width", "expected"),
    [
        ({}, 32, (1, 4, 1)),
        ({}, 30, (2, 2, 1)),
        ({}, 33, (4, 1, 1)),
        ({"tensor": 2}, 32, (1, 2, 2)),
        ({"tensor": 2}, 33, (2, 1, 2)),
        ({"data": 2}, 32, (2, 2, 1)),
        ({"fsdp": 1}, 32, (4, 1, 1)),
    ],
)
def test_the_sizes_that_are_left_out_fit_the_devices_and_the_model(given, width, expected):
    architecture = replace(architecture_of(LLAMA), embed_size=width)
    sharding = Sharding.over().fitted(architecture, MeshConfig(**given))
    assert tuple(sharding.config.model_dump().values()) == expected
    assert (sharding.size, sharding.replicas) == (4, expected[0] * expected[1])


@pytest.mark.parametrize(
    ("given", "sizes", "cause", "nearest"),
    [
        ({"tensor": 3}, {}, "tensor 3 doesn't divide the number of devices", (1, 1, 4)),
        ({"data": 2, "fsdp": 4}, {}, "data 2 x fsdp 4 x tensor 1 doesn't equal", (1, 4, 1)),
        ({"tensor": 4}, {"heads": 6}, "tensor 4 doesn't divide the model's 6 heads", (1, 2, 2)),
        ({"tensor": 2}, {"mlp_size": 25}, "doesn't divide the MLP's size, 25", (1, 4, 1)),
        ({"fsdp": 4}, {"embed_size": 18}, "fsdp 4 doesn't divide the model's width", (2, 2, 1)),
    ],
)
def test_a_refusal_names_meshes_that_work(given, sizes, cause, nearest):
    architecture = replace(architecture_of(LLAMA), **sizes)
    with pytest.raises(InputError, match=cause) as refusal:
        Sharding.over().fitted(architecture, MeshConfig(**given))
    named = re.findall(r"\{data: (\d), fsdp: (\d), tensor: (\d)\}", str(refusal.value))
    suggested = [MeshShape(*map(int, each)) for each in named]
    assert suggested[0] == MeshShape(*nearest)
    for each in suggested:
        Sharding.over().fitted(architecture, MeshConfig(**each._asdict()))


def test_tensor_stays_within_a_host(monkeypatch):
    monkeypatch.setattr(mesh, "Mesh", lambda grid, _: grid)
    devices = [SimpleNamespace(platform="gpu", process_index=each % 2) for each in range(8)]
    grid = build_mesh(devices, MeshShape(1, 2, 4))
    assert [[device.process_index for device in row] for row in grid[0]] == [[0] * 4, [1] * 4]
