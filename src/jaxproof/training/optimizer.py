"""AdamW and its learning-rate schedules."""

import math
from dataclasses import dataclass
from typing import Self

import optax

from jaxproof.config.schema import OptimizerConfig
from jaxproof.models.architecture import is_matrix


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    """The update rule, less its learning rate.

    The rate is an argument of each step, so the state has one structure under every schedule, and
    raising `steps` compiles nothing new.
    """

    betas: tuple[float, float]
    eps: float
    weight_decay: float
    max_grad_norm: float | None

    @classmethod
    def from_config(cls, config: OptimizerConfig) -> Self:
        return cls(
            betas=config.betas,
            eps=config.eps,
            weight_decay=config.weight_decay,
            max_grad_norm=config.max_grad_norm,
        )

    def direction(self) -> optax.GradientTransformation:
        """From gradients to what is subtracted from the weights at a learning rate of 1."""
        limit = self.max_grad_norm
        return optax.chain(
            optax.clip_by_global_norm(limit) if limit else optax.identity(),
            optax.scale_by_adam(*self.betas, eps=self.eps),
            optax.add_decayed_weights(
                self.weight_decay, mask=lambda weights: {name: is_matrix(name) for name in weights}
            ),
        )


def learning_rate(config: OptimizerConfig, step: int, steps: int) -> float:
    """The rate of the update that follows `step` others, in a run of `steps`.

    As in transformers, warm-up starts from zero and decay ends just after the last update.
    """
    if step < config.warmup_steps:
        return config.learning_rate * step / config.warmup_steps
    start = config.warmup_steps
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
    return config.learning_rate * (config.min_lr_ratio + (1 - config.min_lr_ratio) * remaining)
