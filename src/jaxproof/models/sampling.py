"""Chooses the next token from its logits, by transformers' rules and in their order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Sampling:
    temperature: float = 0.0  # 0 takes the likeliest token.
    top_k: int = 0  # 0 keeps all.
    top_p: float = 1.0
    repetition_penalty: float = 1.0

    def probabilities(self, logits: NDArray[Any], earlier: Sequence[int]) -> NDArray[np.float64]:
        scores, seen = logits.astype(np.float64), np.unique(earlier)
        penalty = self.repetition_penalty
        scores[seen] *= np.where(scores[seen] < 0, penalty, 1 / penalty)
        if self.temperature == 0:
            return (np.arange(scores.size) == scores.argmax()).astype(np.float64)

        shares = np.exp((scores - scores.max()) / self.temperature)
        order = np.argsort(-scores, kind="stable")
        if 0 < self.top_k < scores.size:
            shares[scores < scores[order[self.top_k - 1]]] = 0  # Ties with the last are kept.
        if self.top_p < 1:
            likelier = np.cumsum(shares[order]) - shares[order]
            shares[order[likelier >= self.top_p * shares.sum()]] = 0
        return shares / shares.sum()
