"""Turns a record from any format into a document: text, token ids or a conversation.

A field is something that we read, such as the prompt. Datasets have many column names for each, and
`data.columns` adds more.
"""

import reprlib
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxproof.data.chat import refusals
from jaxproof.data.chat.conversations import FIELDS, Chat, ChatParser
from jaxproof.data.chat.messages import REASONING_KEYS, WEIGHTS
from jaxproof.data.documents import Document, ReadOptions
from jaxproof.data.formats.source import MAX_LENGTH, TOO_LONG
from jaxproof.data.values import is_blank, normalize_name, parse_json_cell
from jaxproof.io.errors import InputError

IDS_KEY = "input_ids"
LOSS_MASKS = ("labels", "completion_mask", "assistant_masks", "loss_mask")
MASKS = (*LOSS_MASKS, "attention_mask")

_CHAT_FIELD_OF = {name: part for part, names in FIELDS.items() for name in names}
_FIELD_OF = _CHAT_FIELD_OF | {name: name for name in ("text", IDS_KEY, *MASKS)}
_FIELD_OF |= {name: side for side, names in refusals.SIDES.items() for name in names}
CHAT_COLUMNS = frozenset((*_CHAT_FIELD_OF, *refusals.CHECKED_COLUMNS, *WEIGHTS, "text"))
_TURN_FIELDS = {"messages", "prompt", "input", "completion"}
_REQUIRED_FIELDS = {"messages", "prompt", "completion", "text", IDS_KEY}
_IGNORE_INDEX = -100  # The label that transformers leaves out of the loss.


class Columns(NamedTuple):
    """Which of a record's columns are read, spelled as the file spells them."""

    content: str | None  # Text or ids. None for a conversation.
    names: Mapping[str, str]  # Every column that is looked at, and our name for it.
    unused: tuple[str, ...]  # Those that are never trained on.
    masks: tuple[str, ...] = ()
    holds_ids: bool = False


class CsvRow(dict[Any, Any]):
    """A record of a CSV or TSV file, where a list or an object can only be text."""


class RecordParser:
    """Parses one file's records, from the columns that the `data` settings choose."""

    def __init__(self, path: Path, options: ReadOptions, as_ids: bool):
        self.path = path
        self.options = options
        self.as_ids = as_ids
        self._text_key = options.text_key
        self._format = options.format
        self._ignored = {normalize_name(name) for name, column in options.columns if not column}
        self._mapped = {normalize_name(name): column for name, column in options.columns if column}
        _check_mapping(self._mapped)
        if self._format == "text":
            self._mapped = {n: c for n, c in self._mapped.items() if n not in _CHAT_FIELD_OF}
        self._mapped_fields = {_FIELD_OF[name] for name in self._mapped}
        self._wants_chat = self._format == "chat" or bool(self._mapped_fields & _TURN_FIELDS)
        self._seen: set[str] = set()  # JSON may omit a field in some records, but not in all.
        # Nearly every record of a file has the same keys.
        self.columns = lru_cache(maxsize=256)(self._choose_columns)

    def document(
        self,
        record: Mapping[str, Any],
        line: int,
        unit: str = "line",
        columns: Columns | None = None,
    ) -> Document:
        """The document in `record`. A table passes its `columns`, and may omit the unread ones."""
        document = Document(self.path, line, None, unit)
        try:
            columns = columns or self.columns(tuple(record))
            document.unused = columns.unused
            if columns.content is None:
                self._read_chat(document, record, columns)
                return document
            document.content = _unless_blank(record[columns.content])
            if columns.masks and document.content is not None:
                masks = {columns.names[name]: record[name] for name in columns.masks}
                if columns.holds_ids:
                    _apply_masks(document, masks)
                else:
                    _refuse_masks(masks)
        except ValueError as error:
            raise document.error(str(error)) from None
        return document

    def _read_chat(self, document: Document, record: Mapping[str, Any], columns: Columns) -> None:
        values = {name: record.get(column) for column, name in columns.names.items()}
        reader = ChatParser(values, self._ignored, is_csv_row=isinstance(record, CsvRow))
        found = reader.parse()
        if isinstance(found, str):
            document.dropped = found
            return
        document.content = found
        if not reader.unread:
            return
        if found is None:  # A table may hold text in some rows, and conversations in others.
            document.content = _unless_blank(reader.unread.pop("text", None))
        unread = tuple(c for c, name in columns.names.items() if name in reader.unread)
        document.unused += unread
        if isinstance(found, Chat) and found.replies:
            # A column that the user named in data.columns must not go unused in silence.
            named = set(map(normalize_name, self._mapped.values()))
            parts = (column for column in unread if columns.names[column] not in REASONING_KEYS)
            if skipped := [column for column in parts if normalize_name(column) in named]:
                raise ValueError(
                    f"data.columns names {skipped[0]!r}, but this conversation has no place for it."
                )

    def recognizes(self, names: Iterable[str]) -> bool:
        """Whether these names are a record's: one that we read, or one that we refuse by name."""
        folded = set(map(normalize_name, names))
        wanted = map(normalize_name, (self._text_key, IDS_KEY, *self._mapped.values()))
        is_chat = _has_chat(folded) or bool(refusals.explain_unsupported(folded))
        return not folded.isdisjoint(wanted) or (is_chat and self._format != "text")

    def explain_missing(self, names: Iterable[str]) -> str:
        """Why these columns hold no document. No advice here leads to training on prompts only."""
        names = list(names)
        found = show_names(names)
        folded = list(map(normalize_name, names))
        parts = set(map(_CHAT_FIELD_OF.get, folded))
        for name, column in self._mapped.items():
            if name not in self._seen and normalize_name(column) not in folded:
                return _explain_absent(name, column, names)
        problem = f"there is no key {self._text_key!r}, only {found}."
        if self._format == "text" and _has_chat(folded):
            return f"{problem} To read the conversation, set data.format to auto."
        left_out = [name for name in names if normalize_name(name) in self._ignored]
        if left_out and _has_chat(folded):
            return (
                f"data.columns leaves out {show_names(left_out)}, and the rest is no conversation."
            )
        if self._format != "text" and (parts | self._mapped_fields) & {"prompt", "input"}:
            return (
                f"there is a prompt but no completion, only {found}. Prompt-only data has no "
                "answers to train on. If a column holds them, set data.columns to "
                "{completion: NAME}."
            )
        pair = "set data.columns to {prompt: NAME, completion: NAME}"
        if self._format == "chat":
            return f"there is no conversation, only {found}. To name its parts, {pair}."
        if self._format == "text" or len(names) < 2:
            return f"{problem} Set data.text_key to the column that holds whole documents."
        return (
            f"{problem} For questions and answers, {pair}. If one column holds whole documents, "
            "set data.text_key."
        )

    def _choose_columns(self, names: tuple[str, ...]) -> Columns:
        """What to read from a record with these column names. Raises ValueError."""
        standard = self._standard_names(names)
        present = set(standard.values())
        has_chat = self._format != "text" and _has_chat(present)
        # Whether the settings point at a text column, which then wins over a conversation.
        is_chosen = (
            self._format == "text" or self._text_key != "text" or "text" in self._mapped_fields
        )
        text = _at_most_one("text", _columns_called("text", standard))
        is_settled = self._format == "text" or has_chat or (text and is_chosen)
        if not is_settled and (problem := refusals.explain_unsupported(present)):
            raise ValueError(problem)
        if not self._wants_chat:
            # Ids come last unless they are asked for, since they may be another tokenizer's.
            has_ids = IDS_KEY in present
            prefers_ids = self.as_ids or not self._mapped_fields.isdisjoint((IDS_KEY, *MASKS))
            if has_ids and (prefers_ids or not (text or has_chat)):
                return _text_or_id_columns(IDS_KEY, MASKS, standard, names)
            if text and (is_chosen or self.as_ids):
                return _text_or_id_columns("text", (), standard, names)
            if text and not has_chat:
                _refuse_possible_answer(standard)
                return _text_or_id_columns("text", LOSS_MASKS if has_ids else (), standard, names)
        if not has_chat:
            raise ValueError(self.explain_missing(names))
        return self._chat_columns(standard, names)

    def _standard_names(self, names: tuple[str, ...]) -> dict[str, str]:
        """Our name for each column, except those that the settings ignore or override."""
        chosen = {}
        for name, column in self._mapped.items():
            found = _find(column, names)
            if found is not None:
                # A standard name is kept, since `instruction` selects Alpaca's layout.
                is_standard = _FIELD_OF.get(normalize_name(found)) == _FIELD_OF[name]
                chosen[found] = normalize_name(found) if is_standard else name
                self._seen.add(name)
            elif name not in self._seen or _FIELD_OF[name] in _REQUIRED_FIELDS:
                raise ValueError(_explain_absent(name, column, names))
        has_text_key = (
            "text" not in self._mapped_fields and normalize_name(self._text_key) != IDS_KEY
        )
        if (
            has_text_key
            and not self._wants_chat
            and (found := _find(self._text_key, names)) is not None
        ):
            chosen.setdefault(found, "text")
        taken = self._mapped_fields | {"text"}
        others = {
            name: normalize_name(name)
            for name in names
            if _FIELD_OF.get(normalize_name(name)) not in taken
        }
        standard = others | chosen
        return {c: name for c, name in standard.items() if normalize_name(c) not in self._ignored}

    def _chat_columns(self, standard: dict[str, str], names: tuple[str, ...]) -> Columns:
        known = CHAT_COLUMNS
        has_prompt = not {"prompt", "input"}.isdisjoint(map(_FIELD_OF.get, standard.values()))
        names_a_pair = not self._mapped_fields.isdisjoint(("prompt", "completion"))
        # A prompt and completion that the user named win over a column of messages.
        if has_prompt and names_a_pair and "messages" not in self._mapped_fields:
            known -= set(FIELDS["messages"])
        read = select_columns(standard, known, names)
        if not _has_chat(read.values()):
            raise ValueError(self.explain_missing(names))
        return Columns(None, read, unused_columns(names, read))


def _check_mapping(mapped: dict[str, str]) -> None:
    """Refuse a `data.columns` with an unknown field, or with one used twice."""
    for name, column in mapped.items():
        if name not in _FIELD_OF:
            is_reversed = normalize_name(column) in _FIELD_OF
            hint = f" Did you mean {{{column}: {name}}}?" if is_reversed else ""
            raise InputError(
                f"data.columns: {name!r} is no part of a record.{hint} The parts are "
                f"{', '.join(dict.fromkeys(_FIELD_OF.values()))}."
            )
        for other, its_column in mapped.items():
            if other < name and (_FIELD_OF.get(other) == _FIELD_OF[name] or its_column == column):
                raise InputError(
                    f"data.columns: {{{other}: {its_column}}} and {{{name}: {column}}} clash. "
                    "A part has one column, and a column is one part."
                )


def _explain_absent(name: str, column: str, names: Sequence[str]) -> str:
    is_required = _FIELD_OF[name] in _REQUIRED_FIELDS
    advice = "" if is_required else " The first record needs it, if only as null."
    return (
        f"data.columns has {{{name}: {column}}}, but there is no {column!r}, "
        f"only {show_names(names)}.{advice}"
    )


def _has_chat(names: Iterable[str]) -> bool:
    parts = set(map(_CHAT_FIELD_OF.get, names))
    return "messages" in parts or ("completion" in parts and bool(parts & {"prompt", "input"}))


def _text_or_id_columns(
    content: str, masks: Sequence[str], standard: dict[str, str], names: tuple[str, ...]
) -> Columns:
    """Masks beside text are read only to check that they mask nothing."""
    read = select_columns(standard, (content, *masks), names)
    [key] = _columns_called(content, read)
    holds_ids = content == IDS_KEY
    unused = unused_columns(names, read if holds_ids else [key])
    return Columns(key, read, unused, tuple(c for c in read if c != key), holds_ids)


def _refuse_possible_answer(standard: dict[str, str]) -> None:
    """`text` beside `answer` is more likely a prompt than a document."""
    for column, name in standard.items():
        if name in FIELDS["completion"]:
            raise ValueError(
                f"there is text, and {column!r} may be its answer. If so, set data.columns to "
                "{prompt: text}. To train on the text alone, set data.format to text."
            )


def select_columns(
    standard: dict[str, str], wanted: Container[str], names: tuple[str, ...]
) -> dict[str, str]:
    """The columns whose standard name is `wanted`. Two with the same one are an error."""
    read = {column: name for column, name in standard.items() if name in wanted}
    for name in read.values():
        _at_most_one(name, [column for column in names if read.get(column) == name])
    return read


def _columns_called(name: str, standard: Mapping[str, str]) -> list[str]:
    return [column for column, each in standard.items() if each == name]


def unused_columns(names: Iterable[str], read: Iterable[str]) -> tuple[str, ...]:
    skipped = {*read, ""}  # pandas writes its index under no name.
    return tuple(name for name in dict.fromkeys(names) if name not in skipped)


def _find(wanted: str, names: tuple[str, ...]) -> str | None:
    """The column with exactly this name, or else with this name in another case."""
    exact = [name for name in names if name == wanted]
    return _at_most_one(
        wanted, exact or [name for name in names if normalize_name(name) == normalize_name(wanted)]
    )


def _at_most_one(wanted: str, found: list[str]) -> str | None:
    if len(found) > 1:
        raise ValueError(f"{wanted!r} could be any of {reprlib.repr(found)}. Rename all but one.")
    return found[0] if found else None


def show_names(names: Sequence[str]) -> str:
    """More of them than `reprlib` shows, since the one to name may be the last."""
    return f"[{', '.join(map(reprlib.repr, names[:30]))}{', ...' if len(names) > 30 else ''}]"


def _unless_blank(value: Any) -> Any:
    """Text or ids, or None if they are blank."""
    if type(value) is str:
        if len(value) > MAX_LENGTH:
            raise ValueError(TOO_LONG)
        return None if not value or value.isspace() else value
    if isinstance(value, np.ndarray):
        return value if len(value) else None
    return None if is_blank(value) else value


def _apply_masks(document: Document, masks: Mapping[str, Any]) -> None:
    """Strip the padding from pre-tokenized ids, and turn their labels into a loss mask."""
    ids = document.id_array()
    supervised = np.ones(len(ids), bool)
    attended = np.ones(len(ids), bool)
    for name, value in masks.items():
        if _unless_blank(value) is None:
            continue
        mask = _mask_array(name, value, len(ids))
        if name == "labels":
            supervised &= mask != _IGNORE_INDEX
            if np.any((mask != _IGNORE_INDEX) & (mask != ids)):
                raise ValueError(
                    f"labels should be the input_ids, not shifted, with {_IGNORE_INDEX} for each "
                    "token that is left out of the loss."
                )
        elif np.any((mask != 0) & (mask != 1)):
            raise ValueError(f"{name} should hold only 0 and 1.")
        elif name == "attention_mask":
            attended = mask == 1
        else:
            supervised &= mask == 1
    kept = np.flatnonzero(attended)
    if not len(kept):
        document.content = None
        return
    if kept[-1] - kept[0] >= len(kept):
        raise ValueError("attention_mask has a gap. Only padding at either end can be left out.")
    document.content = ids[kept]
    supervised = supervised[kept]
    document.supervised = None if supervised.all() else supervised


def _mask_array(name: str, value: Any, length: int) -> NDArray[Any]:
    is_flat = isinstance(value, list) and set(map(type, value)) <= {int, bool}
    if not (is_flat or isinstance(value, np.ndarray)) or len(value) != length:
        raise ValueError(
            f"{name} should be a whole number for each of the {length} input_ids, "
            f"got {reprlib.repr(value)}."
        )
    return np.asarray(value)


def _refuse_masks(masks: Mapping[str, Any]) -> None:
    """Training on the text would put a loss on the tokens that these masks leave out."""
    for name, value in masks.items():
        mask = parse_json_cell(value)
        left_out = _IGNORE_INDEX if name == "labels" else 0
        if isinstance(mask, list | np.ndarray) and left_out in mask:
            raise ValueError(
                f"there is text, and input_ids whose {name} leave some tokens out. If the ids are "
                "this model's, set data.columns to {input_ids: input_ids}. To train on all of "
                "the text, set data.format to text."
            )
