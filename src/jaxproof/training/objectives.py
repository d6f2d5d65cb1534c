"""What a train step minimizes. The step takes an objective as an argument."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from haliax import NamedArray

from jaxproof.models.context import ForwardContext
from jaxproof.models.decoder import Decoder
from jaxproof.models.loss import cross_entropy

Sums = dict[str, jax.Array]


class DeviceBatch(NamedTuple):
    """A batch on the mesh, as [micro_batch, batch, position], or one micro-batch of it."""

    tokens: NamedArray
    supervised: NamedArray  # The loss mask: which tokens the model is asked to predict.
    positions: NamedArray | None = None  # In packed rows, each token's place in its own example.
    reference: NamedArray | None = None  # For DPO, with `example` in place of `position`.


class Objective(Protocol):
    """A loss as a sum and a count, so that gradient accumulation gives the exact mean.

    It is part of the key of the compiled step, so it must be hashable, as a frozen dataclass is.
    """

    @property
    def needs_reference(self) -> bool:
        """Whether a batch must bring the log-probabilities of the model that the run began as."""
        return False

    def for_step(self, batch: DeviceBatch) -> Self:
        """This objective, with whatever its micro-batches need to know of the whole `batch`."""
        return self

    def count(self, batch: DeviceBatch) -> jax.Array:
        """What the sums are divided by, over all of a step's micro-batches."""

    def __call__(
        self, model: Decoder, hidden: NamedArray, batch: DeviceBatch, context: ForwardContext
    ) -> tuple[jax.Array, Sums]:
        """One micro-batch's summed loss, and sums of other metrics, whose means are logged.

        `hidden` is the model's last hidden state for `batch`.
        """


@dataclass(frozen=True)
class NextTokenLoss(Objective):
    """Supervised fine-tuning (SFT): the mean cross-entropy of the supervised tokens."""

    def count(self, batch: DeviceBatch) -> jax.Array:
        return jnp.sum(batch.supervised.array)

    def __call__(
        self, model: Decoder, hidden: NamedArray, batch: DeviceBatch, context: ForwardContext
    ) -> tuple[jax.Array, Sums]:
        return cross_entropy(model, hidden, batch.tokens, batch.supervised, context), {}
