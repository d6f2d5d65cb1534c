"""Reads plain text: a document for each line, for each paragraph, or for the whole file.

Most of this module is the heuristics behind `data.text_unit: auto`. They decide a stored run's
tokens, so changing a threshold needs a new `data.version`.
"""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from statistics import fmean

from jaxproof.config.schema import TextUnit
from jaxproof.data.documents import LONG_TEXT, Document, LongText
from jaxproof.data.formats.source import CHUNK, MAX_LENGTH, DataFile

_SAMPLED_BLOCKS = 32  # About how many blocks of a long file are checked, evenly spread.
_WIDEST_MARGIN = 200  # No one wraps lines wider than this.
_SENTENCE_END = r"""[.!?…。！？؟।]["'”’»」)\]*_]*"""  # noqa: RUF001
_ENDS_SENTENCE = re.compile(rf"{_SENTENCE_END}$")
_TWO_SENTENCES = re.compile(rf"\w\w{_SENTENCE_END} +\S|。.")
_INNER_STOP = re.compile(r"""\w\w[.।]["'”’»)]* +\S|。.""")  # noqa: RUF001
_OPEN_ENDINGS = tuple(",;{}([\\—，、；")  # noqa: RUF001
_CODE_OPENINGS = ("#!/", "/*", '"""')
_HEADING = re.compile(
    r"#{1,6} .*[^.!]$|(?i:chapter) [\dIVXLC]+([.:]|$| [^a-z])"
    r"|```|~~~|[=-]{3,}$|\|? ?:?-{3,}:? ?\||<\|endoftext\|>$"  # Fences, rules and dividers.
)
_COMMENT = re.compile(r"/\*| ?\*+(/|\s|$)|(//+|--|#)(\s|$)")
_STATEMENT = re.compile(
    r"""
    (import|export|package|using)\ \S+$ | from\ \S+\ import\b
    | \#(include|define|ifn?def|endif)\b
    | </?\w[^<>]*>$                                                # A tag.
    | [A-Za-z_][\w.]*\(.*\);?$                                     # A call.
    | (const\ |let\ |var\ )?[A-Za-z_][\w.\[\]]*\ (<-|[-+*/:]?=)\ ?\S.*(?<![.?!])$
    # Without spaces, neither a log's row of fields nor a molecule, as in O=C=O.
    | (?!\w+=("[^"]*"|\S+)\ \w+= | [BCFINOPS][BCFINOPSclnors\d]*=[BCNOPSc\[])
      [A-Za-z_][\w.\[\]]*(<-|[-+*/:]?=)\ ?\S.*(?<![.?!])$
    """,
    re.VERBOSE,
)
_SPEAKER = re.compile(r"((?![a-z])[^\W\d]+(?: \w+)?|user|human|assistant|bot): ")


def read(source: DataFile, unit: TextUnit) -> Iterator[Document]:
    """The file's lines, its paragraphs, or all of it as one document. `unit` is not `auto`."""
    return {"line": _read_lines, "paragraph": _read_paragraphs, "file": _read_whole}[unit](source)


def detect_unit(source: DataFile) -> TextUnit:
    """`file` if the lines are continuous text, and `line` if each is a document of its own."""
    stride = 1 + source.path.stat().st_size // (_SAMPLED_BLOCKS * CHUNK)
    sampled = continuous = 0
    for number, lines in enumerate(source.line_blocks()):
        if number == 0 and lines[0].startswith(_CODE_OPENINGS):
            return "file"
        if number % stride == 0:
            size = sum(map(len, lines))
            sampled += size
            continuous += size * _is_continuous(lines)
    # Less than half is enough, since `file` loses none of the text and `line` loses its newlines.
    return "file" if 3 * continuous > sampled else "line"


def _read_lines(source: DataFile) -> Iterator[Document]:
    for number, line in enumerate(source.lines(), start=1):
        if line and not line.isspace():
            yield Document(source.path, number, line)


def _read_paragraphs(source: DataFile) -> Iterator[Document]:
    numbered = enumerate(source.lines(), start=1)
    for filled, group in groupby(numbered, lambda each: bool(each[1].strip())):
        if not filled:
            continue
        lines: list[str] = []
        length = 0
        for number, line in group:
            length += len(line) + 1
            if length > MAX_LENGTH:
                raise source.error(
                    number - len(lines),
                    f"this paragraph is longer than the limit of {MAX_LENGTH:,} characters. "
                    "Set data.text_unit to file or line.",
                )
            lines.append(line)
        yield Document(source.path, number - len(lines) + 1, "\n".join(lines))


def _read_whole(source: DataFile) -> Iterator[Document]:
    """A long file is not held in memory: the tokenizer reads it again, in pieces."""
    head = ""
    for piece in _pieces(DataFile(source.path)):
        head += piece
        if len(head) > LONG_TEXT and not head.isspace():
            yield Document(source.path, 1, LongText(lambda: _pieces(source)))
            return
    if head.strip():
        yield Document(source.path, 1, head)


def _pieces(source: DataFile) -> Iterator[str]:
    for number, lines in enumerate(source.line_blocks()):
        yield ("\n" if number else "") + "\n".join(lines)


def _is_continuous(block: list[str]) -> bool:
    """Whether these lines are continuous text: prose, verse, Markdown, code or dialogue."""
    groups = [list(group) for filled, group in groupby(map(str.rstrip, block), bool) if filled]
    lines = [line for group in groups for line in group]
    return len(lines) > 1 and (
        _has_paragraphs(groups)
        or _has_headings(lines)
        or _is_code(lines)
        or _leaves_lines_open(lines)
        or _is_wrapped(lines)
        or _is_dialogue(lines)
    )


def _has_paragraphs(groups: list[list[str]]) -> bool:
    """Whether blank lines shape the text, rather than being strays or double spacing."""
    sizes = list(map(len, groups))
    is_even = len(set(sizes)) == 1
    if max(sizes) == 1:  # As unwrapped prose is saved, and so are some lists.
        return 4 * sum(bool(_TWO_SENTENCES.search(line)) for [line] in groups) >= len(groups)
    if len(groups) <= 2:  # One blank line may be a stray, unless it parts two stanzas.
        is_verse = not all(_ends_sentence(line) for group in groups for line in group)
        return len(groups) == 2 and is_even and sizes[0] <= 8 and is_verse
    # Long paragraphs are told from strays by being many, or all of one length.
    return fmean(sizes) <= (40 if is_even or len(groups) >= 5 else 15)


def _has_headings(lines: list[str]) -> bool:
    """Whether there is a title, or several headings. One further down may be chance."""
    count = _count_matches(_HEADING, lines)
    return len(lines) / 50 <= count < len(lines) and count + _count_matches(_HEADING, lines[:2]) > 1


def _is_code(lines: list[str]) -> bool:
    """Whether some lines are indented, or half are statements and comments."""
    indented = sum(line.startswith(("  ", "\t")) for line in lines)
    code = _count_matches(_STATEMENT, lines) + _count_matches(_COMMENT, lines)
    return len(lines) / 10 <= indented < len(lines) or code >= len(lines) / 2


def _leaves_lines_open(lines: list[str]) -> bool:
    """Whether many lines end in a comma or the like, as in verse and code."""
    count = sum(len(line) <= _WIDEST_MARGIN and line.endswith(_OPEN_ENDINGS) for line in lines)
    end_alike = len({line[-1] for line in lines}) == 1  # As the records of a dump do.
    return count >= len(lines) / 4 and not end_alike


def _is_wrapped(lines: list[str]) -> bool:
    """Whether lines break at a common margin, and sentences end elsewhere."""
    width = sorted(map(len, lines))[len(lines) * 9 // 10]
    if width > _WIDEST_MARGIN:
        return False
    broken = sum(
        len(line) >= 0.7 * width and not _ends_sentence(line) and _continues(following.lstrip())
        for line, following in pairwise(lines)
        if line[:4] != following[:4]  # As a log's lines begin.
    )
    # Phrases of much the same length have a margin too, but no sentences that span them.
    return broken >= 0.4 * (len(lines) - 1) and (
        sum(bool(_INNER_STOP.search(line)) for line in lines) >= len(lines) / 10
        or (lines[0][0].isupper() and lines[-1].endswith("."))
    )


def _is_dialogue(lines: list[str]) -> bool:
    """Whether speakers alternate and come back, which class labels such as `sport:` do not."""
    speakers = [match[1] for match in map(_SPEAKER.match, lines) if match]
    turns = sum(one != other for one, other in pairwise(speakers))
    answers = sum(one == other for one, other in zip(speakers, speakers[2:], strict=False))
    return turns >= 0.85 * (len(lines) - 1) and answers >= len(lines) / 3


def _count_matches(pattern: re.Pattern[str], lines: list[str]) -> int:
    return sum(len(line) <= _WIDEST_MARGIN and bool(pattern.match(line)) for line in lines)


def _ends_sentence(line: str) -> bool:
    return _ENDS_SENTENCE.search(line[-5:]) is not None


def _continues(line: str) -> bool:
    return line[0].isalpha() and not line[0].isupper()  # Many scripts have no capitals.
