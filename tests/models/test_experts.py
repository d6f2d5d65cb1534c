"""Mixtures of experts and attention sinks. The proofs and `test_parity.py` hold them to torch."""

import re
from dataclasses import replace
from functools import cache

import haliax as hax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxproof
from helpers import LLAMA, curve, tiny_config
from jaxproof.config.schema import LoraConfig, MeshConfig, ObjectiveConfig, OptimizerConfig
from jaxproof.convert.adapters import lora_from_config
from jaxproof.convert.families import parse_sizes
from jaxproof.data.packing import Batch, PackedBatch
from jaxproof.distributed.sharding import Sharding
from jaxproof.io.errors import InputError
from jaxproof.models.context import ForwardContext
from jaxproof.models.kernels import dispatch
from jaxproof.models.kernels.choice import AttentionSpec, choose_kernel
from jaxproof.models.kernels.grouped import Grouping, mixture
from jaxproof.models.kernels.inputs import KV_AXES, QUERY_AXES, AttentionMask
from jaxproof.planning.attention import kernel_on_mesh
from jaxproof.planning.estimates import flops_per_token
from jaxproof.planning.workload import with_balancing
from jaxproof.training.log_prob_losses import objective_from_config
from jaxproof.training.optimizer import Optimizer
from jaxproof.training.step import Step

EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "num_hidden_layers": 1}
MIXTRAL = LLAMA | EXPERTS | {"family": "mixtral"}
GPT_OSS = LLAMA | EXPERTS | {"family": "gpt_oss", "head_dim": 4}


def normal(*shape):
    return np.random.RandomState(sum(shape)).normal(0, 0.3, shape).astype(np.float32)


def assert_close(found, expected):
    for pair in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("grouping", "sizes"),
    [
        (Grouping((4,)), [4] * 5),
        (Grouping((4,), unrolled=6), [4] * 6),
        (Grouping((2, 4, 5)), [2, 2, 4, 5, 5]),
    ],
)
def test_no_token_is_dropped_and_only_tiles_with_tokens_are_computed(grouping, sizes):
    # One expert has every token, one has none, one fills a tile exactly, and one has the last.
    chosen = np.zeros((4, 11), bool)
    chosen[0], chosen[2, 1:9:2], chosen[3, -1] = True, True, True
    tiles = []

    def expert(weights, x, gates):
        jax.debug.callback(lambda: tiles.append(len(x)))
        return jnp.tanh(x @ weights["w"]) * gates[:, None]

    def tiled(w, x, gates):
        return mixture(expert, grouping, {"w": w}, x, gates, chosen)

    def dense(w, x, gates):
        return (jnp.tanh(x @ w) * (gates * chosen)[..., None]).sum(0)

    def results(function):
        w, x, gates = map(jnp.asarray, (normal(4, 5, 5), normal(11, 5), normal(4, 11)))
        output, backward = jax.vjp(function, w, x, gates)
        return output, backward(1 - x)

    assert_close(*jax.jit(lambda: (results(tiled), results(dense)))())
    jax.effects_barrier()
    assert sorted(tiles) == sorted(2 * sizes)  # Forward and backward.


@pytest.mark.slow(tiny=True)
def test_flash_attention_has_sinks_on_a_mesh():
    sharding = Sharding.over(jax.devices()[:2], MeshConfig(tensor=2))
    context = ForwardContext(attention=kernel_on_mesh("blocked", sharding, deterministic=True))
    inputs = (normal(1, 2, 3, 260, 4), normal(1, 2, 260, 4), 1 + normal(1, 2, 260, 4), normal(2, 3))

    def results(attend):
        def output(query, key, value, sinks):
            named = map(hax.named, (query, key, value), (QUERY_AXES, KV_AXES, KV_AXES))
            return attend(*named, AttentionMask(window=9, sinks=5 * sinks), context).array

        found, backward = jax.vjp(output, *inputs)
        return found, backward(inputs[0])

    assert_close(*jax.jit(lambda: (results(dispatch.attend), results(dispatch.plain_attention)))())


@pytest.mark.parametrize(("platform", "fused"), [("gpu", "cudnn"), ("tpu", "splash")])
def test_a_kernel_without_sinks_is_not_chosen(platform, fused):
    job = {"platform": platform, "capability": (9, 0), "precision": "bfloat16", "seq_len": 256}
    specs = [
        AttentionSpec(architecture=architecture_of(each), **job) for each in (MIXTRAL, GPT_OSS)
    ]
    assert list(map(choose_kernel, specs)) == [fused, "blocked"]


def architecture_of(sizes):
    return parse_sizes(sizes).architecture()


def rows_of(*rows):
    """Examples of these lengths, each with its own tokens. A row has 12, the rest being padding."""
    tokens, positions = np.zeros((2, len(rows), 12), np.int32)
    for index, lengths in enumerate(rows):
        own = np.concatenate([np.arange(length) for length in lengths])
        positions[index, : len(own)] = own
        tokens[index, : len(own)] = (own + 1) * np.repeat(lengths, lengths) % 40
    return PackedBatch(tokens, positions > 1, positions)


def step_for(architecture, **mesh):
    devices = jax.devices()[: 4 if mesh else 1]
    return Step(
        architecture=architecture,
        optimizer=Optimizer.from_config(OptimizerConfig()),
        sharding=Sharding.over(devices).fitted(architecture, MeshConfig(**mesh)),
        precision="float32",
        rematerialize=bool(mesh),
        micro_batch_size=4,
    )


@cache
def gradients(rows, objective="sft", micro_batch_size=4, **mesh):
    """Of a step on `rows_of(*rows)`, which is not packed if it needn't be."""
    architecture = with_balancing(architecture_of(GPT_OSS), 0.5)
    step = replace(
        step_for(architecture, **mesh),
        micro_batch_size=micro_batch_size,
        objective=objective_from_config(ObjectiveConfig(name=objective)),
    )
    values = ((name, normal(*axes.values())) for name, axes in architecture.weight_axes().items())
    weights = step.sharding.place_weights(architecture, values)
    batch = rows_of(*rows)
    if all(len(row) == 1 for row in rows):
        batch = Batch(batch.tokens, batch.supervised)
    if mesh:
        shard = weights["blocks.mlp.experts.up.weight"].array.addressable_shards[0].data
        assert shard.shape[1] == 4 // mesh["expert"]
    return jax.device_get(jax.jit(step.gradients)(weights, step.split(batch), np.uint32(0)))


APART = ((3,), (7,), (4,), (6,))
PACKED = ((3, 7), (4, 6))


@pytest.mark.slow(tiny=True)
def test_packing_micro_batches_and_the_mesh_change_no_loss_or_gradient():
    packed = ((3, 7), (4,), (6,))
    assert_close(gradients(packed, micro_batch_size=1, expert=2, tensor=2), gradients(APART))


@pytest.mark.slow(tiny=True)
def test_an_objective_on_pairs_has_the_same_balancing_loss():
    (loss, metrics), _ = gradients(PACKED, "orpo", micro_batch_size=1)
    balancing = gradients(APART)[0][1]["balancing_loss"]
    assert metrics["balancing_loss"] == pytest.approx(balancing, rel=1e-5)
    assert loss > 0.5 * balancing > 0.9


@pytest.mark.slow(tiny=True)
def test_lora_on_experts_resumes_to_the_bit_and_merges(tmp_path):
    def train(name, steps):
        config = tiny_config(
            tmp_path,
            model=MIXTRAL | {"initializer_range": 0.3},
            output=str(tmp_path / name),
            lora={"rank": 2, "targets": ["w1", "w2", "w3"]},
            objective={"balancing": 0.1},
            mesh={"fsdp": 2, "expert": 2},
            train={"steps": steps},
            data={"validation": None},
        )
        return jaxproof.train(config)

    whole, _, resumed = train("whole", 4), train("resumed", 2), train("resumed", 4)
    files = [run.export / "adapter_model.safetensors" for run in (whole, resumed)]
    assert files[0].read_bytes() == files[1].read_bytes()
    assert all(line["balancing_loss"] > 1.9 for line in curve(whole.output))

    model = jaxproof.load(whole.output)
    assert model.adapter.weights["blocks.mlp.experts.down.lora_b"].any((0, 2, 3)).all()
    jaxproof.save(model, tmp_path / "merged", merge=True)
    assert_close(jaxproof.load(tmp_path / "merged").logits([[1, 2, 3]]), model.logits([[1, 2, 3]]))


@pytest.mark.slow(tiny=True)
def test_a_step_makes_no_copy_of_frozen_experts():
    hf_config = parse_sizes(MIXTRAL | {"num_hidden_layers": 3})
    lora = lora_from_config(LoraConfig(rank=2), hf_config)
    text = replace(step_for(hf_config.architecture()), lora=lora).lower(4, 8).as_text()
    stacks = re.findall(r"dynamic_update_slice.* -> tensor<(3x4x\d+x\d+)x", text)
    assert "3x4x24x2" in stacks  # The gradient of an adapter's B, as [layer, expert, mlp, rank].
    assert "3x4x24x16" not in stacks


def test_muon_takes_each_expert_as_a_matrix():
    transform = Optimizer.from_config(OptimizerConfig(name="muon", max_grad_norm=None)).transform()

    @jax.jit
    def update(weight):
        weights = {"blocks.mlp.up.weight": weight}
        return transform.update(weights, transform.init(weights), weights)[0]

    experts = hax.named(normal(1, 2, 6, 4), ("layer", "expert", "mlp", "embed"))
    assert_close(update(experts)["blocks.mlp.up.weight"]["expert", 1], update(experts["expert", 1]))


def test_flops_count_only_the_active_experts():
    dense = architecture_of(LLAMA | {"num_hidden_layers": 1, "intermediate_size": 2 * 24})
    router = 6 * 4 * 16
    assert flops_per_token(architecture_of(MIXTRAL), 8) == flops_per_token(dense, 8) + router


@pytest.mark.parametrize(
    ("model", "sections", "message"),
    [
        (
            LLAMA,
            {"objective": {"balancing": 0.1}},
            "objective.balancing: this model has no experts",
        ),
        (LLAMA, {"mesh": {"expert": 2}}, "expert is 2, but this model has no experts"),
        (MIXTRAL | {"num_local_experts": 3}, {"mesh": {"expert": 2}}, "the model's 3 experts"),
        (MIXTRAL, {"lora": {"dropout": 0.1}}, "lora.dropout: experts don't support it"),
        (MIXTRAL, {"lora": {"targets": ["gate"]}}, "gate is not one of the linear layers"),
    ],
)
def test_what_can_not_be_honored_is_refused(tmp_path, model, sections, message):
    with pytest.raises(InputError, match=message):
        jaxproof.train(tiny_config(tmp_path, model=model, **sections))
