"""Lays conversations out with a model's chat template, and finds the replies in the result.

Few templates mark the assistant's text, so none is asked to. A conversation of placeholders shows
what the template puts around each message. If that doesn't account for the real text, as with tool
calls, a reply is what the template adds when the conversation grows by that message.
"""

import copy
import json
import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from jaxproof.data.chats import Chat, Message
from jaxproof.data.documents import Document
from jaxproof.errors import first_line

log = logging.getLogger(__name__)

_PLACEHOLDER = re.compile("\ue000([0-9]+)\ue001")
_TODAY = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")
# With the real date in its text, a run could not resume on another day.
_DATE = date(2024, 7, 26)


class LaidOut(NamedTuple):
    text: str
    replies: list[tuple[int, int]]  # Where each starts and ends, with its end-of-turn token.


class Template:
    def __init__(self, tokenizer: Any):
        self._tokenizer = tokenizer
        added = sorted(filter(str.strip, tokenizer.get_added_vocab()), key=len, reverse=True)
        self._marker = re.compile(r"\s*(" + ("|".join(map(re.escape, added)) or "(?!)") + ")")
        self._frame = lru_cache(maxsize=1024)(self._frame_of)
        self._omitted: set[str] = set()

    def lay_out(self, documents: Sequence[Document]) -> list[LaidOut]:
        chats: list[Chat] = [document.content for document in documents]
        try:
            # One call for all is much quicker, but can't say which of them is at fault.
            texts = None if any(c.tools for c in chats) else self._render([c[0] for c in chats])
        except ValueError:
            texts = None
        found = []
        for index, (document, chat) in enumerate(zip(documents, chats, strict=True)):
            try:
                if any("tool_calls" in message for message in chat.messages):
                    chat, text = self._with_calls(chat)
                else:
                    text = texts[index] if texts else self._render(chat.messages, chat.tools)
                self._warn_of_omissions(chat)
                replies = self._by_frame(chat, text) or self._by_growth(chat, text)
            except ValueError as error:
                raise document.error(str(error)) from error
            found.append(LaidOut(text, replies))
        return found

    def _with_calls(self, chat: Chat) -> tuple[Chat, str]:
        """OpenAI's files hold a call's arguments as JSON text, where most templates want an object.

        The text is kept for a template that writes it as it is.
        """
        functions = [_function(c) for m in chat.messages for c in m.get("tool_calls", ())]
        as_text = [f["arguments"] for f in functions if isinstance(f.get("arguments"), str)]
        text = self._probe(chat.messages, chat.tools)
        quoted = (json.dumps(each, ensure_ascii=False) for each in as_text)
        if text and not any(each in text for each in quoted):
            return chat, text
        messages = copy.deepcopy(chat.messages)
        for function in (_function(c) for m in messages for c in m.get("tool_calls", ())):
            with suppress(KeyError, TypeError, ValueError, RecursionError):
                function["arguments"] = json.loads(function["arguments"])
        return chat._replace(messages=messages), self._render(messages, chat.tools)

    def _warn_of_omissions(self, chat: Chat) -> None:
        roles = tuple(message["role"] for message in chat.messages)
        if 0 < len(order := self._frame(roles)[1]) < len(roles):
            for role in {role for n, role in enumerate(roles) if n not in order} - self._omitted:
                self._omitted.add(role)
                log.warning(
                    "The chat template leaves out some %s messages. To train with them, set "
                    "data.chat_template.",
                    role,
                )

    def _by_frame(self, chat: Chat, text: str) -> list[tuple[int, int]] | None:
        if chat.tools or any(len(message) > 2 for message in chat.messages):
            return None
        around, order = self._frame(tuple(message["role"] for message in chat.messages))
        if any(order.count(reply) != 1 for reply in chat.replies):
            return None
        for trim in (str, str.strip):
            pieces, spans, at = [around[0]], {}, len(around[0])
            for index, before, after in zip(order, around, around[1:], strict=False):
                pieces += [content := trim(chat.messages[index]["content"]), after]
                if index in chat.replies:
                    spans[index] = (at - self._lead_in(before), at + len(content), after)
                at += len(content) + len(after)
            if "".join(pieces) == text:
                return [(start, end + self._closing(after)) for start, end, after in spans.values()]
        return None

    def _by_growth(self, chat: Chat, text: str) -> list[tuple[int, int]]:
        spans = []
        for reply in chat.replies:
            if reply == 0:
                raise ValueError("the conversation starts with a reply, so nothing prompts it.")
            asked = self._render(chat.messages[:reply], chat.tools, prompted=True)
            answered = self._render(chat.messages[: reply + 1], chat.tools)
            if "tool_calls" in (message := chat.messages[reply]):
                bare = {key: each for key, each in message.items() if key != "tool_calls"}
                if answered == self._probe([*chat.messages[:reply], bare], chat.tools):
                    raise ValueError(
                        "the chat template leaves tool calls out, so the model would learn to "
                        "make none. Set data.chat_template to one that writes them."
                    )
            start = _shared(asked, text)
            if text.startswith(answered):
                end = self._marked_end(message, self._trailer, answered, start) or len(answered)
            else:
                so_far = self._before(chat, reply + 1, text)
                end = self._marked_end(message, self._between, so_far, start)
            if not end or start < len(asked) - len(self._header):
                raise ValueError(
                    "the chat template rewrites earlier messages as this conversation grows, so "
                    "its replies can't be found. Split it, or set data.chat_template."
                )
            spans.append((start, end))
        return spans

    def _before(self, chat: Chat, index: int, text: str) -> str:
        """The text up to this message's content."""
        messages = [*chat.messages]
        messages[index] = messages[index] | {"content": "\ue000"}
        return text[: _shared(self._probe(messages, chat.tools), text)]

    def _marked_end(self, reply: Message, after: str, text: str, start: int) -> int:
        """Where the token that opens `after` ends this reply, or 0."""
        if (marker := self._marker.match(after)) is None:
            return 0
        quoted = reply["content"].count(marker[1])
        found = list(re.finditer(re.escape(marker[1]), text[start:]))
        return start + found[quoted].end() if quoted < len(found) else 0

    def _lead_in(self, before: str) -> int:
        """What the template writes after the prompt to reply, the model has to write itself."""
        _, header, rest = before.rpartition(self._header) if self._header else ("", "", "")
        return len(rest) if header else 0

    def _closing(self, after: str) -> int:
        """How much of the text after a reply is there to end it."""
        if marker := self._marker.match(after):
            return marker.end()
        return _shared(after, self._trailer)

    @cached_property
    def _header(self) -> str:
        """The text that prompts a reply."""
        asked = [{"role": "user", "content": "?"}]
        plain, prompted = self._probe(asked), self._probe(asked, prompted=True)
        return prompted[_shared(plain, prompted) :]

    @cached_property
    def _trailer(self) -> str:
        """The text after a last reply."""
        return self._frame(("user", "assistant"))[0][-1]

    @cached_property
    def _between(self) -> str:
        """The text after an earlier reply, which may end with another token than the last."""
        around, order = self._frame(("user", "assistant", "user"))
        return around[order.index(1) + 1] if 1 in order else self._trailer

    def _frame_of(self, roles: tuple[str, ...]) -> tuple[list[str], list[int]]:
        """The template's own text around such messages, and which message goes in each gap."""
        messages = [{"role": role, "content": f"\ue000{n}\ue001"} for n, role in enumerate(roles)]
        parts = _PLACEHOLDER.split(self._probe(messages))
        return parts[::2], [int(number) for number in parts[1::2]]

    def _probe(
        self, messages: list[Message], tools: list[Any] | None = None, *, prompted: bool = False
    ) -> str:
        """A template may refuse our made-up messages, and still take the user's."""
        with suppress(ValueError):
            return self._render(messages, tools, prompted=prompted)
        return ""

    def _render(
        self,
        messages: list[Message] | list[list[Message]],
        tools: list[Any] | None = None,
        *,
        prompted: bool = False,
    ) -> Any:
        try:
            return self._tokenizer.apply_chat_template(
                messages,
                tools=tools,
                chat_template=_dated(self._tokenizer.get_chat_template(tools=tools)),
                add_generation_prompt=prompted,
                tokenize=False,
            )
        except Exception as error:  # A template may raise anything.
            raise ValueError(f"the chat template refuses this: {first_line(error)}") from error


def _shared(a: str, b: str) -> int:
    """The length of what both start with."""
    return len(os.path.commonprefix([a, b]))  # noqa: RUF071 (they are not paths)


def _function(call: dict[str, Any]) -> dict[str, Any]:
    return call["function"] if isinstance(call.get("function"), dict) else call


@lru_cache
def _dated(template: str) -> str:
    return _TODAY.sub(lambda call: json.dumps(_DATE.strftime(call[2])), template)
