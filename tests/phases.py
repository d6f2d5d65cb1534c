"""Lets one process see which phases of a run another is in, even after that one is killed."""

import time

from processes import CONTEXT

PHASES = ("start", "reference", "step", "save", "prune", "export")


class Phases:
    """`install` runs in the trainer. On entering `aim` for the `count`th time, it sends a word."""

    def __init__(self, aim=None, count=1):
        self._aim, self._count = aim, count
        self._active = CONTEXT.RawArray("b", len(PHASES))
        self._seconds = CONTEXT.RawArray("d", len(PHASES))
        self.entered, self._announce = CONTEXT.Pipe(duplex=False)

    def active(self):
        return [phase for phase, flag in zip(PHASES, self._active, strict=True) if flag]

    def seconds(self, phase):
        """How long it last took."""
        return self._seconds[PHASES.index(phase)]

    def install(self):
        from jaxproof.checkpoint import retention
        from jaxproof.training import checkpointing, loop, reference, trainer

        places = [
            (trainer, "start"),
            (reference.ReferenceLogProbs, "_measure"),
            (loop.TrainLoop, "_take_step"),
            (checkpointing, "write_checkpoint"),
            (retention, "_delete"),
            (checkpointing, "export_run"),
        ]
        for index, (owner, name) in enumerate(places):
            setattr(owner, name, self._marked(index, getattr(owner, name)))

    def _marked(self, index, function):
        def marked(*arguments, **options):
            self._active[index], began = True, time.monotonic()
            if PHASES[index] == self._aim:
                self._count -= 1
                if self._count == 0:
                    self._announce.send(None)
            try:
                return function(*arguments, **options)
            finally:
                self._active[index], self._seconds[index] = False, time.monotonic() - began

        return marked
