"""DPO's reference: the log-probability that the starting model gives each answer.

Each row is scored once, before the first step that draws it, and every checkpoint carries the
results. So training holds no second model, and a resumed run has the very same reference.
"""

import io
import logging
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from jaxproof.checkpoint.store import Checkpoint
from jaxproof.config.schema import Config
from jaxproof.convert.loading import ModelSource
from jaxproof.data.packing import MAX_PAIRS, PackedBatch, ReferencedBatch, Rows
from jaxproof.distributed.hosts import Hosts
from jaxproof.io.errors import InputError, JaxproofError, first_line
from jaxproof.io.progress import CountingProgress
from jaxproof.models.layers import Weights
from jaxproof.models.lora import Lora
from jaxproof.training import model_init
from jaxproof.training.evaluation import in_groups, rows_at_once, score_batches
from jaxproof.training.state import digest_of, trained_weights
from jaxproof.training.step import Step

log = logging.getLogger(__name__)

FOLDER = "reference"
"""Where a checkpoint keeps the tables."""

_SUFFIX = ".npy.zlib"

Table = NDArray[np.float32]  # [row, example]. A row that has not been scored is NaN.


class ReferenceLogProbs:
    """A table for each data set that a run has trained or validated on."""

    def __init__(self, checkpoint: Checkpoint | None = None):
        # Of the trained weights as the run began: with LoRA, of the adapter.
        self.weights_digest: str | None = checkpoint.record.get("reference") if checkpoint else None
        self.is_stored = self.weights_digest is not None
        self._tables: dict[str, Table] = {}
        self._files: dict[str, bytes] = {}  # The tables as they are saved, where that is known.
        if checkpoint is not None and self.is_stored:
            for path in checkpoint.verified(FOLDER).glob(f"*{_SUFFIX}"):
                content = self._files[path.name] = path.read_bytes()
                self._tables[path.name] = np.load(io.BytesIO(zlib.decompress(content)))

    def files(self) -> dict[str, bytes]:
        """What a checkpoint holds, by relative name."""
        for name in self._tables.keys() - self._files.keys():
            buffer = io.BytesIO()
            np.save(buffer, self._tables[name])
            self._files[name] = zlib.compress(buffer.getvalue())
        return {f"{FOLDER}/{name}": content for name, content in sorted(self._files.items())}

    def beside(self, rows: Rows) -> Rows:
        """`rows`, with the reference in each batch."""
        return _ReferencedRows(rows, self._table(rows), rows.seq_len, rows.digest)

    def measure_all(
        self, step: Step, rows: Rows, weights: Callable[[], Weights], hosts: Hosts
    ) -> None:
        """Score every row, in the batches that an evaluation takes."""
        size = rows_at_once(step, rows)
        self._measure(step, rows, [range(len(rows))], size, weights, hosts, "validation")

    def measure(
        self,
        step: Step,
        rows: Rows,
        batches: Iterable[Sequence[int]],
        weights: Callable[[], Weights],
        hosts: Hosts,
    ) -> None:
        """Score the rows of these training batches. `weights` is called only if any is new.

        A row is scored within the micro-batch that first draws it. So its bits don't depend on
        where a run was stopped or extended.
        """
        size = step.micro_batch_size * step.sharding.replicas
        self._measure(step, rows, batches, size, weights, hosts, "training")

    def forget(self) -> None:
        """Drop the scores, so that every row is scored again."""
        self._tables, self._files = {}, {}

    def reopened_weights(
        self, config: Config, saved: ModelSource, step: Step, hosts: Hosts, advice: str = ""
    ) -> Weights:
        """The weights that a stored run began with. `saved` is one of its checkpoints."""
        try:
            for source in _possible_starts(config, saved, step.lora):
                weights = trained_weights(source, saved.assets, step.sharding, step.lora)
                if digest_of(weights, hosts) == self.weights_digest:
                    return weights
            problem = "its weights are not those that the run began with."
        except JaxproofError as error:
            problem = first_line(error)
        raise InputError(
            f"DPO's reference, {config.train.init_from or config.model}, has to score pairs that "
            f"the run has no scores for, but {problem}\nPut the original back, or name its "
            f"revision or its checkpoint.{advice}"
        )

    def _table(self, rows: Rows) -> Table:
        name = _file_name(rows)
        if name not in self._tables:
            self._tables[name] = np.full((len(rows), 2 * MAX_PAIRS), np.nan, np.float32)
        return self._tables[name]

    def _measure(
        self,
        step: Step,
        rows: Rows,
        batches: Iterable[Sequence[int]],
        size: int,
        weights: Callable[[], Weights],
        hosts: Hosts,
        split: str,
    ) -> None:
        table = self._table(rows)
        groups = list(_with_new_rows(batches, size, is_new=np.isnan(table[:, 0])))
        if not groups:
            return
        self._files.pop(_file_name(rows), None)
        # With the blank reference beside them, these share a compilation with validation.
        micro_batches = (self.beside(rows).take(group).padded(size) for group in groups)
        scored = score_batches(step, weights(), micro_batches)
        if hosts.is_leader:
            log.info("The reference is scoring %d batch(es) of %s pairs.", len(groups), split)
        line = "The reference has scored %d of %d batches."
        with CountingProgress(line, len(groups), is_shown=hosts.is_leader) as progress:
            for done, (group, scores) in enumerate(zip(groups, scored, strict=True), start=1):
                if not np.isfinite(scores.replies).all():
                    raise InputError(
                        "DPO's reference has weights that are not finite, or overflow."
                    )
                for index, log_probs in zip(group, scores.replies, strict=False):
                    if np.isnan(table[index, 0]):
                        table[index] = log_probs
                progress.show(done)


@dataclass
class _ReferencedRows:
    rows: Rows
    table: Table
    seq_len: int
    digest: str

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Sequence[int], rows: Container[int] | None = None) -> ReferencedBatch:
        batch = self.rows.take(indices, rows)
        assert isinstance(batch, PackedBatch)
        return ReferencedBatch(*batch, self.table[list(indices)])


def _possible_starts(
    config: Config, saved: ModelSource, lora: Lora | None
) -> Iterator[ModelSource]:
    """What the run may have begun as: a new adapter on its base, or else what the config names."""
    if saved.adapter is not None:
        drawn = saved.adapter.lora.initial_weights(saved.assets.architecture, config.train.seed)
        yield replace(saved, adapter=replace(saved.adapter, weights=dict(drawn)))
    yield model_init.with_adapter(model_init.open_start(config), saved.assets, lora, config)


def _file_name(rows: Rows) -> str:
    return f"{rows.digest[:32]}{_SUFFIX}"


def _with_new_rows(
    batches: Iterable[Sequence[int]], size: int, is_new: NDArray[np.bool_]
) -> Iterator[Sequence[int]]:
    """The micro-batches that are the first to draw one of the rows that `is_new` marks."""
    left = set(np.flatnonzero(is_new).tolist())
    for batch in batches:
        if not left:
            return
        for group in in_groups(batch, size):
            if not left.isdisjoint(group):
                left.difference_update(group)
                yield group
