"""The optimizers, and their learning-rate schedules."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import haliax as hax
import jax
import jax.numpy as jnp
import optax
from haliax import NamedArray

from jaxproof.config.schema import OptimizerConfig
from jaxproof.models.architecture import is_block_matrix, is_constant, is_matrix
from jaxproof.models.layers import Weights

States = dict[str, optax.OptState]


_ADAMW_RMS = 0.2  # The usual size of AdamW's update, which Muon's is scaled to.
_UNBOOSTED_WIDTH, _MAX_BOOST = 4096, 10  # For the trained rows of an embedding.
_SLOWER_ON_PAIRS = 30  # For AdamW that gives 1e-6, which is TRL's default for DPO and ORPO.
_LEARNING_RATES = {  # For a full fine-tune, and for LoRA.
    "adamw": (3e-5, 3e-4),
    "lion": (1e-5, 1e-4),
    "adafactor": (1e-3, 1e-2),
    "muon": (3e-5, 3e-4),
}


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    """The update rule, without its learning rate.

    The rate is an argument of each step, so the state has one structure under every schedule, and
    raising `steps` compiles nothing new.
    """

    betas: tuple[float, float]
    eps: float
    weight_decay: float
    max_grad_norm: float | None
    name: Literal["adamw", "lion", "adafactor", "muon"] = "adamw"
    weight_decay_on: Literal["matrices", "projections", "all"] = "matrices"

    @classmethod
    def from_config(cls, config: OptimizerConfig) -> Self:
        return cls(
            betas=config.betas,
            eps=config.eps,
            weight_decay=config.weight_decay,
            max_grad_norm=config.max_grad_norm,
            name=config.name,
            weight_decay_on=config.weight_decay_on,
        )

    def transform(self) -> optax.GradientTransformation:
        """From gradients to what is subtracted from the weights at a learning rate of 1."""
        limit = self.max_grad_norm
        return optax.chain(
            optax.stateless(partial(_clipped, limit)) if limit else optax.identity(),
            self._rule(),
            optax.add_decayed_weights(
                self.weight_decay, mask=lambda weights: {n: self._decays(n) for n in weights}
            ),
            optax.stateless(lambda updates, _: {n: _boosted(n, u) for n, u in updates.items()}),
        )

    def _rule(self) -> optax.GradientTransformation:
        match self.name:
            case "adamw":
                return self._adam()
            case "lion":
                return optax.scale_by_lion(*self.betas)
            case "adafactor":
                return _layerwise(lambda _: self._adafactor())
            case "muon":
                return _layerwise(lambda n: self._muon() if is_block_matrix(n) else self._adam())

    def _adam(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(*self.betas, eps=self.eps)

    def _adafactor(self) -> optax.GradientTransformation:
        momentum, decay = self.betas
        # Named, or a checkpoint would have one name for its count and the second moments'.
        average = {"momentum": optax.ema(momentum, debias=False)} if momentum else {}
        return optax.chain(
            optax.scale_by_factored_rms(decay_rate=decay, epsilon=self.eps),
            optax.clip_by_block_rms(1.0),
            optax.scale_by_param_block_rms(),
            optax.named_chain(*average.items()),
        )

    def _muon(self) -> optax.GradientTransformation:
        # With AdamW's scale, one learning rate serves the matrices and the other weights.
        def like_adamw(update: jax.Array, _: object) -> jax.Array:
            return _ADAMW_RMS * math.sqrt(max(update.shape)) * update

        return optax.chain(
            optax.contrib.scale_by_muon(
                beta=self.betas[0],
                eps=self.eps,
                weight_dimension_numbers=optax.contrib.MuonDimensionNumbers(),
            ),
            optax.stateless_with_tree_map(like_adamw),
        )

    def _decays(self, name: str) -> bool:
        match self.weight_decay_on:
            case "matrices":
                return is_matrix(name)
            case "projections":
                return is_block_matrix(name) or name == "output_embedding.weight"
            case "all":
                return not is_constant(name)


def _clipped(limit: float, gradients: Weights, _: object) -> Weights:
    """`optax.clip_by_global_norm` divides each gradient, and on a CPU XLA then stores a copy."""
    return optax.tree.scale(jnp.minimum(1, limit / optax.tree.norm(gradients)), gradients)


def _boosted(name: str, update: NamedArray) -> NamedArray:
    """Raises the learning rate of LoRA's trained embedding rows in a narrow model.

    A step moves a token's logit in proportion to the model's width. At the adapters' rate, a
    narrow model would not learn to end its turn within a short run.
    """
    if not name.endswith(".rows"):
        return update
    return update * min(max(_UNBOOSTED_WIDTH / update.axis_size("embed"), 1), _MAX_BOOST)


def default_learning_rate(
    config: OptimizerConfig, *, has_lora: bool, on_pairs: bool = False
) -> float:
    """Adapters start from zero and have few weights, so they need about ten times the rate."""
    full, adapters = _LEARNING_RATES[config.name]
    rate = adapters if has_lora else full
    return float(f"{rate / _SLOWER_ON_PAIRS:.2g}") if on_pairs else rate


def warmup_steps(config: OptimizerConfig, steps: int) -> int:
    return config.warmup_steps or math.ceil(config.warmup_ratio * steps)


def learning_rate(config: OptimizerConfig, step: int, steps: int) -> float:
    """The rate of the update that follows `step` others, in a run of `steps`.

    As in transformers, warm-up starts from zero and decay ends just after the last update.
    """
    peak, start = config.learning_rate, warmup_steps(config, steps)
    assert peak is not None, "a job's config has its rate resolved"
    if step < start:
        return peak * step / start
    if config.schedule == "wsd":
        start = max(start, steps - math.ceil(config.decay_fraction * steps))
    progress = max(0, step - start) / max(1, steps - start)
    match config.schedule:
        case "constant":
            remaining = 1.0
        case "linear" | "wsd":
            remaining = 1 - progress
        case "cosine":
            remaining = (1 + math.cos(math.pi * progress)) / 2
    return peak * (config.min_lr_ratio + (1 - config.min_lr_ratio) * remaining)


def _layerwise(
    rule_for: Callable[[str], optax.GradientTransformation],
) -> optax.GradientTransformation:
    """Apply `rule_for(name)` to each layer's matrix on its own, and to each expert's.

    Weights are stacked over layers, and Adafactor and Muon would take a stack for one tensor. A
    rule is given plain arrays, and its state is kept under the weight's name.
    """

    def init(weights: Weights) -> States:
        return {
            name: _named(_over_layers(rule_for(name).init, weight)(weight.array), weight)
            for name, weight in weights.items()
        }

    def update(gradients: Weights, states: States, weights: Weights) -> tuple[Weights, States]:
        updates, after = {}, {}
        for name, weight in weights.items():
            step = _over_layers(rule_for(name).update, weight)
            update, state = step(gradients[name].array, _unnamed(states[name]), weight.array)
            updates[name], after[name] = hax.named(update, weight.axes), _named(state, weight)
        return updates, after

    return optax.GradientTransformation(init, update)


def _stacked_axes(weight: NamedArray) -> int:
    return sum(axis.name in ("layer", "expert") for axis in weight.axes)


def _over_layers(function: Callable[..., Any], weight: NamedArray) -> Callable[..., Any]:
    for _ in range(_stacked_axes(weight)):
        function = jax.vmap(function)
    return function


def _named(state: optax.OptState, weight: NamedArray) -> optax.OptState:
    """An array that spans the weight, or one side of it, takes those axes and so their sharding."""
    layers, sides = weight.axes[: _stacked_axes(weight)], weight.axes[_stacked_axes(weight) :]
    spans = [weight.axes, *((*layers, side) for side in sides)]
    by_shape = {tuple(axis.size for axis in axes): axes for axes in spans}
    return jax.tree.map(
        lambda array: hax.named(array, axes) if (axes := by_shape.get(array.shape)) else array,
        state,
    )


def _unnamed(state: optax.OptState) -> optax.OptState:
    def is_named(leaf: Any) -> bool:
        return isinstance(leaf, NamedArray)

    return jax.tree.map(lambda x: x.array if is_named(x) else x, state, is_leaf=is_named)
