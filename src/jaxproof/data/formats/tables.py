"""Reads CSV and TSV. The `csv` module splits rows, and this one finds the header and the quoting.

Spreadsheets and CSV libraries quote cells. Most scripts that write a TSV or one column do not, and
if their files are parsed as quoted, two stray quotes merge all the rows between them into one cell.
`pyarrow.csv` does that silently, and neither it nor `csv.Sniffer` finds a header below a title.
"""

import csv
import json
import logging
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from jaxproof.data.documents import Document
from jaxproof.data.formats.records import CsvRow, RecordParser
from jaxproof.data.formats.source import CHUNK, MAX_LENGTH, DataFile
from jaxproof.io.errors import InputError

log = logging.getLogger(__name__)

ONE_COLUMN = "\0"  # Text never holds it, so a row is one cell, commas and all.
_THOUSANDS = re.compile(r"(?<=[0-9]),[0-9]{3}\b")
_QUOTING_REMEDY = 'Quote the whole cell, and write each " inside it as "".'
HEADER_LINES = 20  # How far down a header may be, blank lines aside.
_UNNAMED_HEADER_LINES = 3  # The same, in a file that is not named .csv or .tsv.
_DELIMITERS = ",\t;|"


@dataclass(frozen=True)
class CsvHeader:
    line: int
    names: list[str]
    delimiter: str
    is_padded: bool = False  # With a space after each delimiter.


class _TextAfterQuoteError(InputError):
    """A cell such as `"No," I said`."""


def read(source: DataFile, header: CsvHeader, parser: RecordParser) -> Iterator[Document]:
    """A document for each row under the header."""
    names = header.names
    width = len(names)
    try:
        columns = parser.columns(tuple(names))
    except ValueError as error:
        raise source.error(header.line, str(error)) from None
    list_columns = (columns.content, *columns.masks) if columns.holds_ids else columns.masks
    # Spreadsheets add empty columns on the right, which a row may have or lack.
    named = max(index for index, name in enumerate(names, start=1) if name.strip())

    for line, row in _read_rows(source, header, parser.options.version):
        if len(row) != width:
            if not "".join(row).strip():
                continue
            if len(row) < named or "".join(row[width:]).strip():
                raise source.error(
                    line,
                    f"the header has {width} cells, and this row has {len(row)}. Put double "
                    f"quotes around text that holds {header.delimiter!r} or a line break.",
                )
        if row == names and width > 1:  # Files joined with `cat` repeat it.
            continue
        record = CsvRow(zip(names, row, strict=False))
        for name in list_columns:
            record[name] = _parse_id_list(record[name])
        yield parser.document(record, line)


def find_header(source: DataFile, head: str, parser: RecordParser) -> CsvHeader:
    """The header of a .csv or .tsv file: the first line that names a column we can read.

    `head` is the start of the file's text.
    """
    candidates = list(_header_candidates(head, parser))
    lines = _first_lines(head)
    if not candidates:
        number, first = max(lines.items(), key=lambda each: len(_most_cells(each[1])) > 1)
        problem = parser.explain_missing(_most_cells(first))
        raise source.error(number, f"{problem} If this is plain text, name the file .txt.")
    header = candidates[0]
    after = next((number for number in lines if number > header.line), None)
    if len(header.names) == 1 and len(candidates) > 1 and candidates[1].line == after:
        other = candidates[1]
        if len(other.names) > 1 and not _starts_with_spaces(head, other.line, other.delimiter):
            header = other  # The first was a title such as "Text".
    if other_line := _other_possible_header(head, header, parser):
        raise source.error(
            other_line,
            f"either this or line {header.line} could be the header. "
            "Put the header on the first line, or set data.text_key to one of its columns.",
        )
    return replace(header, is_padded=_is_padded(head, header))


def sniff_header(head: str, parser: RecordParser) -> CsvHeader | None:
    """The header of a file with another extension, unless the file could well be prose."""
    for header in _header_candidates(head, parser, _UNNAMED_HEADER_LINES):
        line, delimiter = header.line, header.delimiter
        named = sum(bool(name.strip()) for name in header.names)
        if named < 2 or delimiter == "|" or _starts_with_spaces(head, line, delimiter):
            continue
        rows = list(filter(None, csv.reader(head.split("\n")[line:], delimiter=delimiter)))
        whole = rows if len(head) < CHUNK else rows[:-1] or rows  # `head` may end inside a row.
        is_even = {len(row) for row in whole[:HEADER_LINES]} == {len(header.names)}
        return header if is_even and not _other_possible_header(head, header, parser) else None
    return None


def _read_rows(
    source: DataFile, header: CsvHeader, version: int
) -> Iterator[tuple[int, list[str]]]:
    """The rows under the header, each with the line that it starts on."""
    scan, source = source.split_progress()
    is_quoted = _is_quoted_in_version1 if version == 1 else _is_quoted
    quoting = csv.QUOTE_MINIMAL if is_quoted(scan, header) else csv.QUOTE_NONE
    return _split_rows(source, islice(source.lines(), header.line, None), header, quoting)


def _split_rows(
    source: DataFile, lines: Iterable[str], header: CsvHeader, quoting: Any
) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LENGTH))
    reader = csv.reader(
        (line + "\n" for line in lines),
        delimiter=header.delimiter,
        quoting=quoting,
        skipinitialspace=header.is_padded,
        strict=True,
    )
    line = header.line + 1
    try:
        for row in reader:
            yield line, row
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        if "expected after" in str(error):
            where = f"{source.path}, line {line}"
            raise _TextAfterQuoteError(
                f"{where}: text follows a closing quote. {_QUOTING_REMEDY}"
            ) from None
        problem = f"a quote opens here, and does not close within {MAX_LENGTH:,} characters."
        raise source.error(line, f"{problem} {_QUOTING_REMEDY}") from None


def _is_quoted(source: DataFile, header: CsvHeader) -> bool:
    """Whether quotes enclose cells. Refuses a table where they may have merged rows."""
    lines = source.lines()
    may_be_unquoted = header.delimiter in ("\t", ONE_COLUMN)
    # A quoted header settles it, which also lets a user overrule the scan.
    if '"' in next(islice(lines, header.line - 1, None)):
        return True
    scan = _QuotingScan(header)
    try:
        for line, row in _split_rows(source, scan.recorded(lines), header, csv.QUOTE_MINIMAL):
            if scan.proves_csv_writer(line, row):
                return True
    except _TextAfterQuoteError as error:
        # One properly escaped cell further down shows that this row is broken, not unquoted.
        edge = re.escape(header.delimiter)
        escaped = re.compile(rf'(^|{edge})"[^"{edge}]*(""[^"{edge}]*)+"({edge}|$)')
        if not may_be_unquoted or any(map(escaped.search, lines)):
            raise
        cause = str(error).removesuffix(_QUOTING_REMEDY)
        log.warning("%sNo cell is escaped, so every quote in this file is read as text.", cause)
        return False
    if merged_rows := scan.merged_rows():
        first, last = merged_rows
        raise source.error(
            first,
            f"a quote opens here and closes on line {last}, but the lines between look like "
            f"rows. {_QUOTING_REMEDY} If they are one cell, put quotes around the header's "
            "names too.",
        )
    return not (may_be_unquoted and scan.has_bare_quote and not scan.needs_quotes)


def _is_quoted_in_version1(source: DataFile, header: CsvHeader) -> bool:
    """As `data.version` 1 had it: quotes enclose cells, unless they can't."""
    if header.delimiter in ("\t", ONE_COLUMN):
        lines = islice(source.lines(), header.line, None)
        try:
            deque(_split_rows(source, lines, header, csv.QUOTE_MINIMAL), maxlen=0)
        except _TextAfterQuoteError:
            return False
    return True


class _QuotingScan:
    """Collects the evidence in a table's rows on whether a CSV writer quoted it."""

    def __init__(self, header: CsvHeader):
        self._header = header
        self._raw: list[str] = []  # The lines of the row that is being read.
        # Multi-line cells that look like rows: first line, last line, and whether it ends like 3".
        self._spans: list[tuple[int, int, bool]] = []
        self._has_bare_comma = False
        self.has_bare_quote = self.needs_quotes = False

    def recorded(self, lines: Iterable[str]) -> Iterator[str]:
        """Passes lines on to `csv.reader`, and keeps their raw text."""
        for line in lines:
            self._raw.append(line)
            yield line

    def proves_csv_writer(self, line: int, row: list[str]) -> bool:
        """Take note of a row, and say whether only a CSV writer would have quoted it so."""
        raw, self._raw = self._raw, []
        if '"' not in raw[0]:
            self._has_bare_comma |= "," in raw[0]
            return False
        if quoted := [cell for cell in row if '"' in cell]:
            text = "\n".join(raw)
            if any('"{}"'.format(cell.replace('"', '""')) in text for cell in quoted):
                return True
            self.has_bare_quote = True
        is_one_column = self._header.delimiter == ONE_COLUMN
        if len(raw) > 1 and all(map(self._could_be_a_row, raw)):
            # The second line of "Total was\n1,000 dollars" is no row.
            cells = " ".join(row)
            is_number = self._header.delimiter == "," and "," in cells
            if len(self._spans) < 2 and not (is_number and "," not in _THOUSANDS.sub("", cells)):
                self._spans.append((line, line + len(raw) - 1, raw[-1][-2:-1].isdigit()))
            return False
        if is_one_column:  # Dialogue such as "Yes, sir." looks the same, so it proves nothing.
            self.needs_quotes |= raw[0].startswith('"') and "," in raw[0]
            return False
        return len(raw) > 1 or any(self._header.delimiter in cell for cell in row)

    def merged_rows(self) -> tuple[int, int] | None:
        """The first and last line of a cell that may be several rows."""
        if not self._spans:
            return None
        first, last, ends_in_inches = self._spans[0]
        if self._header.delimiter != ONE_COLUMN:
            return first, last
        # In one column any line could be a row, so it takes a sign that no writer quoted the file.
        is_bare = self.has_bare_quote or (self._has_bare_comma and not self.needs_quotes)
        return (first, last) if is_bare or (ends_in_inches and len(self._spans) == 1) else None

    def _could_be_a_row(self, line: str) -> bool:
        """A comma in a sentence has a space after it, and a tab in code has nothing before it."""
        cells = line.split(self._header.delimiter)
        is_prose = not self._header.is_padded and any(cell[:1] == " " for cell in cells[1:])
        return not line or (
            len(cells) == len(self._header.names) and bool(cells[0]) and not is_prose
        )


def _first_lines(head: str, count: int = HEADER_LINES) -> dict[int, str]:
    """The first lines that are not blank, by line number."""
    lines = enumerate(head.split("\n"), start=1)
    return dict(islice((each for each in lines if each[1].strip()), count))


def _header_candidates(
    head: str, parser: RecordParser, count: int = HEADER_LINES
) -> Iterator[CsvHeader]:
    """Each line near the top that names a column we can read, under some delimiter."""
    for number, line in _first_lines(head, count).items():
        splits = {each: _cells(line, each) for each in _DELIMITERS}
        if fitting := [each for each, names in splits.items() if parser.recognizes(names)]:
            delimiter = max(fitting, key=lambda each: len(splits[each]))
            names = splits[delimiter]
            yield CsvHeader(number, names, delimiter if len(names) > 1 else ONE_COLUMN)


def _other_possible_header(head: str, header: CsvHeader, parser: RecordParser) -> int | None:
    """A line above `header` with too many cells for a title. `header` may then be a row."""
    width = sum(bool(name.strip()) for name in header.names)
    top = _first_lines(head)
    # In one column a title is as full as a row. Only a column's name, set apart, settles that.
    is_set_apart = header.names[0].islower() and header.line - 1 not in top
    if is_set_apart or parser.options.version == 1:
        width = max(width, 2)
    for number, line in top.items():
        filled = sum(bool(cell.strip()) for cell in _cells(line, header.delimiter))
        is_prose = line.startswith(("#", "sep=")) or _starts_with_spaces(
            head, number, header.delimiter
        )
        if number < header.line and filled >= width and not is_prose:
            return number
    return None


def _is_padded(head: str, header: CsvHeader) -> bool:
    """Whether the header, and the rows under it, have a space before each unquoted cell."""
    if not _starts_with_spaces(head, header.line, header.delimiter):
        return False
    unquoted = re.sub(r'"[^"]*"?', "", head.split("\n", header.line - 1)[-1])
    delimiter = re.escape(header.delimiter)
    return not re.search(rf"{delimiter}[^ \n{delimiter}]", unquoted)


def _starts_with_spaces(head: str, line: int, delimiter: str) -> bool:
    text = head.split("\n", line)[line - 1]
    cells = next(csv.reader([text], delimiter=delimiter))[1:]
    return bool(cells) and all(cell.startswith(" ") for cell in cells)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _most_cells(line: str) -> list[str]:
    return max((_cells(line, each) for each in _DELIMITERS), key=len)


def _parse_id_list(cell: str) -> Any:
    """A list of ids as JSON, pandas or NumPy writes it in a cell. Other text is unchanged."""
    words = cell.strip().removeprefix("[").removesuffix("]").replace(",", " ").split()
    try:
        return json.loads(f"[{','.join(words)}]") or None
    except (ValueError, RecursionError):
        return cell
