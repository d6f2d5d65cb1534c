"""From tokens to batches: windows of text, packed conversations, mixtures and order.

Stored runs resume on these rows, so no version may change how they are cut or packed.

There is no iterator, and so no state to checkpoint: a batch is a pure function of the step.
"""

import bisect
import hashlib
import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from jaxproof.data.cache import Tokens
from jaxproof.io import files

_MAX_IMBALANCE = 2  # How far off its share of tokens a split by whole documents may be.
_MIN_HELD_OUT = 32  # Tokens. Documents that would give up fewer are not cut.
MAX_PAIRS = 32  # In a row. A step has a slot for each, so this fixes the shape of its sums.


@dataclass(frozen=True, eq=False)
class Selection:
    """A view of some of the documents of `tokens`, such as the training side of a split."""

    tokens: Tokens
    digest: str
    chosen: NDArray[np.bool_] | slice

    @classmethod
    def whole(cls, tokens: Tokens) -> Self:
        return cls(tokens, tokens.digest, slice(None))

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        return self.tokens.lengths[self.chosen]

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """Of each document in `tokens.ids`."""
        return (np.cumsum(self.tokens.lengths) - self.tokens.lengths)[self.chosen]

    @cached_property
    def ends(self) -> NDArray[np.int64]:
        """Of each document, if these alone are laid end to end."""
        return np.cumsum(self.lengths)

    @cached_property
    def size(self) -> int:
        return int(self.lengths.sum())

    def read(self, start: int, length: int) -> NDArray[np.int32]:
        """A span of the selected documents, as if they alone were laid end to end."""
        if isinstance(self.chosen, slice):
            return self.tokens.ids[start : start + length]
        places = np.arange(start, start + length)
        owners = np.searchsorted(self.ends, places, side="right")
        shifts = self.starts[owners] + self.lengths[owners] - self.ends[owners]
        return self.tokens.ids[places + shifts]


def count_records(tokens: Tokens) -> int:
    """A conversation that is split into several examples counts once."""
    return len(tokens.lengths) - (0 if tokens.continues is None else int(tokens.continues.sum()))


def hold_out(tokens: Tokens, share: float) -> tuple[Selection, Selection]:
    """Split into training and validation, which gets `share`. Each side gets at least one document.

    The split ignores the run's seed, so that runs on the same data can be compared.
    """
    count = count_records(tokens)
    # NumPy keeps this generator's stream frozen.
    ranks = np.random.RandomState(0).permutation(count)
    is_held = ranks < min(max(1, round(share * count)), count - 1)
    if tokens.continues is not None:  # A split conversation stays on one side.
        is_held = is_held[np.cumsum(~tokens.continues) - 1]
    size = len(tokens.ids)
    lengths = tokens.lengths
    is_balanced = 1 / _MAX_IMBALANCE <= lengths[is_held].sum() / (share * size) <= _MAX_IMBALANCE
    is_long = share * lengths.max() >= _MIN_HELD_OUT
    if tokens.supervised is None and (count == 1 or (is_long and not is_balanced)):
        # A few long documents, such as books, can't be split fairly whole. Hold out each one's end.
        ends = np.diff(np.ceil(share * np.cumsum(lengths)).astype(np.int64), prepend=0)
        parts = np.stack([lengths - ends, ends], axis=1).ravel()
        tokens = replace(tokens, lengths=parts[parts > 0])
        is_held = np.tile([False, True], count)[parts > 0]
    return (
        Selection(tokens, files.digest(tokens.digest, share, "train"), ~is_held),
        Selection(tokens, files.digest(tokens.digest, share, "validation"), is_held),
    )


class Batch(NamedTuple):
    """Rows in which every token attends to all the earlier ones."""

    tokens: NDArray[np.int32]  # [sequence, position]
    supervised: NDArray[np.bool_]  # The loss mask: the tokens that the model must predict.

    def padded(self, sequences: int) -> "Batch":
        """Cut or padded to `sequences` rows. The added rows have no supervised token."""
        return Batch(*_resized(self, sequences))


class PackedBatch(NamedTuple):
    """Rows of packed examples, which don't attend to one another."""

    tokens: NDArray[np.int32]
    supervised: NDArray[np.bool_]
    positions: NDArray[np.int32]  # Position ids. They restart at 0 with each example.

    def padded(self, sequences: int) -> "PackedBatch":
        return PackedBatch(*_resized(self, sequences))


class ReferencedBatch(NamedTuple):
    """Rows of preference pairs, with the scores of DPO's reference model."""

    tokens: NDArray[np.int32]
    supervised: NDArray[np.bool_]
    positions: NDArray[np.int32]
    reference: NDArray[np.float32]  # [sequence, example]: the log-probability of its replies.

    def padded(self, sequences: int) -> "ReferencedBatch":
        return ReferencedBatch(*_resized(self, sequences))


AnyBatch = Batch | PackedBatch | ReferencedBatch


class Rows(Protocol):
    """A dataset with random access to its rows of `seq_len` tokens."""

    seq_len: int
    digest: str

    def __len__(self) -> int: ...

    def take(self, indices: Sequence[int], rows: Container[int] | None = None) -> AnyBatch:
        """The batch of the rows at `indices`.

        A host passes `rows`, the positions in the batch that it holds. The others are left blank.
        """


class TextWindows:
    """Windows of `seq_len` tokens that don't overlap. A short one is padded, and not dropped.

    With `keep_exact`, a document of exactly `seq_len` tokens is a window of its own, whatever
    comes before it. Without `pack`, every document starts a window.
    """

    def __init__(
        self, documents: Selection, seq_len: int, *, keep_exact: bool = False, pack: bool = True
    ):
        self.seq_len = seq_len
        self.digest = documents.digest
        self._documents = documents
        cuts = np.array([0, documents.size])
        if not pack:
            cuts = np.union1d(cuts, documents.ends)
        elif keep_exact:
            exact = documents.ends[documents.lengths == seq_len]
            cuts = np.union1d(cuts, np.concatenate([exact - seq_len, exact]))

        # Each span between two cuts is divided evenly, from its own start.
        counts = -(-np.diff(cuts) // seq_len)
        places = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        starts = np.repeat(cuts[:-1], counts) + places * seq_len
        lengths = np.diff(starts, append=cuts[-1])
        has_target = lengths > 1  # A lone token has no next token to predict.
        self._starts = starts[has_target]
        self.lengths = lengths[has_target]

    def __len__(self) -> int:
        return len(self._starts)

    def take(self, indices: Sequence[int], rows: Container[int] | None = None) -> Batch:
        tokens = np.zeros((len(indices), self.seq_len), np.int32)
        supervised = np.zeros(tokens.shape, bool)
        for row, index in _own_rows(indices, rows):
            start, length = self._starts[index], self.lengths[index]
            tokens[row, :length] = self._documents.read(start, length)
            supervised[row, 1:length] = True
        return Batch(tokens, supervised)


class PackedExamples:
    """Examples with a loss mask, such as conversations, each whole within one row.

    One that is longer than `seq_len` is truncated, and dropped if that leaves no supervised token.
    With `pack`, each goes to the row that it fills best, or with `in_order` to the last row. A
    `final_token` replaces whatever follows the last reply, and is supervised.
    """

    unit = "conversations"  # What `dropped` and `truncated` count.
    drop_reason = "no reply"  # What the dropped ones have within `seq_len`.
    _group_size = 1  # Consecutive examples that are kept or dropped, and packed, as one.

    def __init__(
        self,
        documents: Selection,
        seq_len: int,
        *,
        pack: bool = True,
        in_order: bool = False,
        final_token: int | None = None,
    ):
        tokens = documents.tokens
        assert tokens.supervised is not None
        self.seq_len = seq_len
        self.digest = documents.digest
        self._ids = tokens.ids
        self._supervised = tokens.supervised
        self._final_token = final_token
        starts, stored = documents.starts, documents.lengths
        first = _first_supervised(tokens.supervised, starts, stored)
        lengths = stored
        if final_token is not None:
            self.digest = files.digest(self.digest, final_token)
            # End each example at its last supervised token: the first in the reversed mask.
            backwards = len(tokens.ids) - starts - stored
            stored = stored - _first_supervised(tokens.supervised[::-1], backwards, stored)
            lengths = stored + (tokens.ids[starts + stored - 1] != final_token)
        lengths = self._truncated(lengths)
        is_cut, stored = stored > lengths, np.minimum(stored, lengths)
        is_trainable = self._is_trainable(first < lengths, starts, stored)
        kept = np.repeat(is_trainable, self._group_size)
        self.dropped = int(np.sum(~is_trainable))
        self.truncated = int(is_cut[kept].reshape(-1, self._group_size).any(axis=1).sum())
        self.lengths = lengths[kept]
        self._starts = starts[kept]
        self._stored_lengths = stored[kept]

        sizes = self._sizes()
        places = _assign_rows(sizes, seq_len, in_order) if pack else np.arange(len(sizes))
        places = np.repeat(places, self._group_size)
        # Row r holds the examples _by_row[_row_bounds[r] : _row_bounds[r + 1]].
        self._by_row = np.argsort(places, kind="stable")
        self._row_bounds = np.concatenate([[0], np.cumsum(np.bincount(places))])

    def __len__(self) -> int:
        return len(self._row_bounds) - 1

    def take(self, indices: Sequence[int], rows: Container[int] | None = None) -> PackedBatch:
        batch = _blank_rows(len(indices), self.seq_len)
        for row, index in _own_rows(indices, rows):
            filled = 0
            for member in self._by_row[self._row_bounds[index] : self._row_bounds[index + 1]]:
                start, length = self._starts[member], self.lengths[member]
                stored = self._stored_lengths[member]
                source = slice(start, start + stored)
                target = slice(filled, filled + stored)
                batch.tokens[row, target] = self._ids[source]
                batch.supervised[row, target] = self._supervised[source]
                if self._final_token is not None and length > stored:
                    batch.tokens[row, target.stop] = self._final_token
                    batch.supervised[row, target.stop] = True
                batch.positions[row, filled : filled + length] = np.arange(length)
                filled += length
        return batch

    @property
    def first_length(self) -> int:
        """The tokens of the record that the first row starts with."""
        return int(self.lengths[: self._group_size].sum())

    def _truncated(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.minimum(lengths, self.seq_len)

    def _is_trainable(
        self, has_reply: NDArray[np.bool_], starts: NDArray[np.int64], lengths: NDArray[np.int64]
    ) -> NDArray[np.bool_]:
        return has_reply

    def _sizes(self) -> NDArray[np.int64]:
        """The room that each takes in a row."""
        return self.lengths


class PackedPairs(PackedExamples):
    """Preference pairs, each whole within one row: its chosen example, and then its rejected one.

    So no micro-batch or device ever has half of a pair, and a row's even examples are the chosen.
    """

    unit = "pairs"
    drop_reason = "no two different answers"
    _group_size = 2

    def __init__(self, documents: Selection, seq_len: int, **options: Any):
        super().__init__(documents, seq_len, **options)
        # DPO keeps its reference by row, so other rows of the same tokens need another digest.
        layout = hashlib.sha256(np.concatenate([self._by_row, self._row_bounds]).astype("<i8").data)
        self.digest = files.digest(self.digest, seq_len, layout.hexdigest())

    def _truncated(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        """Each side has half of a row, and whatever the other leaves."""
        others = lengths.reshape(-1, 2)[:, ::-1].ravel()
        return np.minimum(lengths, np.maximum(self.seq_len // 2, self.seq_len - others))

    def _is_trainable(
        self, has_reply: NDArray[np.bool_], starts: NDArray[np.int64], lengths: NDArray[np.int64]
    ) -> NDArray[np.bool_]:
        ids = np.asarray(self._ids)
        is_trainable = has_reply[::2] & has_reply[1::2]
        for pair in np.flatnonzero(lengths[::2] == lengths[1::2]):
            chosen, rejected = (ids[starts[i] :][: lengths[i]] for i in (2 * pair, 2 * pair + 1))
            is_trainable[pair] &= not np.array_equal(chosen, rejected)
        return is_trainable

    def _sizes(self) -> NDArray[np.int64]:
        return np.maximum(pair_lengths(self.lengths), -(-self.seq_len // MAX_PAIRS))


def pair_lengths(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Of both sides together, from the lengths of the examples."""
    return lengths[::2] + lengths[1::2]


def _blank_rows(count: int, seq_len: int) -> PackedBatch:
    """A batch of padding."""
    shape = (count, seq_len)
    return PackedBatch(np.zeros(shape, np.int32), np.zeros(shape, bool), np.zeros(shape, np.int32))


def _resized(batch: AnyBatch, sequences: int) -> list[NDArray[Any]]:
    added = max(sequences - len(batch.tokens), 0)
    return [np.pad(array[:sequences], [(0, added), (0, 0)]) for array in batch]


def _own_rows(indices: Sequence[int], rows: Container[int] | None) -> Iterator[tuple[int, int]]:
    """The position in the batch, and the index in the dataset, of each row that a host holds."""
    return ((row, index) for row, index in enumerate(indices) if rows is None or row in rows)


def _first_supervised(
    supervised: NDArray[np.bool_], starts: NDArray[np.int64], lengths: NDArray[np.int64]
) -> NDArray[np.int64]:
    """The offset of each example's first supervised token. Every cached example has one."""
    flags = np.asarray(supervised)  # A slice of a memory map takes ten times as long.
    spans = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
    return np.fromiter((flags[start:end].argmax() for start, end in spans), np.int64, len(starts))


def _assign_rows(lengths: NDArray[np.int64], seq_len: int, in_order: bool) -> NDArray[np.int64]:
    """The row of each example, by best-fit bin packing, or next-fit with `in_order`."""
    places = np.empty(len(lengths), np.int64)
    free_sizes: list[int] = []  # The distinct amounts of free space in the open rows, sorted.
    rows_by_free: dict[int, list[int]] = {}
    count = 0
    for example, length in enumerate(lengths.tolist()):
        best = bisect.bisect_left(free_sizes, length)
        if best < len(free_sizes):
            free = free_sizes[best]
            row = rows_by_free[free].pop()
            if not rows_by_free[free]:
                del free_sizes[best], rows_by_free[free]
        else:
            free, row = seq_len, count
            count += 1
            if in_order:
                free_sizes, rows_by_free = [], {}
        places[example] = row
        free -= length
        if free not in rows_by_free:
            bisect.insort(free_sizes, free)
        rows_by_free.setdefault(free, []).append(row)
    return places


class Mixture:
    """Several sources with weights. Its rows are numbered through one part after another."""

    def __init__(self, parts: Sequence[Rows], weights: Sequence[float]):
        self.parts = parts
        self.seq_len = parts[0].seq_len
        # Fractions, so that no rounding can differ between machines or build up over a run.
        exact = [Fraction(str(weight)) for weight in weights]
        self.shares = [weight / sum(exact) for weight in exact]
        self.digest = files.digest([part.digest for part in parts], list(map(str, self.shares)))
        self.offsets = [0, *itertools.accumulate(map(len, parts))]
        # Of the draws that the parts before it leave, the share that each takes.
        self._conditional_shares = [
            weight / sum(exact[index:]) for index, weight in enumerate(exact)
        ]

    def __len__(self) -> int:
        return self.offsets[-1]

    def source_of(self, drawn: int) -> tuple[int, int]:
        """The part that supplies the row after `drawn` others, and how many it has supplied.

        Parts are interleaved deterministically, so the shares hold even in a short run.
        """
        for index, share in enumerate(self._conditional_shares):
            before, after = (int(count * share + Fraction(1, 2)) for count in (drawn, drawn + 1))
            if after > before:
                return index, before
            drawn -= before
        raise AssertionError("the last part takes every draw that is left")

    def take(self, indices: Sequence[int], rows: Container[int] | None = None) -> AnyBatch:
        batch = _blank_rows(len(indices), self.seq_len)
        for row, index in _own_rows(indices, rows):
            part = bisect.bisect_right(self.offsets, index) - 1
            own = self.parts[part].take([index - self.offsets[part]])
            batch.tokens[row], batch.supervised[row] = own.tokens, own.supervised
            is_packed = isinstance(own, PackedBatch)
            batch.positions[row] = own[-1] if is_packed else np.arange(self.seq_len)
        # Every batch of a run has the same type, whichever rows it drew, so the step compiles once.
        is_all_text = all(isinstance(part, TextWindows) for part in self.parts)
        return Batch(batch.tokens, batch.supervised) if is_all_text else batch


def is_packed(dataset: Rows) -> bool:
    """Whether a row may hold several examples, which attention must keep apart."""
    return isinstance(dataset.take([0]), PackedBatch)


def indices_at(dataset: Rows, step: int, *, batch_size: int, seed: int, shuffle: bool) -> list[int]:
    """The rows of the batch that follows `step` optimizer steps. It depends only on the arguments.

    Epochs follow one another without a gap, so a batch may hold the end of one and the start of the
    next. Each part of a mixture has its own epochs.
    """

    def index_in(part: Rows, drawn: int) -> int:
        epoch, place = divmod(drawn, len(part))
        return int(_permutation(len(part), seed, epoch)[place]) if shuffle else place

    def index_of(drawn: int) -> int:
        if not isinstance(dataset, Mixture):
            return index_in(dataset, drawn)
        part, drawn_from_part = dataset.source_of(drawn)
        return dataset.offsets[part] + index_in(dataset.parts[part], drawn_from_part)

    draws = range(step * batch_size, (step + 1) * batch_size)
    return [index_of(drawn) for drawn in draws]


@lru_cache(maxsize=64)  # One at a time for each part of a mixture.
def _permutation(size: int, seed: int, epoch: int) -> NDArray[np.int64]:
    # NumPy keeps this generator's stream frozen, so the order is the same in every cell.
    return np.random.RandomState([seed, epoch]).permutation(size)
