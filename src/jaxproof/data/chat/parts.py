"""Adapts a conversation to a chat template, and finds the parts that the template would drop.

Templates silently skip what they don't know, such as tools or a system message. To see that, we put
a unique mark in each part and look for the marks in the output. Looking for the part's own text
would not work: a template may trim or escape it, and a reply often repeats a tool's result.
"""

import itertools
import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from jaxproof.data.chat.conversations import Chat
from jaxproof.data.chat.messages import Message
from jaxproof.data.chat.template_style import ChatTemplate, function_of, with_reasoning

# Digits pass through every change of case and every kind of escaping.
_MARK = re.compile("73915[0-9]{8}82646")
_THOUGHT_CHANNEL = re.compile(r"\s*<\|channel>thought\n(.*?)<channel\|>(.*)", re.DOTALL)
REASONING, TEXT, CALL, TOOLS = "reasoning", "text", "call", "tools"


class OmittedPartError(ValueError):
    """The template does not write a part of the conversation."""


class ChatPart(NamedTuple):
    """A message's text, reasoning or tool call, or the conversation's tools."""

    message: int  # Its index. The tools have -1.
    kind: str


class MarkedChat:
    """A copy of a conversation, with a unique mark in each part."""

    def __init__(self, chat: Chat):
        self._parts: dict[str, ChatPart] = {}
        self.tools = chat.tools and [
            self._mark_function(each, ChatPart(-1, TOOLS)) for each in chat.tools
        ]
        self.messages = [self._mark_message(*each) for each in enumerate(chat.messages)]

    def missing(self, text: str) -> list[ChatPart]:
        """The parts that this rendering of the copy leaves out."""
        found = set(_MARK.findall(text))
        return [part for mark, part in self._parts.items() if mark not in found]

    def _new_mark(self, part: ChatPart) -> str:
        mark = f"73915{len(self._parts):08d}82646"
        self._parts[mark] = part
        return mark

    def _mark_message(self, index: int, message: Message) -> Message:
        reasoning, answer = reasoning_and_answer(message)
        inline = message["content"].removesuffix(answer)
        if reasoning and inline:
            inline = inline.replace(
                "</think>", self._new_mark(ChatPart(index, REASONING)) + "</think>"
            )
        elif reasoning:
            message = with_reasoning(message, self._new_mark(ChatPart(index, REASONING)))
        if answer.strip():  # A template may cut either end off.
            text = ChatPart(index, TEXT)
            answer = self._new_mark(text) + answer + self._new_mark(text)
        message = message | {"content": inline + answer}
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [
                self._mark_function(call, ChatPart(index, CALL)) for call in calls
            ]
        return message

    def _mark_function(self, described: Any, part: ChatPart) -> Any:
        """Mark a tool or a call. A call is marked in its arguments, which may get lost alone."""
        if not isinstance(described, dict):
            return described
        function = dict(function_of(described))
        arguments = function.get("arguments")
        if arguments and isinstance(arguments, dict):
            function["arguments"] = arguments | {"marked": self._new_mark(part)}
        elif arguments and arguments != "{}":
            function["arguments"] = f"{arguments}{self._new_mark(part)}"
        else:
            function["name"] = f"{function.get('name', '')}{self._new_mark(part)}"
        return _with_function(described, function)


def omitted_part_error(part: ChatPart, chat: Chat) -> OmittedPartError:
    """The error for a part that the template drops, with the remedy for that kind of part."""
    message = chat.messages[part.message]
    number = part.message + 1
    if part.kind == TOOLS:
        what = "the tools"
        remedy = "train without them: data.columns: {tools: null}"
    elif part.kind == CALL:
        what = f"a tool call of message {number}"
        remedy = "write the call as that message's text"
        if len(message["tool_calls"]) > 1:
            remedy = "give each call a message of its own, followed by its result"
    elif message["role"] == "assistant":
        what = f"text of message {number}"
        remedy = "remove that text"
    else:
        what = f"message {number}, a {message['role']} message"
        remedy = "move its text into a user message that the template writes"
    return OmittedPartError(
        f"the chat template leaves out {what}. Set data.chat_template to one that writes it all, "
        f"or {remedy}."
    )


def reasoning_and_answer(message: Message) -> tuple[str, str]:
    """Split a reply. Its reasoning is under a key, or in its content up to </think>."""
    content = message["content"]
    if message["role"] != "assistant":
        return "", content
    if reasoning := message.get("reasoning_content", "").strip():
        return reasoning, content
    before, closing, answer = content.partition("</think>")
    reasoning = before.strip().removeprefix("<think>")
    if not closing or "<think>" in reasoning:
        return "", content
    return reasoning.strip(), answer


def parse_thought_channel(message: Message) -> Message:
    """Move reasoning as Gemma 4 generates it to its key. Its template cuts it from the content."""
    found = message["role"] == "assistant" and _THOUGHT_CHANNEL.fullmatch(message["content"])
    if not found:
        return message
    reasoning = {"reasoning_content": found[1].strip()} if found[1].strip() else {}
    return message | {"content": found[2]} | reasoning


def adapt_messages(messages: list[Message], template: ChatTemplate) -> list[Message]:
    """The messages, with their reasoning and tool calls in the form that this template reads."""
    if any("tool_calls" in message for message in messages) and template.needs_call_ids:
        messages = list(_with_call_ids(messages))
    return [_adapt_message(message, template) for message in messages]


def _with_call_ids(messages: list[Message]) -> Iterator[Message]:
    """ShareGPT's calls have no ids. Each result answers the earliest call that is still open."""
    numbered = (f"call{number:05d}" for number in itertools.count())
    unanswered: deque[str] = deque()
    for message in messages:
        if "tool_calls" in message:
            calls = [{"id": next(numbered)} | call for call in message["tool_calls"]]
            unanswered = deque(call["id"] for call in calls)
            yield message | {"tool_calls": calls}
        elif message["role"] == "tool" and unanswered:
            yield {"tool_call_id": unanswered.popleft()} | message
        else:
            yield message


def _adapt_message(message: Message, template: ChatTemplate) -> Message:
    reasoning, answer = reasoning_and_answer(message)
    if keyed := message.get("reasoning_content"):
        message = with_reasoning(message, keyed)
    elif answer != message["content"] and template.misreads_inline_reasoning:
        message = message | {"content": answer.lstrip()}
        message = with_reasoning(message, reasoning) if reasoning else message
    calls = message.get("tool_calls")
    if calls and template.arguments_as:
        message = message | {
            "tool_calls": [_with_arguments_as(each, template.arguments_as) for each in calls]
        }
    return message


def _with_arguments_as(call: dict[str, Any], wanted: type) -> dict[str, Any]:
    function = dict(function_of(call))
    if "arguments" not in function:
        return call
    if wanted is str and not isinstance(function["arguments"], str):
        function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    elif wanted is dict and isinstance(function["arguments"], str):
        with suppress(ValueError, RecursionError):  # Text that is not JSON goes as it is.
            function["arguments"] = json.loads(function["arguments"] or "{}")
    return _with_function(call, function)


def _with_function(described: dict[str, Any], function: dict[str, Any]) -> dict[str, Any]:
    is_nested = function_of(described) is not described
    return described | {"function": function} if is_nested else function
