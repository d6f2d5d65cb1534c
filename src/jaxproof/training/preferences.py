"""The losses of preference tuning, as functions of each pair's log-probabilities.

A user's own `objective.function` has the same form.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

_ALMOST_CERTAIN = -1e-7  # A log-probability of exactly 0 has infinite odds.


class Pairs(NamedTuple):
    """What a loss on preference pairs is given. Each array has one number for each pair."""

    chosen: jax.Array  # The log-probability of the chosen answer: the sum over its tokens.
    rejected: jax.Array
    chosen_tokens: jax.Array  # How many tokens that is.
    rejected_tokens: jax.Array
    reference_chosen: jax.Array | None  # As `chosen`, by the starting model. Only under `dpo`.
    reference_rejected: jax.Array | None
    # The cross-entropy of the prompt and the chosen answer, scaled so that the mean over a step's
    # pairs is the mean over those tokens.
    nll: jax.Array
    beta: float


def dpo(pairs: Pairs) -> jax.Array:
    """Direct preference optimization (Rafailov et al., 2023)."""
    chosen, rejected = rewards(pairs)
    return -jax.nn.log_sigmoid(chosen - rejected)


def orpo(pairs: Pairs) -> tuple[jax.Array, dict[str, jax.Array]]:
    """Odds ratio preference optimization (Hong et al., 2024). As in TRL, `nll` has the prompt."""
    chosen = _log_odds(pairs.chosen / pairs.chosen_tokens)
    rejected = _log_odds(pairs.rejected / pairs.rejected_tokens)
    return pairs.nll - pairs.beta * jax.nn.log_sigmoid(chosen - rejected), {"nll": pairs.nll}


def rewards(pairs: Pairs) -> tuple[jax.Array, jax.Array]:
    """The chosen and the rejected answer's. With no reference, from the mean log-probability."""
    if pairs.reference_chosen is None or pairs.reference_rejected is None:
        chosen = pairs.chosen / pairs.chosen_tokens
        rejected = pairs.rejected / pairs.rejected_tokens
    else:
        chosen = pairs.chosen - pairs.reference_chosen
        rejected = pairs.rejected - pairs.reference_rejected
    return pairs.beta * chosen, pairs.beta * rejected


def reward_metrics(pairs: Pairs) -> dict[str, jax.Array]:
    chosen, rejected = rewards(pairs)
    return {
        "accuracy": chosen > rejected,
        "margin": chosen - rejected,
        "chosen_reward": chosen,
        "rejected_reward": rejected,
    }


def _log_odds(log_prob: jax.Array) -> jax.Array:
    return log_prob - jnp.log(-jnp.expm1(jnp.minimum(log_prob, _ALMOST_CERTAIN)))
