"""The tokenizers: a model's own, or `passthrough` for data that is token ids already."""

import importlib.metadata
import logging
import os
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from jaxproof.config.schema import DATA_VERSION
from jaxproof.data.chat.masking import ChatEncoder, ChatExample
from jaxproof.data.chat.messages import Message
from jaxproof.data.documents import Document
from jaxproof.data.formats.source import MAX_LENGTH
from jaxproof.io import files
from jaxproof.io.errors import InputError, first_line
from jaxproof.io.files import explain_full_disk

log = logging.getLogger(__name__)

# For long texts: see `encode_in_windows`.
_STEP = 1 << 15  # Characters from one window's start to the next.
_OVERLAP = 1 << 11  # Its middle half is compared.
_WINDOWS_AT_ONCE = 16


class PassthroughTokenizer:
    """For documents that are token ids already. Nothing is added to them."""

    fingerprint = "passthrough"


class PretrainedTokenizer:
    """A Hugging Face tokenizer, loaded from its files only when it is first needed.

    It adds its own special tokens to a text. With `add_eos`, we also end each document with EOS.
    """

    def __init__(
        self,
        tokenizer_files: Mapping[str, bytes],
        *,
        add_eos: bool = True,
        version: int = DATA_VERSION,
    ):
        self._files = tokenizer_files
        self._add_eos = add_eos
        self._version = version

    @cached_property
    def fingerprint(self) -> str:
        """Part of the token cache's key. It changes whenever the ids might."""
        contents = files.content_digests(self._files)
        versions = [importlib.metadata.version(name) for name in ("transformers", "tokenizers")]
        return files.digest(contents, versions, self._add_eos, self._version)

    def encode(self, documents: Sequence[Document]) -> list[list[int]]:
        """The ids of each document of text."""
        texts = [document.text() for document in documents]
        if self._backend is None:
            encoded = self._tokenizer(texts, verbose=False)["input_ids"]
        else:
            # The fast call skips the offsets, which only conversations need.
            encoded = [each.ids for each in self._backend.encode_batch_fast(texts)]
        return [self._with_eos(self._without_double_bos(ids)) for ids in encoded]

    def encode_long(self, document: Document) -> Iterator[list[int]]:
        """The ids that `encode` would give one long document, a part at a time."""
        if self._backend is None:
            yield from self.encode([replace(document, content="".join(document.pieces()))])
            return
        before, after = self._added_around_text
        parts = encode_in_windows(self._backend, document.pieces())
        try:
            # Each part is held back until the next arrives, since the last one gets the EOS.
            held = self._without_double_bos(before + next(parts))
            for part in filter(None, parts):
                yield held
                held = part
        except ValueError as error:
            raise document.error(str(error)) from None
        yield self._with_eos(held + after)

    def encode_chats(
        self, documents: Sequence[Document], *, as_text: bool = False
    ) -> list[list[ChatExample]]:
        """Each conversation's examples and their supervised spans. `as_text` uses no template."""
        if self._backend is None:
            raise documents[0].error("a conversation needs a tokenizer that has a tokenizer.json.")
        return self._chat_encoder.encode(documents, as_text=as_text)

    def prompt(
        self, prompt: str | list[Message], system: str | None = None, chat: bool | None = None
    ) -> list[int]:
        """The ids to generate from. By default, the chat template is used if there is one."""
        tokenizer = self._tokenizer
        is_plain = not chat and system is None and (chat is False or not tokenizer.chat_template)
        if is_plain and isinstance(prompt, str):
            # An empty prompt still needs one token to predict from.
            start = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
            return self._without_double_bos(tokenizer(prompt, verbose=False)["input_ids"]) or start
        if chat is False or not tokenizer.chat_template:
            why = "--no-chat turns it off" if chat is False else "this model has none"
            raise InputError(f"A chat or a system message needs the chat template, and {why}.")
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if system is not None and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": system}, *messages]
        try:
            rendered = self._chat_encoder.prompt(messages)
        except ValueError as error:
            raise InputError(f"This prompt can't be used: {error}") from error
        return tokenizer(rendered, add_special_tokens=False, verbose=False)["input_ids"]

    def decode(self, ids: list[int]) -> str:
        """The text of generated ids, without special tokens."""
        return self._tokenizer.decode(
            ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    def spell(self, ids: list[int]) -> str:
        """Like `decode`, but keeps the special tokens."""
        return self._tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    def size(self) -> int:
        """The number of rows that an embedding needs. Ids may have gaps, so this is not `len`."""
        return max(self._tokenizer.get_vocab().values()) + 1

    def added(self) -> dict[str, int]:
        """The ids of the added tokens, such as a chat template's markers, by their text."""
        return self._tokenizer.get_added_vocab()

    def special_ids(self) -> dict[str, int | None]:
        """The BOS, EOS and padding ids, under their keys in config.json."""
        names = [f"{kind}_token_id" for kind in ("bos", "eos", "pad")]
        return {name: getattr(self._tokenizer, name) for name in names}

    def _without_double_bos(self, ids: list[int]) -> list[int]:
        """Text that was already rendered by a chat template has a BOS of its own."""
        is_doubled = len(ids) > 1 and ids[0] == ids[1]
        if is_doubled and self._version > 1 and self._added_around_text[0] == ids[:1]:
            del ids[0]
        return ids

    def _with_eos(self, ids: list[int]) -> list[int]:
        """End with one EOS, whether the text, the tokenizer or neither has put it there."""
        is_doubled = len(ids) > 1 and ids[-1] == ids[-2]
        if is_doubled and self._version > 1 and self._added_around_text[1] == ids[-1:]:
            del ids[-1]
        if self._add_eos and self._eos is not None and ids[-1:] != [self._eos]:
            ids.append(self._eos)
        return ids

    @cached_property
    def _added_around_text(self) -> tuple[list[int], list[int]]:
        """The special tokens that the tokenizer puts before a text, and those it puts after."""
        if self._backend is None:
            probe = self._tokenizer("a", return_special_tokens_mask=True)
            ids, is_added = probe["input_ids"], probe["special_tokens_mask"]
        else:  # A call through transformers would set up a backend that other threads are using.
            probe = self._backend.encode("a")
            ids, is_added = probe.ids, probe.special_tokens_mask
        own = [index for index, added in enumerate(is_added) if not added] or [len(ids)]
        return ids[: own[0]], ids[own[-1] + 1 :]

    @cached_property
    def _chat_encoder(self) -> ChatEncoder:
        eos = self._eos if self._add_eos else None
        return ChatEncoder(self._tokenizer, self._backend, eos, self._version)

    @cached_property
    def _backend(self) -> Any:
        """The Rust tokenizer, if there is one, set as transformers sets it for a plain call."""
        backend = getattr(self._tokenizer, "backend_tokenizer", None)
        if backend is not None:
            backend.no_truncation()
            backend.no_padding()
            backend.encode_special_tokens = self._tokenizer.split_special_tokens
        return backend

    @cached_property
    def _tokenizer(self) -> Any:
        # Importing transformers takes seconds, which a run whose tokens are cached never spends.
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # That torch is missing.
        from transformers import AutoTokenizer

        with (
            explain_full_disk(tempfile.gettempdir(), "TMPDIR"),
            tempfile.TemporaryDirectory() as folder,
        ):
            files.write_files(Path(folder), self._files)
            try:
                return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            except Exception as error:  # The tokenizers library raises nothing more exact.
                cause = first_line(error)
                raise InputError(f"The tokenizer's files don't load: {cause}") from error

    @cached_property
    def _eos(self) -> int | None:
        eos = self._tokenizer.eos_token_id
        if eos is None:
            log.warning("The tokenizer has no EOS token, so nothing will separate the documents.")
        return eos


Tokenizer = PassthroughTokenizer | PretrainedTokenizer


def encode_in_windows(backend: Any, pieces: Iterable[str]) -> Iterator[list[int]]:
    """The ids of the pieces as one text, without special tokens. Raises ValueError.

    A tokenizer needs over 100 bytes for each character that it is given. So the text is tokenized
    in overlapping windows, and two are joined where both have the same tokens at the same
    positions. Neither window's edge affects that span, so the whole text has those tokens too.
    """
    windows = _windows(backend, pieces)
    left = next(windows)
    first = 0  # The first of `left`'s tokens that has not been yielded.
    for right in windows:
        if joined := _join(backend, left, right):
            right, last, following = joined
            yield left.encoding.ids[first:last]
            left, first = right, following
        else:
            left = _extended(backend, left, right, windows)
    yield left.encoding.ids[first:]


class _Window(NamedTuple):
    """A span of the text with its tokens. Positions count from the start of the whole text."""

    start: int
    text: str
    encoding: Any

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    def token_at(self, position: int) -> int:
        """The first token that starts at or after this position of the whole text."""
        return bisect_left(range(len(self.encoding)), position, key=lambda i: self.span(i)[0])

    def span(self, token: int) -> tuple[int, int]:
        start, end = self.encoding.token_to_chars(token)
        return self.start + start, self.start + end


def _windows(backend: Any, pieces: Iterable[str]) -> Iterator[_Window]:
    texts = _overlapping(pieces)
    start = 0
    while batch := list(islice(texts, _WINDOWS_AT_ONCE)):
        encodings = backend.encode_batch(batch, add_special_tokens=False)
        for text, encoding in zip(batch, encodings, strict=True):
            yield _Window(start, text, encoding)
            start += _STEP


def _overlapping(pieces: Iterable[str]) -> Iterator[str]:
    text, at = "", 0
    for piece in pieces:
        text, at = text[at:] + piece, 0
        while len(text) - at > _STEP + _OVERLAP:
            yield text[at : at + _STEP + _OVERLAP]
            at += _STEP
    yield text[at:]


def _window(backend: Any, start: int, text: str) -> _Window:
    return _Window(start, text, backend.encode(text, add_special_tokens=False))


def _join(backend: Any, left: _Window, right: _Window) -> tuple[_Window, int, int] | None:
    """The window to continue with, and one token's index in `left` and in that window."""
    margin = _OVERLAP // 4
    edges = right.text[:margin], right.text[_OVERLAP - margin : _OVERLAP]
    # Pre-tokenizers split a run of spaces and newlines by what is at both of its ends.
    if any(map(str.isspace, edges)) and "\n" in left.text:
        return None
    # BPE merges only neighbors. Unigram and WordPiece look at a whole word, so join between words.
    may_split_words = type(backend.model).__name__ == "BPE"
    if join_point := _join_point(left, right, may_split_words):
        return right, *join_point
    # In a long run such as "aaaa" or digits, the tokens depend on where the window starts.
    for shift in range(1, margin // 2 if may_split_words else 0):
        probe = _window(backend, right.start + shift, right.text[shift:_OVERLAP])
        if _join_point(left, probe, may_split_words):
            shifted = _window(backend, probe.start, right.text[shift:])
            if join_point := _join_point(left, shifted, may_split_words):
                return shifted, *join_point
    return None


def _join_point(left: _Window, right: _Window, may_split_words: bool) -> tuple[int, int] | None:
    """A token's index in each window, if they agree on the middle of their overlap."""
    bounds = left.end - _OVERLAP * 3 // 4, left.end - _OVERLAP // 4
    ours, theirs = (range(*map(window.token_at, bounds)) for window in (left, right))
    if not ours or len(ours) != len(theirs):
        return None
    if any(left.span(one) != right.span(other) for one, other in zip(ours, theirs, strict=True)):
        return None
    if may_split_words:
        return ours[len(ours) // 2], theirs[len(ours) // 2]
    word = left.encoding.token_to_word
    pairs = zip(ours[1:], theirs[1:], strict=True)
    return next((pair for pair in pairs if word(pair[0]) != word(pair[0] - 1)), None)


def _extended(backend: Any, left: _Window, right: _Window, windows: Iterator[_Window]) -> _Window:
    """`left` at twice its length or more, so that a span with no join takes linear time."""
    if len(left.text) > MAX_LENGTH:
        raise ValueError(f"the tokenizer finds no break within {MAX_LENGTH:,} characters.")
    more = (window.text[_OVERLAP:] for window in islice(windows, len(left.text) // _STEP))
    return _window(backend, left.start, "".join([left.text, right.text[_OVERLAP:], *more]))
