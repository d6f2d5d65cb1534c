"""A toy family with two unlike groups of layers, of which one has its own feed-forward."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import haliax as hax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from generation_helpers import greedy

import jaxproof
from helpers import LLAMA, edit_json, losses, tiny_config
from jaxproof.compat import axis_names
from jaxproof.convert.families import FAMILIES, parse_sizes
from jaxproof.convert.families.llama import Llama, in_block
from jaxproof.convert.tensor_files import open_tensors, write_file
from jaxproof.models.context import ForwardContext
from jaxproof.models.decoder import Decoder
from jaxproof.models.decoding import CachedDecoder
from jaxproof.models.feed_forward import feed_forward
from jaxproof.models.generation import Generator
from jaxproof.models.layers import Linear
from jaxproof.models.loss import cross_entropy
from jaxproof.models.specs import Window

TOY = LLAMA | {"family": "toy", "num_hidden_layers": 3, "initializer_range": 0.3}
TOKENS = np.random.RandomState(0).randint(40, size=(2, 9))


@dataclass(frozen=True)
class Router:
    """Each token becomes a mixture of a few learned vectors."""

    experts: int

    def weight_axes(self, embed_size):
        return {
            "router.weight": {"expert": self.experts, "embed": embed_size},
            "vectors.weight": {"embed": embed_size, "expert": self.experts},
        }


@feed_forward.register
def route(spec: Router, x, weights, name, context):
    gates = hax.nn.softmax(Linear(weights, f"{name}.router")(x, context), axis="expert")
    load = gates.mean(("batch", "position"))
    return Linear(weights, f"{name}.vectors")(gates, context), {"load": load}


class Toy(Llama):
    model_type = "toy"
    modules = (
        *Llama.modules,
        in_block("mlp.router", "mlp.router"),
        in_block("mlp.vectors", "mlp.vectors"),
    )

    def architecture(self):
        llama = super().architecture()
        (dense,) = llama.layer_groups()
        groups = (
            dense.part("dense", [0]),
            replace(dense, feed_forward=Router(experts=4)).part("routed", [1, 2]),
        )
        return replace(llama, groups=groups)


@pytest.fixture(autouse=True)
def _toy_family(monkeypatch):
    monkeypatch.setitem(FAMILIES, "toy", Toy)


def random_weights(architecture):
    random = np.random.RandomState(1)
    return {
        name: hax.named(random.normal(0, 0.5, tuple(axes.values())).astype("f"), tuple(axes))
        for name, axes in architecture.weight_axes().items()
    }


@partial(jax.jit, static_argnums=(0, 1))
def logits(architecture, unroll, weights):
    context = ForwardContext(seeds=jnp.uint32([1, 2]), unroll=unroll)
    return Decoder(architecture, weights).logits(hax.named(TOKENS, ("batch", "position")), context)


@pytest.mark.parametrize(
    ("kinds", "unroll"), [("aabaab", False), ("abbaab", False), ("abbaab", True)]
)
def test_splitting_a_model_into_groups_changes_nothing(kinds, unroll):
    """Windows, dropout and GPT-2's scaling go by a layer's index in the whole model."""
    sizes = LLAMA | {"num_hidden_layers": len(kinds), "attention_dropout": 0.3}
    whole = replace(
        parse_sizes(sizes).architecture(),
        window=Window(size=2, layers=(2, 4, 5)),
        scale_by_inverse_layer=True,
    )
    (blocks,) = whole.layer_groups()
    groups = tuple(
        blocks.part(kind, [n for n in blocks.layers if kinds[n] == kind]) for kind in "ab"
    )
    weights = random_weights(whole)
    split = {name: weight for name, weight in weights.items() if not name.startswith("blocks.")}
    for name, group in product(weights.keys() - split.keys(), groups):
        layers = weights[name].array[np.array(group.layers)]
        split[name.replace("blocks", group.name)] = hax.named(layers, axis_names(weights[name]))
    found = logits(replace(whole, groups=groups), unroll, split).array
    np.testing.assert_allclose(found, logits(whole, False, weights).array, atol=1e-5)


def test_an_objective_can_train_on_an_auxiliary_output():
    architecture = parse_sizes(TOY).architecture()
    tokens = hax.named(TOKENS, ("batch", "position"))
    supervised = hax.named(np.tile(np.arange(9) > 0, (2, 1)), tokens.axes)
    context = ForwardContext(rematerialize=True)

    @jax.jit
    def step(weights, coefficient):
        def objective(weights):
            decoder = Decoder(architecture, weights)
            hidden, auxiliary = decoder(tokens, context)
            assert list(auxiliary) == ["blocks.routed.load"]
            load = auxiliary["blocks.routed.load"]
            assert load.array.shape == (2, 4)  # The group's layers, and the experts.
            imbalance = jnp.square(load.array - 1 / 4).sum()
            loss = cross_entropy(decoder, hidden, tokens, supervised, context) / 16
            return loss + coefficient * imbalance, imbalance

        gradients, imbalance = jax.grad(objective, has_aux=True)(weights)
        return jax.tree.map(lambda w, g: w - 0.02 * g, weights, gradients), imbalance

    def imbalance_after_training(coefficient):
        weights = random_weights(architecture)
        for _ in range(30):
            weights, imbalance = step(weights, coefficient)
        return imbalance

    assert imbalance_after_training(10.0) < imbalance_after_training(0.0) / 4


@pytest.mark.slow(tiny=True)
def test_it_trains_exports_and_generates_with_the_kv_cache(tmp_path):
    config = tiny_config(tmp_path, model=TOY, train={"steps": 8})
    result = jaxproof.train(config, devices=jax.devices()[:1])
    assert losses(result.output)[-1] < losses(result.output)[0]
    names = {tensor.name for tensor in open_tensors([result.export / "model.safetensors"])}
    assert {name.removeprefix("model.layers.") for name in names if ".mlp." in name} == {
        *(f"0.mlp.{name}_proj.weight" for name in ("gate", "up", "down")),
        *(f"{layer}.mlp.{name}.weight" for layer in (1, 2) for name in ("router", "vectors")),
    }

    model = jaxproof.load(result.export)
    generator = Generator(CachedDecoder(model.architecture, model.weights))
    (generated,), _ = greedy(generator, [[1, 2, 3]], [12])
    uncached = model.logits([[1, 2, 3, *generated]])[0, 2:-1].argmax(axis=-1)
    assert generated == uncached.tolist()
    assert len(set(generated)) > 2


@pytest.mark.slow(tiny=True)
def test_lora_reaches_every_group_and_survives_pefts_format(tmp_path):
    lora = {"rank": 2, "targets": ["q_proj", "vectors"], "modules_to_save": ["input_layernorm"]}
    config = tiny_config(tmp_path, model=TOY, lora=lora)
    result = jaxproof.train(config, devices=jax.devices()[:1])
    model = jaxproof.load(result.export)
    trained = {name for name, weight in model.adapter.weights.items() if np.any(weight)}
    assert {name for name in trained if not name.endswith("lora_a")} == {
        *(f"blocks.{group}.attention.query.lora_b" for group in ("dense", "routed")),
        *(f"blocks.{group}.attention_norm.weight" for group in ("dense", "routed")),
        "blocks.routed.mlp.vectors.lora_b",
    }
    jaxproof.save(model, tmp_path / "merged", merge=True)
    merged = jaxproof.load(tmp_path / "merged")
    np.testing.assert_allclose(merged.logits(TOKENS), model.logits(TOKENS), atol=1e-4)

    # An adapter that PEFT put on the last layer alone: the second of its group.
    path = result.export / "adapter_model.safetensors"
    kept = [t for t in open_tensors([path]) if ".layers.2." in t.name or "lora" not in t.name]
    write_file(path, [replace(tensor, read=tensor.read().copy) for tensor in kept])
    edit_json(result.export / "adapter_config.json", layers_to_transform=[2])
    weights = jaxproof.load(result.export).adapter.weights
    assert weights["blocks.routed.attention.query.lora_b"].any((1, 2)).tolist() == [False, True]
    assert not weights["blocks.dense.attention.query.lora_b"].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": range(2, 3)}, "must cover the 3 layers"),
        ({"name": "blocks.dense"}, "distinct names"),
        ({"name": "experts"}, "under 'blocks'"),
    ],
)
def test_groups_that_do_not_make_a_model_are_refused(change, message):
    architecture = parse_sizes(TOY).architecture()
    dense, routed = architecture.groups
    with pytest.raises(ValueError, match=message):
        replace(architecture, groups=(dense, replace(routed, **change)))
