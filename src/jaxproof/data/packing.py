"""Cuts a stream of tokens into the windows that the model sees."""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxproof.data.cache import Tokens


class Batch(NamedTuple):
    tokens: NDArray[np.int32]  # [sequence, position]
    supervised: NDArray[np.bool_]  # Which of the tokens the model is asked to predict.

    def padded(self, sequences: int) -> "Batch":
        """Grown to `sequences` rows, with rows that count for nothing."""
        widths = [(0, sequences - len(self.tokens)), (0, 0)]
        return Batch(np.pad(self.tokens, widths), np.pad(self.supervised, widths))


class Windows:
    """Windows of `seq_len` tokens that don't overlap. A short one is padded, and not dropped.

    With `keep_exact`, a document of exactly `seq_len` tokens is a window of its own, whatever
    comes before it.
    """

    def __init__(self, tokens: Tokens, seq_len: int, *, keep_exact: bool = False):
        self.seq_len, self.digest, self._ids = seq_len, tokens.digest, tokens.ids
        cuts = np.array([0, len(tokens.ids)])
        if keep_exact:
            ends = np.cumsum(tokens.lengths)[tokens.lengths == seq_len]
            cuts = np.union1d(cuts, np.concatenate([ends - seq_len, ends]))

        # Each stretch between two cuts is divided evenly, from its own start.
        counts = -(-np.diff(cuts) // seq_len)
        places = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        starts = np.repeat(cuts[:-1], counts) + places * seq_len
        lengths = np.diff(starts, append=cuts[-1])
        predicts = lengths > 1
        self._starts, self._lengths = starts[predicts], lengths[predicts]

    def __len__(self) -> int:
        return len(self._starts)

    def take(self, indices: Sequence[int], rows: Container[int] | None = None) -> Batch:
        tokens = np.zeros((len(indices), self.seq_len), np.int32)
        supervised = np.zeros(tokens.shape, bool)
        for row, index in enumerate(indices):
            if rows is not None and row not in rows:
                continue
            start, length = self._starts[index], self._lengths[index]
            tokens[row, :length] = self._ids[start : start + length]
            supervised[row, 1:length] = True
        return Batch(tokens, supervised)
