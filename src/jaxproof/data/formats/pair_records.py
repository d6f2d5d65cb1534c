"""Reads records as preference pairs, in the layouts of TRL, LLaMA-Factory and OpenAI."""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxproof.data.chat.conversations import FIELDS
from jaxproof.data.chat.pairs import Pair, PairParser
from jaxproof.data.chat.refusals import SIDES
from jaxproof.data.documents import Document
from jaxproof.data.formats import records
from jaxproof.data.formats.records import Columns, CsvRow, RecordParser
from jaxproof.data.values import normalize_name

NEEDS_PAIRS = "the objective needs preference pairs"

_SIDE_OF = {name: side for side, names in SIDES.items() for name in names}
# These belong to one answer, and nothing says to which.
_OF_ONE_ANSWER = {*FIELDS["completion"], *FIELDS["reasoning"], "text"}


class PairRecordParser(RecordParser):
    def recognizes(self, names: Iterable[str]) -> bool:
        names = list(names)
        has_side = any(normalize_name(name) in _SIDE_OF for name in names)
        return has_side or super().recognizes(names)

    def explain_missing(self, names: Iterable[str]) -> str:
        return (
            f"{NEEDS_PAIRS}, but there is no 'chosen' and 'rejected', only "
            f"{records.show_names(list(names))}. Set data.columns to "
            "{chosen: NAME, rejected: NAME}, or to imitate this data, set objective to sft."
        )

    def _choose_columns(self, names: tuple[str, ...]) -> Columns:
        standard = {c: _SIDE_OF.get(name, name) for c, name in self._standard_names(names).items()}
        known = (records.CHAT_COLUMNS - _OF_ONE_ANSWER) | SIDES.keys()
        read = records.select_columns(standard, known, names)
        if not SIDES.keys() <= set(read.values()):
            raise ValueError(self.explain_missing(names))
        return Columns(None, read, records.unused_columns(names, read))

    def _read_chat(self, document: Document, record: Mapping[str, Any], columns: Columns) -> None:
        values = {name: record.get(column) for column, name in columns.names.items()}
        reader = PairParser(values, self._ignored, is_csv_row=isinstance(record, CsvRow))
        found = reader.parse()
        document.unused += tuple(c for c, name in columns.names.items() if name in reader.unread)
        if reader.has_whole_texts:
            self._refuse_possible_prompt(document)
        if isinstance(found, Pair):
            document.content = found
        else:
            document.dropped = found

    def _refuse_possible_prompt(self, document: Document) -> None:
        """Two bare answers often start alike, and would pass for whole texts."""
        others = [c for c in document.unused if normalize_name(c) not in self._ignored]
        if others:
            raise ValueError(
                f"the pair has no prompt. If it is one of {records.show_names(others)}, set "
                "data.columns to {prompt: NAME}. If each answer is a whole text, prompt and all, "
                f"leave those out, as in {{{others[0]}: null}}."
            )
