"""Counts the steps that were skipped for not being finite, and stops a run that has too many."""

import logging
from collections.abc import Iterable
from typing import Any

from jaxproof.config.schema import Config
from jaxproof.errors import JaxproofError

log = logging.getLogger(__name__)

_WINDOW = 100  # Steps. Over a long run, rare bad batches must not add up to a stop.


class Skips:
    def __init__(self, config: Config, earlier: Iterable[int] = ()):
        self._config = config
        self.steps = list(earlier)

    def add(self, metrics: dict[str, Any]) -> None:
        step, train = metrics["step"], self._config.train
        sign = f"the {'loss' if metrics['loss'] is None else 'gradient'} is not finite"
        self.steps.append(step)
        recent = sum(each > step - _WINDOW for each in self.steps)
        # At the end there is no later step to show that the weights are sound.
        ends_badly = step == train.steps and (step == 1 or step - 1 in self.steps)
        if recent > train.max_skipped_steps or ends_badly:
            again = f", as in {recent - 1} of the steps before it" if recent > 1 else ""
            raise DivergedError(step, sign + again, self._config)
        log.warning("Step %d is skipped: %s. That makes %d.", step, sign, len(self.steps))


class DivergedError(JaxproofError):
    def __init__(self, step: int, sign: str, config: Config):
        remedies = "a lower optimizer.learning_rate or more optimizer.warmup_steps"
        if not config.optimizer.max_grad_norm:
            remedies += ", or set optimizer.max_grad_norm"
        if config.train.precision != "float32":
            remedies += ", or set train.precision to float32"
        super().__init__(
            f"Step {step} diverged: {sign}. It was not saved.\nTry {remedies}. Give that run a "
            "new output, and any checkpoint from before the trouble as train.init_from."
        )
