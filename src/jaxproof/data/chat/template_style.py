"""Renders one chat template, and probes it to learn its conventions.

Templates disagree on how a turn ends, where reasoning goes and what a tool call looks like. Rather
than keep a table of models, each property here renders a small made-up conversation, and looks at
where its placeholder words end up.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

from jaxproof.data.chat import template_worker
from jaxproof.data.chat.messages import REASONING_KEYS, Message
from jaxproof.io.errors import first_line

# A rendering may have this many characters, and this many more for each that it was given.
_OUTPUT_ALLOWANCE, _OUTPUT_PER_INPUT = 100_000, 16

_STRFTIME_NOW = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")
# Some templates write today's date. The tokens would then change daily, and no run could resume.
_FIXED_DATE = date(2024, 7, 26)

_THINKING_SWITCHES = ("enable_thinking", "thinking")
# What goes before and after a reply's reasoning: the usual tags, and Gemma 4's.
_THINK_TAGS = ("<think>\n", "\n</think>\n\n")
_CHANNEL_TAGS = ("<|channel>thought\n", "\n<channel|>")

# Private-use characters, which no template has in its own text.
PLACEHOLDER = re.compile("\ue000([0-9]+)\ue001")
# The made-up conversation that the probes render.
_USER_TEXT, _REPLY_TEXT, _REASONING, _NAME, _VALUE = (f"placeholder{number}" for number in range(5))
_QUESTION = {"role": "user", "content": _USER_TEXT}
_REPLY = {"role": "assistant", "content": _REPLY_TEXT}
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}}
_FUNCTION = {"name": _NAME, "description": "Looks a key up", "parameters": _PARAMETERS}
_CALL_ID = "abcdef123"  # Mistral's templates want nine characters.
_TOOL = {"type": "function", "function": _FUNCTION}
_RESULT = {"role": "tool", "content": "?", "tool_call_id": _CALL_ID}


class TemplateRaisedError(ValueError):
    """The template raised an error, as many do for a conversation that they don't support."""


class TurnEnding(NamedTuple):
    """How a template ends an assistant's turn."""

    trailing: str = ""  # What it writes after the end of a last reply, such as a newline.
    is_open: bool = False  # No added token ends it.
    # If so, the added tokens that open the next turn, and at which the model stops (GLM).
    before_user: str = ""
    before_tool: str = ""


class ChatTemplate:
    """A Jinja chat template with its variables. Each probe runs once, when it is first needed."""

    def __init__(
        self,
        source: str,
        variables: Mapping[str, Any],
        added_tokens: tuple[str, ...],
        has_tools: bool,
    ):
        self.source = source
        self.variables = variables
        self._added_tokens = added_tokens
        self._has_tools = has_tools
        self._fixed_date_source = _STRFTIME_NOW.sub(
            lambda call: json.dumps(_FIXED_DATE.strftime(call[2])), source
        )
        # Longest first, so that no token matches as the start of another. (?!) never matches.
        longest_first = sorted(added_tokens, key=len, reverse=True)
        self.token_pattern = "|".join(map(re.escape, longest_first)) or "(?!)"
        self.reasoning_tags = _CHANNEL_TAGS if "<channel|>" in source else _THINK_TAGS

    def render(
        self, messages: list[Message], tools: list[Any] | None = None, *, prompted: bool = False
    ) -> str:
        """What `apply_chat_template` gives, after reshaping the input as this template needs."""
        if self._wants_typed_parts:
            messages = list(map(_with_typed_parts, messages))
        if tools and self._wants_flat_tools:
            tools = list(map(function_of, tools))
        if any("tool_calls" in message for message in messages) and self._wants_flat_calls:
            messages = list(map(_with_flat_calls, messages))
        return self._render(messages, tools, prompted)

    def prompt(self, messages: list[Message], tools: list[Any] | None = None) -> str:
        """The text from which the model would generate a reply to these messages."""
        if messages:
            with suppress(TemplateRaisedError):
                return self.render(messages, tools, prompted=True).removesuffix(self._stray_eos)
        # There is nothing to reply to, or the template renders only what has a reply.
        answered = self.render([*messages, _REPLY], tools)
        return answered.partition(_REPLY_TEXT)[0].removesuffix(self.reply_prefix)

    def ends_with_token(self, text: str) -> bool:
        """Whether `text` ends with one of the tokenizer's added tokens."""
        return text.endswith(self._added_tokens)

    def after_common_prefix(self, prompt: str, text: str) -> str:
        """The rest of `text` after its common prefix with `prompt`, never from inside a tag."""
        shared = common_prefix_length(prompt, text)
        # Two words may only start alike. If the prompt's has ended, the reply runs on from it.
        word = r"\w+|" if re.match(r"\w", prompt[shared:]) else ""
        for unit in re.finditer(rf"{self.token_pattern}|<[^<>\s]*>|{word}.", text, re.DOTALL):
            if unit.end() > shared:
                return text[unit.start() :]
        return ""

    @cached_property
    def reply_prefix(self) -> str:
        """What the model has to write between the generation prompt and a reply's text."""
        _, found, prompt = self._probe(prompted=True).partition(_USER_TEXT)
        answered = self._probe(_REPLY).partition(_USER_TEXT)[2]
        return self.after_common_prefix(prompt, answered.partition(_REPLY_TEXT)[0]) if found else ""

    @cached_property
    def ending(self) -> TurnEnding:
        """Found by comparing what follows a last reply with what follows an earlier one."""
        _, found, last = self._probe(_REPLY).partition(_REPLY_TEXT)
        if not found:
            return TurnEnding()
        followed = self._probe(_REPLY, {"role": "user", "content": "?"})
        earlier = followed.partition(_REPLY_TEXT)[2] or last
        if first := re.search(self.token_pattern, last):
            # Cohere ends every reply with two tokens. Phi's second ends only the whole text.
            has_only_tokens = not re.sub(self.token_pattern, "", last[first.end() :]).strip()
            ends_all = has_only_tokens and earlier.startswith(last.rstrip())
            return TurnEnding(last[max(first.end(), len(last.rstrip()) if ends_all else 0) :])
        # No token ends the turn, so the model has to stop at whatever opens the next one.
        shared = common_prefix_length(last, earlier)
        call = self._usual_call
        after_call = self._probe(call, _RESULT)[len(self._probe(call)) - len(last[shared:]) :]
        next_token = re.compile(rf"\s*(?:{self.token_pattern})|")
        openers = (next_token.findall(text)[0] for text in (earlier[shared:], after_call))
        return TurnEnding(last[shared:], True, *openers)

    @cached_property
    def arguments_as(self) -> type | None:
        """Whether a call's arguments must be a `dict` or a `str`. None if either will do."""
        arguments = {"key": _VALUE}
        as_object = self._probe(_reply_with_call(arguments))
        as_text = self._probe(_reply_with_call(json.dumps(arguments)))
        if as_object == as_text:
            return None
        # A template that expects a string prints a dict with Python's quotes, or drops it.
        is_broken = _VALUE not in as_object or repr(arguments) in as_object
        return str if is_broken and _VALUE in as_text else dict

    @cached_property
    def needs_call_ids(self) -> bool:
        """Whether tool calls with no id make it raise, or name the wrong tool in a result."""
        reply = self._usual_call
        [call] = reply["tool_calls"]
        other = call | {"id": _CALL_ID[::-1], "function": call["function"] | {"name": "other"}}
        results = [_RESULT, _RESULT | {"tool_call_id": other["id"]}]
        for calls in ([call], [call, other]):
            messages = [reply | {"tool_calls": calls}, *results[: len(calls)]]
            with_ids, without = self._probe(*messages), self._probe(*map(_without_ids, messages))
            # Gemma 4 writes no id, but looks up each result's tool by it.
            if with_ids and with_ids != without and not (without and _CALL_ID in with_ids):
                return True
        return False

    @cached_property
    def misreads_inline_reasoning(self) -> bool:
        """Whether it has a place for reasoning, but takes a <think> block for the answer."""
        if self.reasoning_tags != _THINK_TAGS:
            return True
        keyed = self._probe(with_reasoning(_REPLY, _REASONING))
        inline = self._probe(_REPLY | {"content": _REASONING.join(_THINK_TAGS) + _REPLY_TEXT})
        return _REASONING in keyed and inline.count("</think>") > keyed.count("</think>")

    @cached_property
    def thinking(self) -> "ChatTemplate":
        """This template with thinking switched on. It is `self` if that changes no prompt."""
        switches = {name: self.variables.get(name) or True for name in _THINKING_SWITCHES}
        variables = {**self.variables, **switches}
        switched = ChatTemplate(self.source, variables, self._added_tokens, self._has_tools)
        # Qwen 3.5 then opens a <think> block, and Gemma 4 puts <|think|> in the system turn.
        is_same = switched._probe(prompted=True) in ("", self._probe(prompted=True))
        return self if is_same else switched

    @property
    def has_thinking_turned_off(self) -> bool:
        """Whether the user's `chat_template_kwargs` turn off a switch that this template has."""
        is_off = not all(self.variables.get(name, True) for name in _THINKING_SWITCHES)
        return is_off and self.thinking is not self

    @cached_property
    def _stray_eos(self) -> str:
        """A template that was written for training may end every text with EOS, prompts too."""
        prompt = self._probe(prompted=True)
        eos = self.variables.get("eos_token")
        if eos and prompt.rstrip().endswith(eos) and not self._probe(_REPLY).startswith(prompt):
            return prompt[prompt.rindex(eos) :]
        return ""

    @cached_property
    def _wants_typed_parts(self) -> bool:
        """Templates for images and text read content only as a list of parts."""
        return not self._renders_word(_USER_TEXT, [_QUESTION]) and self._renders_word(
            _USER_TEXT, [_with_typed_parts(_QUESTION)]
        )

    @cached_property
    def _wants_flat_tools(self) -> bool:
        """Whether it reads `tool.name`, where most read `tool.function.name`."""
        nested, flat = (
            self._renders_word(_NAME, [_QUESTION], [each]) for each in (_TOOL, _FUNCTION)
        )
        return flat and not nested

    @cached_property
    def _wants_flat_calls(self) -> bool:
        """Whether it reads `call.name`, where most read `call.function.name`."""
        calls = [_reply_with_call({"key": _VALUE}), _reply_with_call("{}")]
        nested, flat = (
            any(self._renders_word(_NAME, [_QUESTION, call]) for call in variant)
            for variant in (calls, map(_with_flat_calls, calls))
        )
        return flat and not nested

    @cached_property
    def _opening(self) -> list[Message]:
        """A question, after a system message if the template insists on one."""
        with suppress(TemplateRaisedError):
            self.render([_QUESTION, _REPLY], [_TOOL] if self._has_tools else None)
            return [_QUESTION]
        return [{"role": "system", "content": "?"}, _QUESTION]

    @cached_property
    def _usual_call(self) -> Message:
        return _reply_with_call("{}" if self.arguments_as is str else {"key": _VALUE})

    def _renders_word(
        self, word: str, messages: list[Message], tools: list[Any] | None = None
    ) -> bool:
        with suppress(TemplateRaisedError):
            return word in self._render(messages, tools, False)
        return False

    def _probe(self, *messages: Message, prompted: bool = False) -> str:
        """Render a question and then these messages. Empty if the template raises an error.

        That is not fatal, since it may still accept the user's real conversations.
        """
        tools = [_TOOL] if self._has_tools else None
        with suppress(TemplateRaisedError):
            return self.render([*self._opening, *messages], tools, prompted=prompted)
        return ""

    def _render(self, messages: list[Message], tools: list[Any] | None, prompted: bool) -> str:
        from transformers.utils.chat_template_utils import render_jinja_template

        try:
            with template_worker.time_limit():
                [text], _ = render_jinja_template(
                    [messages],
                    tools=tools,
                    chat_template=self._fixed_date_source,
                    add_generation_prompt=prompted,
                    **self.variables,
                )
        except MemoryError:
            raise
        except Exception as error:  # A template may raise anything.
            problem = first_line(error)[:500]
            raise TemplateRaisedError(f"the chat template refuses this: {problem}") from error
        if len(text) > _OUTPUT_ALLOWANCE:
            given = len(repr((messages, tools, self.variables)))
            limit = _OUTPUT_ALLOWANCE + _OUTPUT_PER_INPUT * given
            if len(text) > limit:
                raise ValueError(
                    f"the chat template writes {len(text):,} characters, and the limit for this "
                    f"conversation is {limit:,}. Set data.chat_template to another."
                )
        return text


def placeholder_messages(roles: tuple[str, ...]) -> list[Message]:
    """Messages whose contents are their numbers, in characters that no template has."""
    return [{"role": role, "content": f"\ue000{n}\ue001"} for n, role in enumerate(roles)]


def common_prefix_length(a: str, b: str) -> int:
    """The number of characters that both start with."""
    return len(os.path.commonprefix([a, b]))  # noqa: RUF071 (they are not paths)


def with_reasoning(message: Message, reasoning: str) -> Message:
    """The message with this reasoning under every key that templates read."""
    return message | dict.fromkeys(REASONING_KEYS, reasoning)


def function_of(described: Any) -> Any:
    """The name and the rest of a tool or a call, which may be nested under `function`."""
    is_nested = isinstance(described, dict) and isinstance(described.get("function"), dict)
    return described["function"] if is_nested else described


def _with_typed_parts(message: Message) -> Message:
    return message | {"content": [{"type": "text", "text": message["content"]}]}


def _with_flat_calls(message: Message) -> Message:
    calls = [
        {key: call[key] for key in call.keys() & {"id"}} | function_of(call)
        for call in message.get("tool_calls", ())
    ]
    return message | {"tool_calls": calls} if calls else message


def _without_ids(message: Message) -> Message:
    if message["role"] == "tool":
        return {"role": "tool", "content": message["content"]}
    calls = [{"type": "function", "function": call["function"]} for call in message["tool_calls"]]
    return message | {"tool_calls": calls}


def _reply_with_call(arguments: Any) -> Message:
    function = {"name": _NAME, "arguments": arguments}
    call = {"id": _CALL_ID, "type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [call]}
