"""Builds a conversation from a record: `messages`, ShareGPT, Alpaca, or prompt and completion."""

import re
import reprlib
from collections.abc import Mapping, Set
from typing import Any, NamedTuple

from jaxproof.data.chat import refusals
from jaxproof.data.chat.messages import (
    REASONING_KEYS,
    WEIGHTS,
    Message,
    as_messages,
    explain_bad_weight,
    holds_messages,
    is_message,
    parse_message,
    parse_tools,
)
from jaxproof.data.values import (
    as_list,
    as_number,
    how_to_ignore,
    is_blank,
    is_word,
    parse_json_cell,
)

# The fields of a conversation, and the columns that may hold each, in order of precedence.
FIELDS = {
    "messages": ("messages", "conversations", "conversation"),
    "prompt": ("instruction", "prompt", "question"),
    "context": ("context",),
    "input": ("input",),
    "completion": ("output", "completion", "response", "answer"),
    "system": ("system", "system_prompt", "system_message"),
    "reasoning": REASONING_KEYS,
    "history": ("history",),
    "tools": ("tools", "functions"),
    "chat_template_kwargs": ("chat_template_kwargs",),
}
_TEXT_FIELDS = ("prompt", "context", "input", "completion", "system", "reasoning")
_BREAK = re.compile(r"\n|(?<=[.!?])\s|</?\w+>")  # Between lines or sentences, or at a tag.
_PASSAGE_LENGTH = 50  # Characters. A text this long is not inside another by chance.


class Chat(NamedTuple):
    """A conversation, normalized and ready for a chat template."""

    messages: list[Message]  # As a chat template takes them.
    replies: list[int]  # The indices of the assistant messages that the loss covers.
    tools: list[Any] | None = None
    prompt: str | None = None  # For a model with no chat template: the text before the reply.
    template_kwargs: Mapping[str, Any] | None = None  # Such as `enable_thinking`.


class ChatParser:
    """Parses one record, whose columns already have their standard names.

    Each step takes its columns out of `unread`. What remains is checked, and then reported as
    unused, so no column is lost in silence.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        ignored: Set[str] = frozenset(),
        *,
        is_csv_row: bool = False,
    ):
        """With `is_csv_row`, every value is a string, which may spell a list or an object."""
        self.unread = {name: value for name, value in values.items() if not is_blank(value)}
        self._is_csv_row = is_csv_row
        self._is_alpaca = "instruction" in values
        self._ignored = ignored  # Keys of messages that the user leaves out.
        self._prompt_column: str | None = None  # The column of the prompt, if that is text.

    def parse(self) -> Chat | str | None:
        """The conversation, the reason to drop it, or None if it is blank. Raises ValueError."""
        context, turns = self._turns()
        messages = [parse_message(turn, self._ignored)[0] for turn in context]
        replies = []
        for turn in turns:
            message, is_masked = parse_message(turn, self._ignored)
            if message["role"] == "assistant" and not is_masked and _has_output(message):
                replies.append(len(messages))
            messages.append(message)
        chat = Chat(messages, replies)
        if self.unread:
            refusals.check_objective(self.unread, messages, self._prompt_column)
        if not messages:
            return None
        if _has_no_prompt(messages[len(context) - 1 :] if self._prompt_column else messages):
            return "no prompt"
        if self.unread:
            if not self._take_weight():
                return "weight 0"
            chat = self._with_tools_and_kwargs(self._with_system(self._with_reasoning(chat)))
            refusals.check_unseen_context(self.unread, chat.messages, self._prompt_column)
        # One prompt and one completion can also be trained on without a chat template.
        is_plain = len(chat.messages) == 2 and len(chat.messages[1]) == 2 and not chat.tools
        if self._prompt_column and is_plain:
            prompt = messages[0]["content"] + ("\n\n" if self._is_alpaca else "")
            return Chat(messages, replies, None, prompt, chat.template_kwargs)
        return chat

    def _take_field(self, part: str) -> tuple[str | None, Any]:
        """Remove the column that holds this field from `unread`, and return its name and value."""
        found = [name for name in FIELDS[part] if name in self.unread]
        if not found:
            return None, None
        value = self.unread.pop(found[0])
        if part in _TEXT_FIELDS and _is_structured(value):
            raise ValueError(
                f"the {part} should be text or messages, but {found[0]!r} holds "
                f"{reprlib.repr(value)}. Save it as text, or name another column in data.columns."
            )
        for other in found[1:]:
            # Another prompt is checked later, and `answer` is often the bare result of a response.
            if part != "prompt" and other != "answer" and self.unread[other] != value:
                raise ValueError(
                    f"{found[0]!r} and {other!r} both hold the {part}, and they differ. "
                    f"Choose one with data.columns, as in {{{part}: {other}}}."
                )
        return found[0], value

    def _turns(self) -> tuple[list[Any], list[Any]]:
        """The turns that are only context, and the turns whose replies are trained on."""
        listed = self._take_field("messages")[1]
        turns = as_list(listed or [], "the conversation")
        if turns:
            # Messages that end on a request may have their reply in a column of its own.
            has_reply = not self.unread.keys().isdisjoint(FIELDS["completion"])
            if has_reply and parse_message(turns[-1], self._ignored)[0]["role"] != "assistant":
                reply = self._take_field("completion")[1]
                is_cell = isinstance(listed, str)
                cell = parse_json_cell(reply) if is_cell else reply
                # LLaMA-Factory saves that reply as a single message.
                is_turn = is_message(cell) and not cell.keys().isdisjoint(("content", "value"))
                return turns, _completion(cell if is_turn else reply, turns, is_cell)
            return [], turns

        name, asked = self._take_field("prompt")
        if name is None:
            self._unwrap_input()
            if holds_messages(self.unread.get("input")):
                name, asked = self._take_field("input")
        reply = self._take_field("completion")[1]
        if name is None and reply is None:
            return [], []
        if holds_messages(asked):
            context = as_messages(asked)
        else:
            self._prompt_column = name or "input"
            context = [*self._history(), {"role": "user", "content": self._user_message(asked)}]
        is_cell = self._is_csv_row or (isinstance(asked, str) and not self._prompt_column)
        return context, _completion(reply, context, is_cell)

    def _unwrap_input(self) -> None:
        """OpenAI's preference files keep the messages and the tools inside `input`."""
        given = self.unread.get("input")
        given = parse_json_cell(given) if self._is_csv_row else given
        if isinstance(given, dict) and isinstance(given.get("messages"), list):
            self.unread["input"] = given["messages"]
            if given.get("tools"):
                self.unread.setdefault("tools", given["tools"])

    def _user_message(self, asked: Any) -> str:
        """The instruction, its context and its input, joined, and with none of them repeated."""
        instruction = _text(asked)
        if not self.unread:
            return instruction
        context = _text(self._take_field("context")[1])
        given = _text(self._take_field("input")[1])
        if given and (_contains(given, context) or _contains(instruction, context)):
            context = ""
        extras = [each for each in (context, given) if each.strip()]
        for name in reversed(FIELDS["prompt"]):
            # A second prompt follows the first, unless one is the other in a template.
            other = self.unread.get(name)
            if isinstance(other, str) and not holds_messages(other):
                is_included = other.strip() in instruction or any(
                    _contains(e, other) for e in extras
                )
                if not is_included and instruction.strip() not in other:
                    extras.insert(0, self.unread.pop(name))
        return "\n\n".join(filter(None, [instruction, *extras]))

    def _history(self) -> list[Any]:
        """LLaMA-Factory's earlier turns, as messages or as [request, reply] pairs."""
        if "history" not in self.unread:
            return []
        pairs = as_list(self._take_field("history")[1], "history")
        if all(map(is_message, pairs)):
            return pairs
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            raise ValueError("history should be a list of [request, reply] pairs.")
        roles = ("user", "assistant")
        return [{"role": r, "content": c} for p in pairs for r, c in zip(roles, p, strict=True)]

    def _with_reasoning(self, chat: Chat) -> Chat:
        """A reasoning column belongs to the last reply. A single word only names a mode."""
        thoughts = [name for name in REASONING_KEYS if name in self.unread]
        modes = {name: self.unread.pop(name) for name in thoughts if is_word(self.unread[name])}
        name, value = self._take_field("reasoning") if chat.replies else (None, None)
        self.unread |= modes
        if name is None:
            return chat
        reasoning = _text(value)
        last = chat.messages[chat.replies[-1]]
        if any(_contains(last.get(key, ""), reasoning) for key in ("content", "reasoning_content")):
            return chat
        if "reasoning_content" in last:
            raise ValueError(
                f"the last reply has other reasoning than {name!r}. {how_to_ignore(name)}"
            )
        chat.messages[chat.replies[-1]] = last | {"reasoning_content": reasoning}
        return chat

    def _with_system(self, chat: Chat) -> Chat:
        """Add the system column as a first message, unless the conversation has it already."""
        name, value = self._take_field("system")
        if name is None:
            return chat
        system = _text(value)
        first = chat.messages[0]
        is_there = _contains(first["content"], system)
        if first["role"] != "system":
            if is_there and name != "system":  # A note of what the prompt was built from.
                return chat
            messages = [{"role": "system", "content": system}, *chat.messages]
            return Chat(messages, [reply + 1 for reply in chat.replies])
        if not is_there:
            if first["content"].strip():
                raise ValueError(
                    f"the conversation has another system message than the {name!r} column. "
                    + how_to_ignore(name)
                )
            chat.messages[0] = first | {"content": system}
        return chat

    def _with_tools_and_kwargs(self, chat: Chat) -> Chat:
        name, value = self._take_field("tools")
        try:
            tools = parse_tools(parse_json_cell(value) or [])
        except ValueError as error:
            raise ValueError(f"{error} {how_to_ignore(str(name))}") from None
        kwargs = parse_json_cell(self._take_field("chat_template_kwargs")[1]) or None
        if not isinstance(kwargs, dict | None):
            raise ValueError(
                f"chat_template_kwargs should be a JSON object, got {reprlib.repr(kwargs)}."
            )
        return Chat(chat.messages, chat.replies, tools or None, None, kwargs)

    def _take_weight(self) -> bool:
        """False if the record's weight is 0."""
        for name in WEIGHTS:
            weight = as_number(self.unread.get(name))
            if weight is None:
                continue
            if weight not in (0, 1):
                raise ValueError(f"the record has {explain_bad_weight(name, weight)}")
            del self.unread[name]
            return bool(weight)
        return True


def _has_output(message: Message) -> bool:
    # OLMo's template takes its calls as text, under `function_calls`.
    return bool(
        message["content"].strip() or "tool_calls" in message or "function_calls" in message
    )


def _has_no_prompt(messages: list[Message]) -> bool:
    """Whether there are user messages, and all of them are blank."""
    has_user = False
    for message in messages:
        if message["role"] == "user":
            if message["content"].strip():
                return False
            has_user = True
    return has_user


def _text(value: Any) -> str:
    if type(value) is str:
        return value
    return str(parse_message({"role": "user", "content": value})[0]["content"])


def _is_structured(value: Any) -> bool:
    """Whether it is a list or an object, but neither messages nor the parts of one."""
    if isinstance(value, list):
        return not all(isinstance(each, dict) for each in value)
    return isinstance(value, dict) and not is_message(value)


def _contains(text: str, part: str) -> bool:
    """Whether `text` contains `part`: a long one anywhere, and a short one as whole sentences."""
    part = part.strip()
    if part not in text:
        return False
    if not 0 < len(part) < _PASSAGE_LENGTH:
        return True
    whole, wanted = ("\n".join(map(str.strip, _BREAK.split(each))) for each in (text, part))
    return f"\n{wanted}\n" in f"\n{whole}\n"


def _completion(reply: Any, context: list[Any], is_cell: bool) -> list[Any]:
    """The turns of a completion, without the prompt's turns if it repeats them.

    A string is parsed as messages only if `is_cell`. Otherwise JSON is just the answer's text.
    """
    as_reply = [{"role": "assistant", "content": reply}]
    if not holds_messages(reply) or (isinstance(reply, str) and not is_cell):
        return as_reply
    turns = as_messages(reply)
    if len(turns) > len(context) and turns[: len(context)] == context:
        return turns[len(context) :]
    # Text that spells out somebody else's turn is an answer in JSON, not a cell of messages.
    is_answer = isinstance(reply, str) and parse_message(turns[0])[0]["role"] != "assistant"
    return as_reply if is_answer else turns
