"""From the `data` settings to tokens and rows, and statistics about them.

Tokenizing comes first, since `seq_len` may depend on how long the conversations turn out to be.
"""

import functools
import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxproof.config.schema import DATA_VERSION, PASSTHROUGH, DataConfig, DataSource, sources_in
from jaxproof.data import cache, in_memory
from jaxproof.data.documents import ReadOptions
from jaxproof.data.packing import (
    Mixture,
    PackedExamples,
    PackedPairs,
    Rows,
    Selection,
    TextWindows,
    count_records,
    hold_out,
    pair_lengths,
)
from jaxproof.data.paths import expand
from jaxproof.data.tokenizers import PassthroughTokenizer, PretrainedTokenizer, Tokenizer
from jaxproof.distributed.hosts import ALONE, Hosts
from jaxproof.io.errors import InputError
from jaxproof.io.redaction import redacted

log = logging.getLogger(__name__)

_TRAIN, _VALIDATION = range(2)

_PERCENTILES = {"min": 0, "median": 50, "p95": 95, "max": 100}
_ROWS_AT_ONCE = 256


class SourceTokens(NamedTuple):
    """One source's documents, before they are arranged into rows."""

    source: DataSource
    documents: Selection

    @property
    def has_loss_mask(self) -> bool:
        """Whether these are conversations, or token ids with labels."""
        return self.documents.tokens.supervised is not None

    def lengths(self, added: int = 0) -> NDArray[np.int64]:
        """The tokens of each example, or each pair, if `added` more follow every example."""
        lengths = self.documents.lengths + added
        return pair_lengths(lengths) if self.documents.tokens.are_pairs else lengths


class SourceRows(NamedTuple):
    """One source of a dataset, with its rows."""

    source: DataSource
    documents: Selection
    rows: TextWindows | PackedExamples


@dataclass(frozen=True)
class DatasetBuilder:
    """Reads the data that a config names. With several hosts, all must make the same calls."""

    data: DataConfig
    tokenizer: PassthroughTokenizer | PretrainedTokenizer
    vocab_size: int
    max_positions: int
    hosts: Hosts = ALONE
    reads_pairs: bool = False

    def train(self) -> list[SourceTokens]:
        """The training sources, without any share that is held out for validation."""
        if self._validation_share:
            return [train for train, _ in self._split_by_share]
        return self._tokenize(_TRAIN)

    def validation(self) -> list[SourceTokens]:
        """The validation sources, or the held-out share of each training source."""
        if self._validation_share:
            return [held for _, held in self._split_by_share]
        return self._tokenize(_VALIDATION)

    def arrange(
        self, each: SourceTokens, seq_len: int, final_token: int | None = None
    ) -> SourceRows:
        """Cut text into windows, or pack conversations, in rows of `seq_len` tokens."""
        data = self.data
        documents = each.documents
        name = _name(each.source)
        if not each.has_loss_mask:
            keep_exact = data.tokenizer == PASSTHROUGH
            windows = TextWindows(documents, seq_len, keep_exact=keep_exact, pack=data.pack)
            if len(windows) == 0:
                where = "" if documents.size == 1 else "each document of "
                raise InputError(f"There is one token in {where}{name}, so nothing to predict.")
            return SourceRows(*each, windows)
        if not documents.tokens.are_conversations:  # Nothing is added to ids with labels.
            final_token = None
        packer = PackedPairs if documents.tokens.are_pairs else PackedExamples
        examples = packer(
            documents, seq_len, pack=data.pack, in_order=not data.shuffle, final_token=final_token
        )
        limit = f"{'' if documents.tokens.are_pairs else 'the first '}{seq_len} tokens"
        if len(examples) == 0:
            can_rise = seq_len < self.max_positions
            remedy = "Raise seq_len." if can_rise else "The model takes no more, so shorten them."
            if documents.tokens.are_pairs:
                raise InputError(f"No pair in {name} fits both answers in {limit}. {remedy}")
            raise InputError(f"No conversation in {name} has a reply in {limit}. {remedy}")
        unit, reason = examples.unit, examples.drop_reason
        if count := examples.dropped:
            log.warning("Dropped %d %s of %s with %s in %s.", count, unit, name, reason, limit)
        if examples.truncated:
            log.warning("Kept only %s of %d %s in %s.", limit, examples.truncated, unit, name)
        return SourceRows(*each, examples)

    @property
    def _version(self) -> int:
        return self.data.version or DATA_VERSION

    @property
    def _validation_share(self) -> float:
        return self.data.validation if isinstance(self.data.validation, float) else 0.0

    @cached_property
    def _split_by_share(self) -> list[tuple[SourceTokens, SourceTokens]]:
        sides = []
        for source, documents in self._tokenize(_TRAIN):
            tokens = documents.tokens
            if count_records(tokens) < 2 and (tokens.supervised is not None or documents.size < 4):
                raise InputError(
                    f"data.validation is a share of the documents, but {_name(source)} has only "
                    "one. Name validation files instead."
                )
            train, held = hold_out(tokens, self._validation_share)
            sides.append((SourceTokens(source, train), SourceTokens(source, held)))
        return sides

    @cached_property
    def _files(self) -> tuple[list[list[Path]], list[list[Path]]]:
        """The files of each training source, and of each validation source."""
        sides = sources_in(self.data.train), sources_in(self.data.validation)
        train, validation = ([expand(source.path) for source in side] for side in sides)
        if self._version == 1:  # It allowed any overlap.
            return train, validation
        named = [{Path(each).resolve() for s in side for each in s.path} for side in sides]
        return _remove_overlap(train, validation, on_purpose=named[0] & named[1])

    def _tokenize(self, side: int) -> list[SourceTokens]:
        """A source with no files, such as an optional split that is absent, is skipped."""
        sources = sources_in((self.data.train, self.data.validation)[side])
        found = []
        # Only the leader looks at the files.
        for index in self.hosts.lead(lambda: [i for i, own in enumerate(self._files[side]) if own]):
            build = functools.partial(self._build, sources[index], side, index)
            tokens = cache.read(cache.build_on_leader(build, self.hosts))
            found.append(SourceTokens(sources[index], Selection.whole(tokens)))
        return found

    def _build(self, source: DataSource, side: int, index: int) -> Path:
        data = self.data
        paths = self._files[side][index]
        options = ReadOptions(
            text_key=source.text_key or data.text_key,
            format="pairs" if self.reads_pairs else source.format or data.format,
            text_unit=source.text_unit or data.text_unit,
            columns=tuple((source.columns or data.columns).items()),
            version=self._version,
        )
        return cache.build(paths, self.tokenizer, options, self.vocab_size)


def mix_sources(parts: Sequence[SourceRows]) -> Rows | None:
    """The rows of one source, a mixture of several, or None if there are none."""
    if len(parts) < 2:
        return parts[0].rows if parts else None
    return Mixture([part.rows for part in parts], [part.source.weight for part in parts])


def _remove_overlap(
    train: list[list[Path]], validation: list[list[Path]], on_purpose: set[Path]
) -> tuple[list[list[Path]], list[list[Path]]]:
    """Keep validation files out of training, where a glob or folder takes them by accident.

    A file stays on both sides if both name it outright, or if both sides are the very same files.
    """
    trained, validated = (
        {p.resolve() for own in side for p in own} for side in (train, validation)
    )
    shared = (trained & validated) - on_purpose
    if not shared or trained == validated:
        return train, validation

    def without_shared(side: list[list[Path]], name: str) -> list[list[Path]]:
        described = cache.describe_files(sorted(shared))
        log.info("Left out of %s, since both take it: %s.", name, described)
        return [[path for path in own if path.resolve() not in shared] for own in side]

    if trained < validated:  # Here it is validation's glob or folder that takes too much.
        return train, without_shared(validation, "validation")
    return without_shared(train, "training"), validation


def _name(source: DataSource) -> str:
    names = (in_memory.LABEL if in_memory.is_reference(path) else path for path in source.path)
    return ", ".join(map(redacted, names))


@dataclass(frozen=True)
class TextSpan:
    """A span of an example's text that is all in the loss, or all out of it."""

    text: str
    supervised: bool


@dataclass(frozen=True, kw_only=True)
class SourceStats:
    """The statistics of one source. The field names are the keys of `jaxproof data --json`."""

    path: list[str]
    share: float | None  # Of the rows that training draws. Validation reads every row once.
    kind: str
    documents: int  # Including those that are too long to keep, but not blank ones.
    text_units: list[str]  # What a document is, in its files of plain text.
    split: int  # Conversations that became several examples.
    examples: int  # A document or a pair is one, unless it was split.
    lengths: dict[str, int]  # Of the examples in tokens, before any is cut.
    rows: int
    tokens: int  # Those that reach a row.
    supervised_tokens: int
    truncated: int
    dropped: dict[str, int]  # By reason.
    unused: dict[str, int]  # Columns and message keys, and how many records have each.
    example: list[TextSpan]


@dataclass(frozen=True)
class Preview:
    """The statistics of all the data of a run."""

    seq_len: int
    batch_size: int
    steps_per_epoch: float
    train: list[SourceStats]
    validation: list[SourceStats]


def summarize(
    tokenizer: Tokenizer, train: list[SourceRows], validation: list[SourceRows], batch_size: int
) -> Preview:
    """Count each source's documents, rows and tokens, and decode one example of it."""
    weights = sum(part.source.weight for part in train)
    return Preview(
        train[0].rows.seq_len,
        batch_size,
        sum(len(part.rows) for part in train) / batch_size,
        [_summary(tokenizer, part, part.source.weight / weights) for part in train],
        [_summary(tokenizer, part, None) for part in validation],
    )


def _summary(tokenizer: Tokenizer, part: SourceRows, share: float | None) -> SourceStats:
    source, documents, rows = part
    tokens = documents.tokens
    kept = int(rows.lengths.sum())
    dropped = dict(tokens.dropped)
    if isinstance(rows, PackedExamples):
        dropped |= {f"{rows.drop_reason} within seq_len": rows.dropped}
        pieces = np.array_split(np.arange(len(rows)), -(-len(rows) // _ROWS_AT_ONCE))
        supervised = sum(int(rows.take(piece.tolist()).supervised.sum()) for piece in pieces)
        kind = rows.unit if tokens.are_conversations else "token ids with labels"
        truncated = rows.truncated
    else:
        kind = "text" if isinstance(tokenizer, PretrainedTokenizer) else "token ids"
        truncated = 0
        supervised = kept - len(rows)  # Nothing predicts a window's first token.
    lengths = SourceTokens(source, documents).lengths()
    percentiles = np.percentile(lengths, list(_PERCENTILES.values()), method="nearest")
    continues = np.zeros(0, bool)
    if tokens.continues is not None and not tokens.are_pairs:
        continues = tokens.continues[documents.chosen]
    return SourceStats(
        path=redacted(source.path),
        share=share,
        kind=kind,
        documents=len(lengths) - int(continues.sum()),
        text_units=list(tokens.text_units),
        split=int(np.sum(continues[1:] & ~continues[:-1])),
        examples=len(lengths),
        lengths=dict(zip(_PERCENTILES, percentiles.tolist(), strict=True)),
        rows=len(rows),
        tokens=kept,
        supervised_tokens=supervised,
        truncated=truncated,
        dropped={reason: count for reason, count in dropped.items() if count},
        unused=dict(tokens.unused),
        example=_example(tokenizer, part),
    )


def _example(tokenizer: Tokenizer, part: SourceRows) -> list[TextSpan]:
    """The first conversation, pair or window, taken from a real batch."""
    rows = part.rows
    batch = rows.take([0])
    length = rows.first_length if isinstance(rows, PackedExamples) else rows.lengths[0]
    ids = batch.tokens[0, :length].tolist()
    spans = []
    shown = ""
    end = 0
    for supervised, run in itertools.groupby(batch.supervised[0, :length].tolist()):
        end += len(list(run))
        # Decoded apart, a span could lose its leading space, or half of a character.
        if isinstance(tokenizer, PretrainedTokenizer):
            text = tokenizer.spell(ids[:end])
            text = text.rstrip("\ufffd") if end < length else text
        else:
            text = " ".join(map(str, ids[:end]))
        spans.append(TextSpan(text[len(shown) :], supervised))
        shown = text
    return spans
