"""Renders conversations for SFT, so that each reply is trained in the context it has at inference.

That context is the earlier messages with the generation prompt, and the reply is whatever the
template adds to it. This needs no `{% generation %}` tags, which few templates have.

Usually a conversation is one example. But some templates rewrite earlier turns, as Qwen 3's drops
their reasoning, and then each reply that was rewritten gets an example of its own.

All of this runs in `template_worker`'s process.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from jaxproof.data.chat import parts
from jaxproof.data.chat.conversations import Chat
from jaxproof.data.chat.messages import Message
from jaxproof.data.chat.template_style import (
    PLACEHOLDER,
    ChatTemplate,
    TemplateRaisedError,
    placeholder_messages,
)
from jaxproof.data.chat.version1 import Version1Layout

# Rendering every reply's context takes quadratic time, so past this many we first try to avoid it.
_FEW_REPLIES = 16
# The limits for a conversation that does need a rendering for each reply.
_MAX_REPLIES = 256
_MAX_CHARACTERS = 32_000_000

_END_OF_CONTEXT = "5820417396150482"  # A mark, to find that place in the rendered text.
# If the template drops one of these keys, that is an error. Any other is reported as unused.
_CHECKED_KEYS = {"role", "content", "tool_calls", "reasoning_content"}

CharSpan = tuple[int, int]


class TokenizerInfo(NamedTuple):
    """What rendering needs to know of the tokenizer. It is hashable, and small enough to send."""

    special_tokens: str  # As JSON.
    added_tokens: tuple[str, ...]
    version: int


class RenderedExample(NamedTuple):
    """An example's text, and the characters in it that the loss covers."""

    text: str
    replies: list[CharSpan]  # Where each starts and ends, with its end-of-turn token.
    needs_eos: bool = False  # No added token ends the last reply.
    is_plain: bool = False  # No template wrote it, so the tokenizer adds its special tokens.


class _Turn(NamedTuple):
    """One reply as the model would generate it: the prompt that it sees, and what it writes."""

    prompt: str
    completion: str
    # Without its empty <think> block, which Qwen 3's template drops from earlier turns.
    as_history: str

    def own_example(self) -> tuple[str, CharSpan]:
        text = self.prompt + self.completion
        return text, (len(self.prompt), len(text))

    def span_in(self, text: str, start: int = 0) -> CharSpan | None:
        """Where the reply is, if the text from `start` on is this turn."""
        end = start + len(self.prompt)
        for completion in (self.completion, self.as_history):
            if text.startswith(completion, end) and text.startswith(self.prompt, start):
                return end, end + len(completion)
        return None


def render_chats(
    tokenizer: TokenizerInfo, chats: Sequence[tuple[str, Chat]]
) -> Iterator[tuple[list[RenderedExample], list[str]]]:
    """For each template source and conversation: its examples, and the keys that went unread."""
    # A second cache, so that the added tokens are not hashed again for each conversation.
    renderers = lru_cache(maxsize=64)(lambda *key: _renderer(tokenizer, *key))
    for source, chat in chats:
        variables = json.dumps(chat.template_kwargs or {}, default=str)
        renderer = renderers(source, variables, bool(chat.tools))
        yield renderer.examples(chat), renderer.unread_keys(chat)


def render_prompt(tokenizer: TokenizerInfo, source: str, messages: list[Message]) -> Iterator[str]:
    """Yields the generation prompt. It is a generator because the worker runs only those."""
    yield _renderer(tokenizer, source, "{}", False).template.prompt(messages)


@lru_cache(maxsize=64)
def _renderer(
    tokenizer: TokenizerInfo, source: str, variables: str, has_tools: bool
) -> "_Renderer":
    known = json.loads(tokenizer.special_tokens) | json.loads(variables)
    template = ChatTemplate(source, known, tokenizer.added_tokens, has_tools)
    return _Renderer(template, tokenizer.version)


class _Renderer:
    """One template, with caches that last from one conversation to the next."""

    def __init__(self, template: ChatTemplate, version: int):
        self.template = template
        self._version1 = Version1Layout(template) if version == 1 else None
        self._skeleton = lru_cache(maxsize=1024)(self._skeleton_of)
        self._is_key_read: dict[tuple[str, str], bool] = {}
        self._source_words = set(re.findall(r"\w+", template.source))

    def examples(self, chat: Chat) -> list[RenderedExample]:
        if self._version1:
            return [RenderedExample(*self._version1.lay_out(chat))]
        if any("<channel|>" in message["content"] for message in chat.messages):
            chat = chat._replace(messages=list(map(parts.parse_thought_channel, chat.messages)))
        is_plain = not chat.tools and all(len(message) == 2 for message in chat.messages)
        if is_plain and (filled := self._fill_skeleton(chat)):
            return filled
        return _ChatLayout(chat, self.template).examples()

    def unread_keys(self, chat: Chat) -> list[str]:
        """A key is unread if the first conversation that has it renders the same without."""
        used = {(m["role"], key) for m in chat.messages for key in m.keys() - _CHECKED_KEYS}
        for role, key in used - self._is_key_read.keys():
            is_named = key in self.template.source
            self._is_key_read[role, key] = is_named and self._changes_output(chat, role, key)
        unread = {key for role, key in used if not self._is_key_read[role, key]}
        # OLMo's calls and tools are text under keys of their own.
        lost = unread & {"function_calls", *(() if chat.tools else ("functions", "tools"))}
        if lost:
            raise parts.OmittedPartError(
                f"the chat template leaves out a message's {min(lost)!r}. Set data.chat_template "
                "to one that writes it, or save calls as tool_calls and tools as a tools column."
            )
        return [f"messages.{key}" for key in sorted(unread)] + [
            f"chat_template_kwargs.{key}"
            for key in chat.template_kwargs or ()
            if key not in self._source_words
        ]

    def _changes_output(self, chat: Chat, role: str, key: str) -> bool:
        whole = parts.adapt_messages(chat.messages, self.template)
        without = [{k: v for k, v in m.items() if (m["role"], k) != (role, key)} for m in whole]
        render = self.template.render
        with suppress(TemplateRaisedError):
            return render(whole, chat.tools) != render(without, chat.tools)
        return True

    def _fill_skeleton(self, chat: Chat) -> list[RenderedExample] | None:
        """The fast path for plain text: reuse the layout of placeholders with the same roles.

        One real rendering confirms that the template treats the contents as it did the
        placeholders. None if it doesn't.
        """
        roles = tuple(message["role"] for message in chat.messages)
        skeleton = self._skeleton(roles, tuple(chat.replies))
        if skeleton is None:
            return None
        whole, examples = skeleton
        contents = [message["content"] for message in chat.messages]
        # Inline reasoning is content that a template may rewrite, unlike a placeholder.
        if any("</think>" in content for content in contents) and (
            [each.text for each in examples] != [whole] or self.template.misreads_inline_reasoning
        ):
            return None
        text = self.template.render(chat.messages)
        # Many templates apply `| trim` to each content.
        for trim in (str, str.strip):
            trimmed = list(map(trim, contents))
            if _filled(whole, trimmed) == text:
                return [_filled_example(each, trimmed) for each in examples]
        return None

    def _skeleton_of(
        self, roles: tuple[str, ...], replies: tuple[int, ...]
    ) -> tuple[str, list[RenderedExample]] | None:
        """The whole text and the examples of a conversation of placeholders."""
        messages = placeholder_messages(roles)
        chat = Chat(messages, list(replies))
        try:
            examples = _ChatLayout(chat, self.template).examples()
        except (TemplateRaisedError, parts.OmittedPartError):
            return None  # The real conversation will tell, since an empty message loses nothing.
        return self.template.render(messages), examples


def _filled(text: str, contents: list[str]) -> str:
    return PLACEHOLDER.sub(lambda found: contents[int(found[1])], text)


def _filled_example(example: RenderedExample, contents: list[str]) -> RenderedExample:
    cuts = [0, *(edge for span in example.replies for edge in span), len(example.text)]
    pieces = [_filled(example.text[start:end], contents) for start, end in pairwise(cuts)]
    edges = list(accumulate(map(len, pieces)))
    spans = list(zip(edges[::2], edges[1::2], strict=False))
    return RenderedExample("".join(pieces), spans, example.needs_eos)


class _ChatLayout:
    """The general path: renders each reply of one conversation in its own context."""

    def __init__(self, chat: Chat, template: ChatTemplate):
        # A reply with reasoning is one that the model would write with thinking switched on.
        for reply in chat.replies:
            if parts.reasoning_and_answer(chat.messages[reply])[0]:
                if template.has_thinking_turned_off:
                    raise _thinking_is_off(reply)
                template = template.thinking
                break
        self._chat = chat._replace(messages=parts.adapt_messages(chat.messages, template))
        self._template = template
        self._messages = self._chat.messages
        self._tools = chat.tools
        self._replies = chat.replies
        self._whole = template.render(self._messages, chat.tools)
        self._missing_from_context = self._check_context()

    def examples(self) -> list[RenderedExample]:
        """The fewest examples that hold every reply once, in the order of the conversation."""
        *earlier, last = self._replies
        turn = self._turn(self._messages[:last], last)
        whole, span = turn.own_example()
        if found := turn.span_in(self._whole):
            whole, span = self._whole, found
        if len(earlier) > _FEW_REPLIES:
            spans = self._spans_by_windows(whole)
            if spans[-1:] == [span]:  # The last reply's context is the real one, so it is a check.
                return [self._example(whole, spans)]
        if len(self._replies) > _MAX_REPLIES:
            raise _too_long(f"{len(self._replies):,} replies", _MAX_REPLIES)
        examples = [(whole, [span])]
        # A reply joins a later example if that holds its prompt and completion unchanged.
        for reply in reversed(earlier):
            turn = self._turn(self._messages[:reply], reply)
            for text, spans in examples:
                if found := turn.span_in(text):
                    spans.insert(0, found)
                    break
            else:
                text, span = turn.own_example()
                examples.append((text, [span]))
                if sum(len(text) for text, _ in examples) > _MAX_CHARACTERS:
                    raise _too_long("too many characters", _MAX_CHARACTERS)
        return [self._example(*each) for each in reversed(examples)]

    def _example(self, text: str, spans: list[CharSpan]) -> RenderedExample:
        ending = self._template.ending
        is_open = ending.is_open and not ending.before_user
        is_ended = not is_open and self._template.ends_with_token(text[slice(*spans[-1])])
        return RenderedExample(text, spans, needs_eos=not is_ended)

    def _check_context(self) -> set[int]:
        """Refuse a context from which the template drops a part.

        Returns the messages that the last reply's context lacks some of, for a closer look later.
        """
        last = self._replies[-1]
        supervised = set(self._replies)
        marked = parts.MarkedChat(self._chat)
        missing = marked.missing(self._template.prompt(marked.messages[:last], marked.tools))
        for part in missing:
            is_context = part.message < last and part.message not in supervised
            # An earlier reply's reasoning is dropped at inference too, so that is no error.
            if is_context and part.kind != parts.REASONING:
                raise parts.omitted_part_error(part, self._chat)
        return {part.message for part in missing}

    def _spans_by_windows(self, whole: str) -> list[CharSpan]:
        """Find the replies in the whole text, in linear time. Empty if the template rewrites any.

        Each reply is rendered after only the opening messages and the turns since the previous
        reply.
        """
        opening = self._messages[: [each["role"] for each in self._messages].index("assistant")]
        spans: list[CharSpan] = []
        try:
            opened = len(self._template.prompt(opening, self._tools))
            for previous, reply in pairwise([len(opening), *self._replies]):
                turn = self._turn(opening + self._messages[previous:reply], reply)
                added = turn._replace(prompt=turn.prompt[opened:])
                span = added.span_in(whole, spans[-1][0] if spans else opened)
                if not span:
                    return []
                spans.append(span)
        except TemplateRaisedError:
            return []
        return spans

    def _turn(self, context: list[Message], reply: int) -> _Turn:
        """The message at index `reply`, as it would be generated after `context`."""
        message = self._messages[reply]
        prompt = self._template.prompt(context, self._tools)
        answered = self._template.render([*context, message], self._tools)
        if answered.startswith(prompt):
            completion = answered[len(prompt) :]
        else:
            completion = self._realigned(context, message)
        reasoning = parts.reasoning_and_answer(message)[0]
        is_dropped = reply in self._missing_from_context and self._drops_reasoning(context, reply)
        opening, closing = self._template.reasoning_tags
        is_opened, is_closed = (prompt.rstrip().endswith(t.strip()) for t in (opening, closing))
        if reasoning and is_closed:
            raise _thinking_is_off(reply)
        completion = self._with_end_of_turn(completion, reply)
        answer = _without_empty_reasoning(completion, opening, closing)
        is_left_open = is_opened and closing.strip() not in completion
        # A reply that opens its own reasoning and never closes it has no answer to put after.
        if is_dropped or (is_left_open and not completion.lstrip().startswith(opening.strip())):
            # Write what the model would have, where the template has no place for it.
            prefix = self._template.reply_prefix
            prefix = prefix if answer.startswith(prefix) else ""
            thought = ("" if is_opened else opening) + reasoning + closing
            completion = answer = prefix + thought + answer.removeprefix(prefix).lstrip("\n")
        return _Turn(prompt, completion, completion if is_opened else answer)

    def _realigned(self, context: list[Message], message: Message) -> str:
        """The reply's text, where the generation prompt is not a prefix of the rendered turn."""
        if context:
            marked = context[-1] | {"content": context[-1]["content"] + _END_OF_CONTEXT}
            context = [*context[:-1], marked]
            prompt = self._template.prompt(context, self._tools).rpartition(_END_OF_CONTEXT)[2]
            answered = self._template.render([*context, message], self._tools)
            if _END_OF_CONTEXT in answered:
                rest = answered.rpartition(_END_OF_CONTEXT)[2]
                return self._template.after_common_prefix(prompt, rest)
        raise ValueError(
            "the chat template does not write a reply after what prompts it. Put a user message "
            "before each reply, or set data.chat_template to another."
        )

    def _drops_reasoning(self, context: list[Message], reply: int) -> bool:
        """Whether even a last reply loses its reasoning. Losing any other part is an error."""
        marked = parts.MarkedChat(Chat([self._messages[reply]], [0]))
        missing = marked.missing(self._template.render(context + marked.messages, self._tools))
        for part in missing:
            if part.kind != parts.REASONING:
                raise parts.omitted_part_error(part._replace(message=reply), self._chat)
        return bool(missing)

    def _with_end_of_turn(self, completion: str, reply: int) -> str:
        """The completion up to and including the token at which the model should stop."""
        ending = self._template.ending
        completion = completion.removesuffix(ending.trailing)
        if not ending.is_open:
            trimmed = completion.rstrip()
            return trimmed if self._template.ends_with_token(trimmed) else completion
        is_call = "tool_calls" in self._messages[reply]
        return completion + ((is_call and ending.before_tool) or ending.before_user)


def _without_empty_reasoning(completion: str, opening: str, closing: str) -> str:
    tags = (re.escape(tag.strip()) for tag in (opening, closing))
    return re.sub(r"\A\s*(?:{}\s*)?{}\n*".format(*tags), "", completion)


def _thinking_is_off(reply: int) -> ValueError:
    return ValueError(
        f"message {reply + 1} has reasoning, but the chat template's prompt turns thinking off. "
        "Set enable_thinking to true in chat_template_kwargs, or remove the reasoning."
    )


def _too_long(found: str, limit: int) -> ValueError:
    return ValueError(
        f"the chat template rewrites earlier turns, so each reply needs its own copy of them, and "
        f"this conversation has {found} for that: the limit is {limit:,}. Cut it into shorter "
        "conversations, or set data.chat_template to one that keeps earlier turns."
    )
