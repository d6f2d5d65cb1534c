"""Objectives that are a function of log-probabilities: DPO, ORPO, and a user's own.

Each has two halves. `scores` runs the LM head, and `sums` applies the function to what that gave. A
step does both for each micro-batch. An evaluation scores all of its rows, and then sums once.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from haliax import NamedArray

from jaxproof.config.resolved import DEFAULT_BETA
from jaxproof.config.schema import ObjectiveConfig
from jaxproof.data.packing import MAX_PAIRS
from jaxproof.models.context import ForwardContext
from jaxproof.models.decoder import Decoder
from jaxproof.models.loss import token_log_probs
from jaxproof.training import preferences, user_functions
from jaxproof.training.objectives import DeviceBatch, NextTokenLoss, Objective, Sums

# The keys of metrics.jsonl and validation.jsonl, which a user's metric may not take.
_LOGGED = frozenset(
    "step loss learning_rate grad_norm tokens_per_second mfu skipped "  # noqa: SIM905
    "perplexity tokens data precision balancing_loss".split()
)
_SAMPLE_ROWS = 8


class Tokens(NamedTuple):
    """What a user's loss is given under `sft`. Each array is [row, position]."""

    log_probs: jax.Array  # Of the token at that position.
    ids: jax.Array
    mask: jax.Array  # The supervised tokens. The others' log-probabilities and losses mean nothing.


class PairScores(NamedTuple):
    """Sums over each example, as [row, example]. A row's examples are chosen and rejected by turns.

    The slots after a row's last pair have no reply tokens.
    """

    replies: jax.Array  # The log-probability of the supervised tokens.
    reply_tokens: jax.Array
    whole: jax.Array  # The same with the prompt.
    whole_tokens: jax.Array
    reference: jax.Array | None


@dataclass(frozen=True, kw_only=True)
class LogProbLoss(Objective):
    """`function` gives a loss for each token or pair, and may add a dict of metrics like it."""

    function: Callable[[Any], Any]
    # A user's function is known by what it computes, since its name and even its source may stay
    # the same while a constant that it reads changes.
    sample_losses: tuple[float, ...] = ()

    def __call__(
        self, model: Decoder, hidden: NamedArray, batch: DeviceBatch, context: ForwardContext
    ) -> tuple[jax.Array, Sums]:
        return self.sums(self.scores(model, hidden, batch, context))

    @abstractmethod
    def scores(
        self, model: Decoder, hidden: NamedArray, batch: DeviceBatch, context: ForwardContext
    ) -> Any:
        """Arrays whose first axis is the batch's rows."""

    @abstractmethod
    def cross_entropy(self, scores: Any) -> tuple[float, int]:
        """The summed next-token loss that an evaluation's perplexity is of, and its tokens."""

    @abstractmethod
    def sample_scores(self) -> Any:
        """Made-up scores, to try the function on. Checkpoints depend on their values."""

    @abstractmethod
    def _inputs(self, scores: Any) -> tuple[Any, jax.Array, Sums]:
        """The function's argument, which of its entries are not padding, and metrics of our own."""

    def losses(self, scores: Any) -> tuple[jax.Array, Sums, jax.Array]:
        """The loss and the metrics of each entry, with 0 for padding, and which are not padding."""
        argument, mask, metrics = self._inputs(scores)
        result = self.function(argument)
        losses, own = result if isinstance(result, tuple) else (result, {})
        _check_result(losses, own, mask.shape)

        def masked(values: jax.Array) -> jax.Array:
            return jnp.where(mask, values, 0).astype(jnp.float32)

        return masked(losses), {name: masked(each) for name, each in (metrics | own).items()}, mask

    def sums(self, scores: Any) -> tuple[jax.Array, Sums]:
        return jax.tree.map(jnp.sum, self.losses(scores)[:2])

    def means(self, scores: Any) -> tuple[float, dict[str, float]]:
        """The mean loss and metrics, from scores on the host."""
        losses, metrics, mask = jax.device_get(jax.jit(self.losses)(scores))

        def mean(values: Any) -> float:
            return float(np.sum(values, dtype=float) / mask.sum())

        return mean(losses), {name: mean(each) for name, each in metrics.items()}


@dataclass(frozen=True, kw_only=True)
class TokenLoss(LogProbLoss):
    """The mean of `function` over the supervised tokens."""

    def count(self, batch: DeviceBatch) -> jax.Array:
        return NextTokenLoss().count(batch)

    def scores(
        self, model: Decoder, hidden: NamedArray, batch: DeviceBatch, context: ForwardContext
    ) -> Tokens:
        log_probs = token_log_probs(model, hidden, batch.tokens, batch.supervised, context)
        return Tokens(log_probs, batch.tokens.array, batch.supervised.array)

    def cross_entropy(self, scores: Tokens) -> tuple[float, int]:
        return -float(np.sum(scores.log_probs, dtype=float)), int(np.sum(scores.mask))

    def sample_scores(self) -> Tokens:
        ids = jnp.arange(2 * _SAMPLE_ROWS).reshape(2, -1)
        return Tokens(-0.02 * (1 + ids) ** 2, ids, ids % _SAMPLE_ROWS > 0)

    def _inputs(self, scores: Tokens) -> tuple[Tokens, jax.Array, Sums]:
        # Padding gets a harmless value, at which the usual functions are finite.
        log_probs = jnp.where(scores.mask, scores.log_probs, -1.0)
        return scores._replace(log_probs=log_probs), scores.mask, {}


@dataclass(frozen=True, kw_only=True)
class PairLoss(LogProbLoss):
    """The mean of `function` over the preference pairs, in rows as `PackedPairs` lays them out."""

    beta: float
    has_reference: bool
    # The mean length of the step's chosen examples. If None, it is taken from the scores at hand.
    mean_tokens: jax.Array | None = None

    @property
    def needs_reference(self) -> bool:
        return self.has_reference

    def count(self, batch: DeviceBatch) -> jax.Array:
        return jnp.sum(_positions(batch).array == 1) // 2  # Padding has the position 0.

    def for_step(self, batch: DeviceBatch) -> Self:
        positions = _positions(batch).array
        is_chosen = (positions > 0) & (_example_numbers(positions) % 2 == 0)
        return replace(self, mean_tokens=jnp.sum(is_chosen) / self.count(batch))

    def scores(
        self, model: Decoder, hidden: NamedArray, batch: DeviceBatch, context: ForwardContext
    ) -> PairScores:
        positions = _positions(batch)
        is_predicted, is_reply = positions > 0, batch.supervised.array
        log_probs = token_log_probs(model, hidden, batch.tokens, is_predicted, context)
        # A masked sum, since a scatter would need atomic additions on a GPU.
        is_member = _example_numbers(positions.array)[..., None] == jnp.arange(2 * MAX_PAIRS)

        def by_example(values: Any, mask: jax.Array) -> jax.Array:
            return jnp.where(is_member & mask[..., None], values, 0.0).sum(axis=1)

        return PairScores(
            replies=by_example(log_probs[..., None], is_reply),
            reply_tokens=by_example(1.0, is_reply),
            whole=by_example(log_probs[..., None], is_predicted.array),
            whole_tokens=by_example(1.0, is_predicted.array),
            reference=None if batch.reference is None else batch.reference.array,
        )

    def cross_entropy(self, scores: PairScores) -> tuple[float, int]:
        total, tokens = (np.sum(each[:, ::2], dtype=float) for each in scores[:2])
        return -float(total), int(tokens)

    def sample_scores(self) -> PairScores:
        index = jnp.arange(2.0 * _SAMPLE_ROWS).reshape(-1, 2)
        tokens = 1 + 7 * index % 11
        replies = -tokens * (0.3 + 5 * index % 7 / 2)
        reference = replies * (0.5 + 3 * index % 13 / 12) if self.has_reference else None
        return PairScores(replies, tokens, replies - 9, tokens + 4, reference)

    def _inputs(self, scores: PairScores) -> tuple[preferences.Pairs, jax.Array, Sums]:
        is_pair = scores.reply_tokens.ravel()[::2] > 0

        def sides(array: jax.Array, padding: float) -> tuple[jax.Array, jax.Array]:
            """Padding gets a harmless value, at which the usual functions are finite."""
            chosen, rejected = jnp.where(is_pair, array.reshape(-1, 2).T, padding)
            return chosen, rejected

        mean_tokens = self.mean_tokens
        if mean_tokens is None:
            mean_tokens = sides(scores.whole_tokens, 0)[0].sum() / is_pair.sum()
        reference = None if scores.reference is None else sides(scores.reference, -1)
        pairs = preferences.Pairs(
            *sides(scores.replies, -1),
            *sides(scores.reply_tokens, 1),
            reference_chosen=reference[0] if reference else None,
            reference_rejected=reference[1] if reference else None,
            nll=-sides(scores.whole, -1)[0] / mean_tokens,
            beta=self.beta,
        )
        return pairs, is_pair, preferences.reward_metrics(pairs)


def objective_from_config(config: ObjectiveConfig) -> Objective:
    """A user's function is loaded and tried here, so that a mistake in it gets a short error."""
    own = user_functions.load(config.function) if config.function else None
    objective: LogProbLoss
    if config.needs_pairs:
        objective = PairLoss(
            function=own or (preferences.dpo if config.name == "dpo" else preferences.orpo),
            beta=config.beta or DEFAULT_BETA,
            has_reference=config.name == "dpo",
        )
    elif own:
        objective = TokenLoss(function=own)
    else:
        return NextTokenLoss()
    if own is None:
        return objective
    try:
        losses = jax.jit(lambda: objective.losses(objective.sample_scores())[0])()
    except Exception as error:
        raise user_functions.failure(own.name, "failed on a sample", error) from error
    return replace(objective, sample_losses=tuple(np.nan_to_num(losses).ravel().tolist()))


def sample_losses_of(objective: Objective) -> list[float]:
    """What a checkpoint records of a user's function, to recognize it by. Empty for our own."""
    return list(objective.sample_losses) if isinstance(objective, LogProbLoss) else []


def _positions(batch: DeviceBatch) -> NamedArray:
    assert batch.positions is not None, "rows of pairs are always packed"
    return batch.positions


def _example_numbers(positions: jax.Array) -> jax.Array:
    """For each token, the number of its example in its row."""
    return jnp.cumsum(positions == 0, axis=-1) - 1


def _check_result(losses: Any, metrics: Mapping[str, Any], shape: tuple[int, ...]) -> None:
    """A mean or a sum would broadcast without an error, and count the padding."""
    for name, values in [("the loss", losses), *metrics.items()]:
        if name in _LOGGED:
            raise ValueError(f"the logs have a {name!r} already. Rename that metric.")
        if getattr(values, "shape", None) != shape:
            found = getattr(values, "shape", type(values).__name__)
            raise ValueError(
                f"{name} should have a value for each entry of the input, {shape}, got {found}."
            )
