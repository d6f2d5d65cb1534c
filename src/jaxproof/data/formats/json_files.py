"""Reads JSON Lines, a JSON array, or pretty-printed objects, one record at a time.

`json` parses each record. `_Cursor` only finds where the next one starts, because `json.load` would
need over twice an array's size in memory, and could not give a record's line.
"""

import json
import logging
import re
from collections.abc import Iterator
from typing import Any

from jaxproof.data.documents import Document
from jaxproof.data.formats.records import RecordParser
from jaxproof.data.formats.source import MAX_LENGTH, TOO_LONG, DataFile
from jaxproof.data.values import WrittenFloat
from jaxproof.io.errors import InputError

log = logging.getLogger(__name__)

MAX_DEPTH = 100
_SPACE = re.compile(r"[\s\ufeff]*")
_MULTILINE_OBJECT = re.compile(r"\{(?:[^\n]*[{\[,:])?[ \t]*\n")
# A syntax error this near the end of the buffer may only mean that the next chunk is needed.
_LONGEST_TOKEN = len(r"\ud83d\ude00")
_decode = json.JSONDecoder(parse_float=WrittenFloat).raw_decode


def holds_records(source: DataFile, head: str, parser: RecordParser) -> bool:
    """Whether a file that is not named as JSON is JSON, rather than prose that starts like it."""
    if not head.startswith(("{", "[")):
        return False
    values = _stream_values(source)
    is_record = False
    try:
        first = next(values, (None,))[0]
        is_record = isinstance(first, dict) and parser.recognizes(first)
        if is_record:
            next(values, None)
        elif isinstance(first, dict) and first:
            log.warning("%s starts like JSON, but %s", source.path, parser.explain_missing(first))
    except InputError:  # Either a broken second record, or prose that quotes one.
        return is_record and re.search(r"\n\s*\{", head) is not None
    return is_record


def read(source: DataFile, head: str, parser: RecordParser) -> Iterator[Document]:
    """The documents of a JSON file in any of its layouts. `head` is the start of its text."""
    is_stream = head.startswith("[") or _MULTILINE_OBJECT.match(head)
    return _read_stream(source, parser) if is_stream else _read_lines(source, parser)


def _read_lines(source: DataFile, parser: RecordParser) -> Iterator[Document]:
    for number, line in enumerate(source.lines(), start=1):
        line = line.strip()
        if not line:
            continue
        try:
            record, end = _decode(line)
            if end < len(line):
                raise json.JSONDecodeError("Extra data", line, end)
            if end > 2 * MAX_DEPTH:  # Each level takes two brackets.
                _check_depth(record, line)
        except (ValueError, RecursionError) as error:
            advice = "Each line should be one object."
            if not line.startswith(("{", "[")):
                advice += " If this is plain text, name the file .txt."
            raise source.error(number, f"not valid JSON ({_reason(error)}). {advice}") from None
        if type(record) is not dict:
            raise source.error(number, _not_an_object(parser))
        yield parser.document(record, number)


def _read_stream(source: DataFile, parser: RecordParser) -> Iterator[Document]:
    for value, number, unit in _stream_values(source):
        if isinstance(value, dict):
            yield parser.document(value, number, unit)
        elif value is None or isinstance(value, str) or (parser.as_ids and type(value) is list):
            yield parser.document({parser.options.text_key: value}, number, unit)
        else:
            raise Document(source.path, number, None, unit=unit).error(_not_an_object(parser))


def _stream_values(source: DataFile) -> Iterator[tuple[Any, int, str]]:
    """Each item of an array, or each of a series of objects, with its number and unit.

    That is its line, or its row if it shares a line with the item before.
    """
    cursor = _Cursor(source)
    if cursor.peek() != "[":
        while first := cursor.peek():
            line = cursor.line()
            if first != "{":
                raise cursor.invalid("Expecting an object")
            yield cursor.value(), line, "line"
        return

    previous = cursor.line()
    cursor.take("[")
    while not cursor.take("]"):
        if cursor.row and not cursor.take(","):
            raise cursor.invalid("Expecting ',' or ']'" if cursor.peek() else "it is cut short")
        if cursor.peek() == "]":
            raise cursor.invalid("a comma follows the last item")
        line = cursor.line()
        cursor.row += 1
        value = cursor.value()
        yield (value, line, "line") if line > previous else (value, cursor.row, "row")
        previous = line
    if cursor.peek():
        raise source.error(
            cursor.line(), "more follows the JSON array. Use one array, or one object a line."
        )


class _Cursor:
    """A position in a file's text, with only the text around it in memory."""

    def __init__(self, source: DataFile):
        self._source = source
        self._chunks = source.chunks()
        self._text = ""
        self._at = 0
        self._line = 1
        self._counted = 0  # `_line` is the line of this position in `_text`.
        self.row = 0  # Of the array's items, counted from 1.

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def peek(self) -> str:
        """Moves to the next character that is not a space. Empty at the end of the file."""
        while True:
            character = self._text[self._at : self._at + 1]
            if " " < character <= "~":
                return character
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        """Move past `character` if it is next, and say whether it was."""
        is_next = self.peek() == character
        self._at += is_next
        return is_next

    def value(self) -> Any:
        """Parse the next value, reading as much more of the file as that takes."""
        while True:
            try:
                value, end = _decode(self._text, self._at)
                if end - self._at > 2 * MAX_DEPTH:
                    self._check_length(end)
                    _check_depth(value, self._text[self._at : end])
                self._at = end
                return value
            except json.JSONDecodeError as error:
                near_end = error.pos >= len(self._text) - _LONGEST_TOKEN
                if near_end or error.msg.startswith("Unterminated string"):
                    self._check_length(len(self._text))
                    if self._read_more():
                        continue
                self._at = error.pos
                raise self.invalid(_reason(error)) from None
            except (ValueError, RecursionError) as error:
                raise self.invalid(_reason(error)) from None

    def invalid(self, reason: str) -> InputError:
        where = f" at row {self.row} of the array" if self.row else ""
        return self._source.error(self.line(), f"not valid JSON ({reason}){where}.")

    def _check_length(self, end: int) -> None:
        if end - self._at > MAX_LENGTH:
            advice = "" if self.row else " Records go in a top-level array, or one on each line."
            raise self._source.error(self.line(), TOO_LONG + advice)

    def _read_more(self) -> bool:
        """Doubles the text ahead, so that a long record is not parsed many times."""
        ahead = len(self._text) - self._at
        more = []
        size = 0
        for chunk in self._chunks:
            more.append(chunk)
            size += len(chunk)
            if size >= ahead:
                break
        if more:
            self.line()
            self._text = "".join([self._text[self._at :], *more])
            self._at = self._counted = 0
        return bool(more)


def _check_depth(value: Any, text: str) -> None:
    """Raise RecursionError past MAX_DEPTH, since Python's own limit varies by version."""
    has_more = "[" in text or text.rfind("{") > 0  # Far quicker than counting.
    if not has_more or text.count("[") + text.count("{") <= MAX_DEPTH:
        return
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        below = []
        for each in level:
            items = each.values() if type(each) is dict else each
            below += [item for item in items if type(item) in (dict, list)]
        if not below:
            return
        level = below
    raise RecursionError


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"nested deeper than the limit of {MAX_DEPTH} levels"
    # Python's limit on an integer's digits is the one ValueError that has no `msg`.
    message = getattr(error, "msg", "a number is too long")
    return message.removesuffix(" at").removesuffix(" starting")


def _not_an_object(parser: RecordParser) -> str:
    return f'expected an object such as {{"{parser.options.text_key}": "..."}}.'
