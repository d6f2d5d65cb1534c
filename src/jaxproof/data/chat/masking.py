"""Tokenizes conversations, and finds the tokens that the loss covers: the assistant's replies."""

import json
import sys
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, groupby, islice, pairwise
from typing import Any, NamedTuple

from jaxproof.data.chat import template_worker, templates
from jaxproof.data.chat.messages import Message
from jaxproof.data.chat.templates import RenderedExample
from jaxproof.data.documents import Document

# Characters handed to the tokenizer at once. Split conversations make a batch much larger.
_GROUP_SIZE = 1 << 21
# `char_to_token` scans from the start, which is quadratic over many replies. Past this, we bisect.
_LINEAR_SEARCH_TOKENS = 4096
# Characters in an example: about a million tokens. The tokenizer takes nearly 200 bytes for each.
_MAX_CHARACTERS = 4_000_000


class ChatExample(NamedTuple):
    """Token ids, and the spans of them that are supervised."""

    ids: list[int]
    replies: list[tuple[int, int]]  # Where each starts and ends among `ids`.


class ChatEncoder:
    """Renders conversations, tokenizes the text, and maps the replies' characters to tokens.

    `version` is `data.version`. With 1, a stored run gets the ids and masks that it had.
    """

    def __init__(self, tokenizer: Any, backend: Any, eos: int | None, version: int):
        self._tokenizer = tokenizer
        self._backend = backend
        self._eos = eos
        self._version = version
        self._bos = tokenizer.bos_token_id
        added = tuple(sorted(filter(str.strip, tokenizer.get_added_vocab())))
        self._info = templates.TokenizerInfo(
            json.dumps(tokenizer.special_tokens_map), added, version
        )

    def encode(self, documents: Sequence[Document], *, as_text: bool) -> list[list[ChatExample]]:
        """Each conversation's examples. Keys that go unread are added to its `unused`.

        With `as_text`, a reply follows its prompt directly, as if the model had no template.
        """
        if as_text or not self._tokenizer.chat_template:
            rendered = [[_without_template(document)] for document in documents]
        else:
            rendered = self._render(documents)
        for document, own in zip(documents, rendered, strict=True):
            size = max(len(each.text) for each in own)
            if self._version > 1 and size > _MAX_CHARACTERS:
                raise document.error(
                    f"the conversation comes to {size:,} characters, and the limit is "
                    f"{_MAX_CHARACTERS:,}. Shorten it, or remove it."
                )
        examples = chain.from_iterable(map(self._encode_group, _groups(rendered)))
        try:
            return [list(islice(examples, len(own))) for own in rendered]
        except (TypeError, UnicodeError):
            for document, own in zip(documents, rendered, strict=True):
                for each in own:
                    replace(document, content=each.text).text()  # Names the broken character.
            raise

    def prompt(self, messages: list[Message]) -> str:
        """The generation prompt for these messages. Raises ValueError."""
        source = self._tokenizer.get_chat_template()
        texts, problem = template_worker.run(templates.render_prompt, self._info, source, messages)
        if problem:
            raise ValueError(problem)
        return texts[0]

    def _render(self, documents: Sequence[Document]) -> list[list[RenderedExample]]:
        chats = [(self._template_source(document), document.content) for document in documents]
        try:
            results, problem = template_worker.run(templates.render_chats, self._info, chats)
        except RecursionError:
            if len(documents) == 1:
                raise documents[0].error("the conversation is nested too deeply.") from None
            return [self._render([document])[0] for document in documents]  # To find which.
        if problem:
            raise documents[len(results)].error(problem)
        for document, (_, unread) in zip(documents, results, strict=True):
            document.unused += tuple(unread)
        return [examples for examples, _ in results]

    def _template_source(self, document: Document) -> str:
        try:  # A model may have one template for tools and another for the rest.
            return self._tokenizer.get_chat_template(tools=document.content.tools)
        except ValueError as error:
            raise document.error(
                "the model has several chat templates and no default. Set data.chat_template."
            ) from error

    def _encode_group(self, group: list[RenderedExample]) -> list[ChatExample]:
        texts = [each.text for each in group]
        encodings = self._backend.encode_batch(texts, add_special_tokens=group[0].is_plain)
        return list(map(self._example_from, group, encodings))

    def _example_from(self, rendered: RenderedExample, encoding: Any) -> ChatExample:
        ids = encoding.ids
        spans = [_token_span(encoding, rendered.text, *reply) for reply in rendered.replies]
        if self._version > 1:
            ids, spans = self._retokenize_at_prompts(rendered, encoding, ChatExample(ids, spans))
        start, end = spans[-1]
        if rendered.is_plain and end:
            end = len(ids)  # With whatever the tokenizer puts after a text.
        # Without a supervised stop token, the model would never learn to end its turn.
        if end and rendered.needs_eos and self._eos not in (None, ids[end - 1]):
            ids[end:] = [self._eos]
            end += 1
        if rendered.is_plain and self._version > 1 and ids[:2] == [self._bos] * 2:
            ids = ids[1:]  # The prompt's text had a BOS of its own.
            start, end = max(start - 1, 0), end - 1
        return ChatExample(ids, [*spans[:-1], (start, end)])

    def _retokenize_at_prompts(
        self, rendered: RenderedExample, encoding: Any, whole: ChatExample
    ) -> ChatExample:
        """Tokenize in pieces if a token spans the boundary between a prompt and its reply.

        At inference the prompt is tokenized alone, so the model would never see such a token.
        """
        text, replies, _, is_plain = rendered
        cuts = [
            start
            for (start, _), (first, _) in zip(replies, whole.replies, strict=True)
            if start and _token_at(encoding, start - 1) in (first, None)
        ]
        if not cuts:
            return whole
        ids: list[int] = []
        spans: list[tuple[int, int]] = []
        for left, right in pairwise([0, *cuts, len(text)]):
            piece = text[left:right]
            encoded = self._backend.encode(piece, add_special_tokens=is_plain and not left)
            for start, end in replies[len(spans) : bisect_right(replies, (right,))]:
                first, last = _token_span(encoded, piece, start - left, end - left)
                spans.append((len(ids) + first, len(ids) + last))
            ids += encoded.ids
        # SentencePiece starts each piece with a space, which would change the text.
        before, after = self._backend.decode_batch([whole.ids, ids], skip_special_tokens=False)
        return ChatExample(ids, spans) if before == after and spans else whole


def _groups(rendered: list[list[RenderedExample]]) -> Iterator[list[RenderedExample]]:
    """The examples, in runs of about _GROUP_SIZE characters."""
    examples = list(chain.from_iterable(rendered))
    ends = accumulate(len(each.text) for each in examples)
    for _, group in groupby(zip(ends, examples, strict=True), lambda pair: pair[0] // _GROUP_SIZE):
        yield [each for _, each in group]


def _without_template(document: Document) -> RenderedExample:
    """A prompt and then its completion, for a model with no chat template."""
    chat = document.content
    if chat.prompt is None:
        raise document.error(
            "a conversation needs a chat template, and the model has none. Train its instruct "
            "version, or set data.chat_template to a Jinja file."
        )
    document.unused += ("chat_template_kwargs",) if chat.template_kwargs else ()
    text = chat.prompt + chat.messages[-1]["content"]
    return RenderedExample(text, [(len(chat.prompt), len(text))], needs_eos=True, is_plain=True)


def _token_span(encoding: Any, text: str, start: int, end: int) -> tuple[int, int]:
    """The tokens that hold any of these characters. A space may belong to none."""
    first = next((t for c in range(start, end) if (t := _token_at(encoding, c)) is not None), 0)
    left, right = encoding.token_to_chars(first) or (start, start)
    if text[left:start].strip() and text[start:right].isspace():
        first += 1  # The prompt's last token has swallowed the reply's leading space.
    for character in range(end - 1, start - 1, -1):
        last = _token_at(encoding, character)
        if last is not None:
            # The bytes of one character may be spread over several tokens.
            while (span := encoding.token_to_chars(last + 1)) and span[0] < min(end, span[1]):
                last += 1
            return first, last + 1
    return 0, 0


def _token_at(encoding: Any, character: int) -> int | None:
    """The first token that holds this character."""
    count = len(encoding)
    if count < _LINEAR_SEARCH_TOKENS:
        return encoding.char_to_token(character)

    def end(token: int) -> int:  # What the tokenizer adds around a text has no characters.
        return (encoding.token_to_chars(token) or (0, 0 if token < count // 2 else sys.maxsize))[1]

    token = bisect_right(range(count), character, key=end)
    span = encoding.token_to_chars(token)
    return token if span and span[0] <= character else None
