"""The train state, which holds arrays and nothing else, and the names that it is stored under."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import equinox as eqx
import haliax as hax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from haliax import NamedArray
from jax.tree_util import DictKey, GetAttrKey

from jaxproof.checkpoint.arrays import state_digest
from jaxproof.convert.assets import ModelAssets
from jaxproof.convert.loading import ModelSource
from jaxproof.distributed.hosts import Hosts
from jaxproof.distributed.sharding import Sharding, axes_of
from jaxproof.models import dropout
from jaxproof.models.architecture import Architecture
from jaxproof.models.layers import Weights
from jaxproof.models.lora import Lora
from jaxproof.models.specs import Axes
from jaxproof.training.optimizer import Optimizer


class TrainState(eqx.Module):
    step: jax.Array  # Steps taken so far, with any that were skipped.
    weights: dict[str, NamedArray]  # Those that are trained: with LoRA, only the adapters.
    optimizer: optax.OptState
    key: jax.Array  # Seeds dropout. It never changes: each step derives its own seed from it.


def fresh_state(
    architecture: Architecture,
    weights: Weights,
    optimizer: Optimizer,
    sharding: Sharding,
    seed: int,
    lora: Lora | None = None,
) -> TrainState:
    """Step 0, on float32 `weights` that are on the mesh already. Their buffers are donated."""
    return _compiled_init(architecture, optimizer, sharding, lora)(weights, np.uint32(seed))


def trained_axes(architecture: Architecture, lora: Lora | None) -> dict[str, Axes]:
    return lora.weight_axes(architecture) if lora else architecture.weight_axes()


def trained_weights(
    source: ModelSource, assets: ModelAssets, sharding: Sharding, lora: Lora | None
) -> Weights:
    """The weights that a run from `source` trains, on the mesh, as they are before any step."""
    start = source.trained_weights(assets, has_lora=lora is not None)
    return sharding.place(trained_axes(assets.architecture, lora), start, np.float32)


def digest_of(weights: Weights, hosts: Hosts) -> str:
    return state_digest({name: weight.array for name, weight in weights.items()}, hosts)


@cache
def state_template(
    architecture: Architecture, optimizer: Optimizer, sharding: Sharding, lora: Lora | None = None
) -> TrainState:
    """A state whose leaves are only shapes, dtypes and shardings."""

    def blank() -> TrainState:
        weights = {name: hax.zeros(axes) for name, axes in trained_axes(architecture, lora).items()}
        return _initial_state(optimizer, weights, jnp.uint32(0))

    def placed(leaf: Any) -> Any:
        where = sharding.stored(axes_of(leaf))
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=where), leaf)

    return jax.tree.map(placed, jax.eval_shape(blank), is_leaf=lambda x: isinstance(x, NamedArray))


@jax.jit
def largest_value(state: TrainState) -> jax.Array:
    """The largest absolute weight, or infinity if any number in the state is not finite."""
    # On a CPU, `abs` and `isfinite` of whole arrays take several times as long, and a copy.
    sizes = [jnp.maximum(leaf.max(), -leaf.min()) for leaf in jax.tree.leaves(state.weights)]
    checks = [jnp.isfinite(jnp.sum(leaf * 0.0)) for leaf in jax.tree.leaves(state)]
    return jnp.where(jnp.stack(checks).all(), jnp.stack(sizes).max(), jnp.inf)


def shardings_of(template: TrainState) -> TrainState:
    return jax.tree.map(lambda leaf: leaf.sharding, template)


def to_arrays(state: TrainState) -> dict[str, Any]:
    """The state's leaves in order, under the names of the checkpoint format."""
    named = {
        "step": state.step,
        "weights": state.weights,
        "optimizer": state.optimizer,
        "key": state.key,
    }
    return {
        "/".join([part, *_labels(path)]): leaf
        for part, tree in named.items()
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def from_arrays(template: TrainState, arrays: Mapping[str, jax.Array]) -> TrainState:
    leaves = [arrays[name] for name in to_arrays(template)]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def _labels(path: tuple[Any, ...]) -> list[str]:
    """A path without its positions, so that rearranging the optax chain renames nothing."""
    named = [key for key in path if isinstance(key, DictKey | GetAttrKey)]
    return [str(key.key) if isinstance(key, DictKey) else key.name for key in named]


@cache
def _compiled_init(
    architecture: Architecture, optimizer: Optimizer, sharding: Sharding, lora: Lora | None
) -> Callable[[Weights, np.uint32], TrainState]:
    return jax.jit(
        lambda weights, seed: _initial_state(optimizer, weights, seed),
        out_shardings=shardings_of(state_template(architecture, optimizer, sharding, lora)),
        donate_argnums=0,
    )


def _initial_state(optimizer: Optimizer, weights: Weights, seed: jax.Array) -> TrainState:
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        weights=dict(weights),
        optimizer=optimizer.transform().init(weights),
        key=dropout.derive_seed(seed, 0),
    )
