"""Reads records as `data.version` 1 did, so that a stored run resumes on the same tokens.

This is frozen: never change its results, and don't share its helpers with `records`, which new runs
use. Text wins over a conversation, and keys that version 1 didn't know are ignored.
"""

import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from jaxproof.data.chat.conversations import Chat
from jaxproof.data.chat.messages import Message
from jaxproof.data.documents import Document
from jaxproof.data.formats.records import IDS_KEY, Columns, RecordParser
from jaxproof.data.values import as_list, is_blank, normalize_name

_TURN_LISTS = ("messages", "conversations", "conversation")
_PROMPTS = ("instruction", "prompt")
_REPLIES = ("output", "completion", "response")
_ROLES = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "bing", "bard", "model", "bot", "function_call"),
    "tool": ("tool", "function", "observation", "function_response", "ipython"),
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names}
_LIST_OF_OBJECTS = re.compile(r"""\s*\[\s*\{\s*["'].*\]\s*\Z""", re.DOTALL)
_NAMED_ROLE = re.compile(rf"""["'](role|from)["']\s*:\s*["']({"|".join(_ROLE_OF)})["']""", re.I)
_PASSED_ON = ("name", "tool_calls", "tool_call_id", "reasoning_content")


class Version1RecordParser(RecordParser):
    def recognizes(self, names: Iterable[str]) -> bool:
        folded = set(map(normalize_name, names))
        has_content = not folded.isdisjoint((normalize_name(self._text_key), IDS_KEY))
        return has_content or (self._format != "text" and _has_chat(folded))

    def _choose_columns(self, names: tuple[str, ...]) -> Columns:
        has_chat = self._format != "text" and _has_chat(map(normalize_name, names))
        keys = (IDS_KEY, self._text_key) if self.as_ids else (self._text_key, IDS_KEY)
        for wanted in () if self._format == "chat" else keys:
            loose = (name for name in names if normalize_name(name) == normalize_name(wanted))
            key = wanted if wanted in names else next(loose, None)
            if key is not None and (wanted != IDS_KEY or self.as_ids or not has_chat):
                return Columns(key, {key: wanted}, (), holds_ids=wanted == IDS_KEY)
        if not has_chat:
            raise ValueError(self.explain_missing(names))
        return Columns(None, {name: normalize_name(name) for name in names}, ())

    def _read_chat(self, document: Document, record: Mapping[str, Any], columns: Columns) -> None:
        values = {name: record[column] for column, name in columns.names.items()}
        no_nan = {k: None if isinstance(v, float) and is_blank(v) else v for k, v in values.items()}
        document.content = _parse_chat(no_nan)


def _has_chat(keys: Iterable[str]) -> bool:
    """Whether a record with these keys, in lower case, is a conversation."""
    keys = set(keys)
    return not keys.isdisjoint(_TURN_LISTS) or not (
        keys.isdisjoint(_PROMPTS) or keys.isdisjoint(_REPLIES)
    )


def _parse_chat(record: Mapping[str, Any]) -> Chat | None:
    """The conversation in a record that `_has_chat`, or None if it is blank. Raises ValueError."""
    prompt = None
    if (turns := _first(record, _TURN_LISTS)) is not None:
        turns, first_reply = as_list(turns, "the conversation"), 0
    else:
        asked, reply = (_unpacked(_first(record, keys)) for keys in (_PROMPTS, _REPLIES))
        if asked is None and reply is None:
            return None
        turns = asked if isinstance(asked, list) else [*_history(record), _request(record, asked)]
        first_reply = len(turns)
        is_plain = not isinstance(asked, list) and not isinstance(reply, list)
        if is_plain and first_reply == 1 and not record.get("system"):
            prompt = turns[0]["content"] + ("\n\n" if "instruction" in record else "")
        said = reply if isinstance(reply, list) else [{"role": "assistant", "content": reply}]
        turns = [*turns, *said]
    if not turns:
        return None

    messages, replies = [], []
    if (system := record.get("system")) and _message(turns[0])["role"] != "system":
        messages.append({"role": "system", "content": _text(system)})
    for number, turn in enumerate(turns):
        message = _message(turn)
        is_muted = len(turn) > 2 and _folded(turn).get("weight") in (0, "0")
        is_wanted = number >= first_reply and not is_muted
        has_something = message["content"].strip() or "tool_calls" in message
        if message["role"] == "assistant" and is_wanted and has_something:
            replies.append(len(messages))
        messages.append(message)
    tools = as_list(record["tools"], "tools") if record.get("tools") else None
    return Chat(messages, replies, tools or None, prompt)


def _first(record: Mapping[str, Any], keys: Iterable[str]) -> Any:
    """A table gives every row every column, so a key that holds nothing is not there."""
    for key in keys:
        if record.get(key) not in (None, ""):
            return record[key]
    return None


def _unpacked(value: Any) -> Any:
    """A prompt or a completion, as its messages if it is a cell that lists some."""
    is_cell = isinstance(value, str) and _LIST_OF_OBJECTS.match(value) and _NAMED_ROLE.search(value)
    return as_list(value, "a cell of messages") if is_cell else value


def _folded(turn: Message) -> Message:
    return {str(key).strip().lower(): value for key, value in turn.items()}


def _history(record: Mapping[str, Any]) -> list[Message]:
    pairs = as_list(record.get("history") or [], "history")
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError("history should be a list of [request, reply] pairs.")
    roles = ("user", "assistant")
    return [{"role": r, "content": said} for p in pairs for r, said in zip(roles, p, strict=True)]


def _request(record: Mapping[str, Any], asked: Any) -> Message:
    given = _text(_first(record, ("input", "context")))
    parts = [_text(asked), given if given.strip() else ""]
    return {"role": "user", "content": "\n\n".join(filter(None, parts))}


def _message(turn: Any) -> Message:
    if not isinstance(turn, dict):
        raise ValueError(f"a message should have a role and content, got {reprlib.repr(turn)}.")
    if len(turn) == 2 and turn.get("role") in tuple(_ROLES) and type(turn.get("content")) is str:
        return turn
    turn = _folded(turn)
    name = _first(turn, ("role", "from"))
    if (role := _ROLE_OF.get(str(name).strip().lower())) is None:
        raise ValueError(
            f"a message has the role {reprlib.repr(name)}. Use one of {', '.join(_ROLES)}."
        )
    contents = ("content", "value", "text")
    if turn.keys().isdisjoint((*contents, "tool_calls")):
        raise ValueError(f"a message has no content or value, only {reprlib.repr(list(turn))}.")
    extras = {key: turn[key] for key in _PASSED_ON if turn.get(key)}
    if calls := as_list(extras.pop("tool_calls", []), "tool_calls"):
        if not all(isinstance(call, dict) for call in calls):
            raise ValueError(f"each tool call should be an object, got {reprlib.repr(calls)}.")
        extras["tool_calls"] = calls
    return {"role": role, "content": _text(_first(turn, contents)), **extras}


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    if content is None:
        return ""
    if isinstance(content, int | float):  # An answer such as 42.
        return str(content)
    parts: list[Any] = content if isinstance(content, list) else [None]
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        raise ValueError(f"a message should hold only text, got {reprlib.repr(content)}.")
    return "".join(part["text"] for part in parts)
