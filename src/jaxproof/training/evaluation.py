"""The mean loss of a model over some data, without dropout.

A `Step` says how the model is run: its precision, attention kernel, mesh and micro-batch.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import jax
import numpy as np

from jaxproof.config.schema import OptimizerConfig
from jaxproof.data.packing import AnyBatch, Rows, is_packed
from jaxproof.distributed.hosts import ALONE, Hosts
from jaxproof.distributed.sharding import Sharding
from jaxproof.io.errors import JaxproofError
from jaxproof.models.architecture import Architecture
from jaxproof.models.context import Precision
from jaxproof.models.decoder import Decoder
from jaxproof.models.kernels.choice import why_unsupported
from jaxproof.models.layers import Weights
from jaxproof.models.loss import sequence_losses
from jaxproof.models.specs import Dropout
from jaxproof.planning import attention, workload
from jaxproof.training.log_prob_losses import LogProbLoss
from jaxproof.training.objectives import DeviceBatch, NextTokenLoss
from jaxproof.training.optimizer import Optimizer
from jaxproof.training.step import Step

_LARGEST_EXPONENT = 700  # Beyond about this, exp overflows a float.


@dataclass(frozen=True)
class Evaluation:
    """For preference pairs, `perplexity` and `tokens` are those of the chosen replies."""

    loss: float  # The objective's. For SFT, the mean cross-entropy of a token, in nats.
    perplexity: float
    tokens: int  # Those that count: a conversation's replies, or text but for each row's first.
    metrics: dict[str, float | None] = field(default_factory=dict)  # Such as DPO's `accuracy`.

    def as_line(self) -> dict[str, Any]:
        """As in validation.jsonl, where the metrics stand beside the loss."""
        usual = {"loss": self.loss, "perplexity": self.perplexity, "tokens": self.tokens}
        return usual | self.metrics

    def describe_metrics(self) -> list[str]:
        return [f"{name} {value:.4f}" for name, value in self.metrics.items() if value is not None]


def evaluate(
    step: Step, weights: Weights, data: Rows, between: Callable[[], None] = lambda: None
) -> Evaluation:
    """`between` is called before each batch, and may end the evaluation by raising."""
    size = rows_at_once(step, data)
    count = 0

    def batches() -> Iterator[AnyBatch]:
        nonlocal count
        for indices in in_groups(range(len(data)), size):
            between()
            batch = data.take(indices).padded(size)
            count += int(batch.supervised.sum())
            yield batch

    scores = list(score_batches(step, weights, batches()))
    metrics: dict[str, float | None] = {}
    if isinstance(step.objective, LogProbLoss):
        # All at once, so that the result doesn't depend on how the rows were batched.
        joined = jax.tree.map(lambda *parts: np.concatenate(parts), *scores)
        loss, means = step.objective.means(joined)
        metrics = {name: mean if math.isfinite(mean) else None for name, mean in means.items()}
        total, count = step.objective.cross_entropy(joined)
    else:
        # In order: how `sum` rounds depends on Python's version.
        total = float(np.cumsum([_sum(each) for each in scores])[-1])
        loss = total / count
    if not math.isfinite(loss):
        raise JaxproofError(f"The loss is {loss}: the model's weights are not finite, or overflow.")
    return Evaluation(loss, math.exp(min(total / count, _LARGEST_EXPONENT)), count, metrics)


def rows_at_once(step: Step, data: Rows) -> int:
    sharding = step.sharding
    size = workload.even_micro_batch_size(len(data), data.seq_len, sharding, step.micro_batch_size)
    return size * sharding.replicas


def in_groups(indices: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (indices[start : start + size] for start in range(0, len(indices), size))


def score_batches(step: Step, weights: Weights, batches: Iterable[AnyBatch]) -> Iterator[Any]:
    """On the host, each batch's `LogProbLoss.scores`, or for SFT the loss of each of its rows."""
    # Unrolled layers would take longer to compile than most evaluations take to run.
    score = _compiled(replace(step, rematerialize=False, unroll=False))
    in_flight: deque[Any] = deque()
    for batch in batches:
        in_flight.append(score(weights, step.place(batch, {"batch": len(batch.tokens)})))
        # One batch ahead keeps the devices busy. Any more would only make a signal wait.
        if len(in_flight) > 1:
            yield jax.device_get(in_flight.popleft())
    yield from map(jax.device_get, in_flight)


def summed_loss(step: Step, weights: Weights, batch: AnyBatch) -> float:
    """The next-token loss, whatever the step's objective."""
    return _sum(next(score_batches(replace(step, objective=NextTokenLoss()), weights, [batch])))


def forward_step(architecture: Architecture, sharding: Sharding) -> Step:
    """For a model that is not being trained: float32, and the portable attention kernel."""
    return Step(
        architecture=architecture,
        optimizer=Optimizer.from_config(OptimizerConfig()),
        sharding=sharding,
        precision="float32",
        rematerialize=False,
        micro_batch_size=1,
    )


def adapted(
    step: Step,
    data: Rows,
    precision: Precision,
    kernel: attention.KernelSetting = "auto",
    hosts: Hosts = ALONE,
) -> Step:
    """`step` in `precision`, with a kernel that passes its trial for `data`: `kernel` if it can."""
    architecture = replace(step.architecture, dropout=Dropout())
    device = step.sharding.mesh.local_devices[0]
    spec = attention.attention_spec(
        device, architecture, precision, data.seq_len, is_packed(data), step.deterministic
    )
    if kernel != "auto" and why_unsupported(kernel, spec):
        kernel = "auto"
    return replace(
        step,
        precision=precision,
        activations=step.activations if precision == step.precision else precision,
        attention=attention.select_kernel(kernel, spec, device, hosts),
    )


def _sum(losses: Any) -> float:
    return float(np.sum(np.asarray(losses, float)))


@cache
def _compiled(step: Step) -> jax.stages.Wrapped:
    def scores(weights: Weights, batch: DeviceBatch) -> Any:
        decoder, context = Decoder(step.architecture, weights), step.context()
        tokens, supervised, positions, _ = batch
        if isinstance(step.objective, LogProbLoss):
            hidden, _ = decoder(tokens, context, positions)
            return step.objective.scores(decoder, hidden, batch, context)
        return sequence_losses(decoder, tokens, supervised, context, positions).array

    replicated = step.sharding.stored({})  # For every host to read.
    return jax.jit(scores, out_shardings=replicated, compiler_options=step.compiler_options)
