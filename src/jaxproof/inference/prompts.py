"""What a caller may give as a prompt, and how it becomes token ids and back."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxproof.config.schema import PASSTHROUGH
from jaxproof.convert.assets import ModelAssets
from jaxproof.data.chat.messages import Message, parse_message
from jaxproof.data.tokenizers import PretrainedTokenizer
from jaxproof.io.errors import InputError

Prompt = str | Sequence[Mapping[str, Any]]
"""Text, or the messages of one conversation."""


def is_batch(prompt: object) -> bool:
    """A list of messages is one conversation. Any other list holds several prompts."""
    return isinstance(prompt, list | tuple) and not (prompt and isinstance(prompt[0], Mapping))


class PromptCodec:
    """The model's tokenizer and chat template, or without a tokenizer, ids written as text."""

    def __init__(
        self, assets: ModelAssets, tokenizer: str | None, system: str | None, chat: bool | None
    ):
        self._words = None
        self._system = system
        self._chat = chat
        self._vocab_size = assets.architecture.vocab_size
        if assets.has_tokenizer and tokenizer != PASSTHROUGH:
            self._words = PretrainedTokenizer(assets.tokenizer_files())

    def stop_ids(self, configured: list[int]) -> Sequence[int | None]:
        if self._words is None:
            return []  # Training adds no EOS to token ids, and the config's may be any token.
        # As in vLLM. Qwen3.5's end of turn is its tokenizer's EOS, and is not in its config.
        return [*configured, self._words.special_ids()["eos_token_id"]]

    def encode(self, prompt: Prompt) -> list[int]:
        checked = prompt if isinstance(prompt, str) else _messages(prompt)
        texts = [checked] if isinstance(checked, str) else [each["content"] for each in checked]
        try:
            f"{self._system}{''.join(texts)}".encode()
        except UnicodeEncodeError:
            raise InputError("The prompt or the system message is not UTF-8 text.") from None

        if self._words is not None:
            ids = self._words.prompt(checked, self._system, self._chat)
        elif self._chat or self._system is not None or not isinstance(checked, str):
            raise InputError("A chat needs a tokenizer. Name one as `tokenizer` (--tokenizer).")
        else:
            ids = _parse_ids(checked)
        if not ids:
            raise InputError("The prompt is empty.")
        if (highest := max(ids)) >= (size := self._vocab_size):
            raise InputError(
                f"The prompt's token id {highest} is outside the vocabulary of {size}."
            )
        return ids

    def decode(self, ids: list[int]) -> str:
        return " ".join(map(str, ids)) if self._words is None else self._words.decode(ids)


def _messages(prompt: object) -> list[Message]:
    if not isinstance(prompt, list | tuple):
        kind = type(prompt).__name__
        raise InputError(f"A prompt should be a string or a list of messages, got a {kind}.")
    if not prompt:
        raise InputError("The prompt is empty.")
    try:
        turns = (dict(turn) if isinstance(turn, Mapping) else turn for turn in prompt)
        return [parse_message(turn)[0] for turn in turns]
    except ValueError as error:
        raise InputError(f"This prompt can't be used: {error}") from None


def _parse_ids(prompt: str) -> list[int]:
    words = prompt.strip("[] \n").replace(",", " ").split()
    if wrong := [word for word in words if not word.isdecimal()]:
        raise InputError(
            f"With no tokenizer, the prompt is token ids such as '5 17 3', and {wrong[0][:40]!r} "
            "is not one. For text, name a `tokenizer` (--tokenizer)."
        )
    return [*map(int, words)]
