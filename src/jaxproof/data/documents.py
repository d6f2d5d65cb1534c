"""What a reader yields: text, token ids or a conversation, and where it came from."""

import re
import reprlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxproof.config.schema import DATA_VERSION, DataFormat, TextUnit
from jaxproof.data.in_memory import display_position
from jaxproof.io.errors import InputError

LONG_TEXT = 1 << 18  # Characters, past which a document is tokenized in pieces.
_ID = re.compile(r"-?[0-9]{1,18}")
_ID_LIMIT = 10**18  # Fits in an int64. The vocabulary's own limit is checked later.


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The settings that decide what documents a file holds."""

    text_key: str = "text"
    format: DataFormat | Literal["pairs"] = "auto"  # The objective decides on pairs.
    text_unit: TextUnit = "auto"
    columns: tuple[tuple[str, str | None], ...] = ()  # As in data.columns.
    version: int = DATA_VERSION


class LongText(NamedTuple):
    """Text that is read as it is tokenized, since it may not fit in memory."""

    pieces: Callable[[], Iterator[str]]


@dataclass(slots=True)
class Document:
    """One unit of data, with its place in its file, for any later stage to name in an error."""

    path: Path
    line: int
    content: Any  # A str, LongText, list or array of ids, Chat or Pair. None if it is dropped.
    unit: str = "line"  # What `line` counts.
    supervised: NDArray[np.bool_] | None = None  # The loss mask, for ids that came with labels.
    dropped: str = "no text"  # The reason, if `content` is None.
    unused: tuple[str, ...] = ()  # Its record's columns and message keys that were not read.

    def error(self, problem: str) -> InputError:
        return InputError(f"{display_position(self.path, self.unit, self.line)}: {problem}")

    def text(self) -> str:
        """The content, checked to be text that a tokenizer accepts."""
        content = self.content
        if not isinstance(content, str):
            raise self.error(f"expected text, got {reprlib.repr(content)}.")
        # JSON can escape half of a surrogate pair, which the Rust tokenizer fails on.
        if not content.isascii():
            try:
                content.encode()
            except UnicodeEncodeError:
                raise self.error(
                    "the text holds half of a surrogate pair, which is no character."
                ) from None
        return content

    @property
    def holds_ids(self) -> bool:
        """Whether it is a list of integers, which counts as token ids under any tokenizer."""
        content = self.content
        return type(content) is np.ndarray or (type(content) is list and type(content[0]) is int)

    @property
    def is_long(self) -> bool:
        """Whether it is text that has to be tokenized in pieces."""
        content = self.content
        return len(content) > LONG_TEXT if type(content) is str else type(content) is LongText

    def pieces(self) -> Iterator[str]:
        return self.content.pieces() if type(self.content) is LongText else iter([self.text()])

    def leading_numbers(self) -> list[int]:
        """The integers in its first 1,000 characters, or [] if anything else is there."""
        words = self.content[:1000].split() if isinstance(self.content, str) else []
        return list(map(int, words)) if all(map(_ID.fullmatch, words)) else []

    def ids(self) -> list[int]:
        """The content as token ids, each one checked. Text is split at whitespace."""
        content = self.content
        if isinstance(content, str):
            values = [int(word) if _ID.fullmatch(word) else word for word in content.split()]
        elif isinstance(content, np.ndarray):
            values = content.tolist()
        else:
            values = content if isinstance(content, list) else [content]
        for value in values:
            if type(value) is not int or abs(value) >= _ID_LIMIT:
                advice = " With passthrough, a line is whole numbers with spaces between."
                advice = advice if isinstance(content, str) else ""
                raise self.error(f"{reprlib.repr(value)} is not a token id.{advice}")
        return values  # type: ignore[return-value]

    def id_array(self) -> NDArray[np.integer[Any]]:
        """The same as `ids`, but with no Python loop in the common cases."""
        content = self.content
        if isinstance(content, np.ndarray) and content.dtype.kind in "iu":
            return content
        if isinstance(content, str) and content.isascii():
            if content.encode().translate(None, b" \t").isdigit():
                ids = np.fromstring(content, np.int64, sep=" ")
                if ids.max() < _ID_LIMIT:  # NumPy clips a number that is too long.
                    return ids
        elif isinstance(content, list) and set(map(type, content)) == {int}:
            with suppress(OverflowError):
                return np.array(content, np.int64)
        return np.array(self.ids(), np.int64)
