"""Translates the `data` section: one source, or a mixture in either of its spellings."""

from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from pydantic import BeforeValidator, Field

from jaxproof.config.schema import PASSTHROUGH, Reference
from jaxproof.io.validation import Count, Number
from jaxproof.levanter.keys import Keys, Name
from jaxproof.levanter.models import GPT2_TOKENIZER

_Urls = Annotated[list[Reference], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]
_Weight = Annotated[Number, Field(ge=0)]

_NO_EFFECT_IN_A_SOURCE = ("cache_dir", "plaintext", "stream", "tags")
_NO_EFFECT = (
    *("auto_build_caches", "block_cross_document_attention", "cache_options", "rows_per_chunk"),
    *("mixture_block_size", "permutation_type", "shuffle_before_trainval_split"),
)
_ALL_OF_THE_DATA = "all of each source is used; name fewer files instead"
_REFUSED = {
    "experiment_budget": _ALL_OF_THE_DATA,
    "max_train_batches": _ALL_OF_THE_DATA,
    "target_budget": _ALL_OF_THE_DATA,
    "num_validation_sequences": "nothing is held out of the training data; give validation_urls",
}


def translate_data(data: Keys, *, has_weights: bool) -> None:
    result = data.translation
    data.ignore(*_NO_EFFECT)
    data.refuse_if_on(_REFUSED)
    if data.take("ignore_token_id") not in (None, -100):
        data.refuse("ignore_token_id", "no token can be left out of the loss by its id")
    if data.take("stop_strategy", default="restart") != "restart":
        data.refuse("stop_strategy", "a source that runs out starts again, so only restart fits")
    data.copy("chat_template", "data.chat_template")
    _tokenizer(data, has_weights)

    shuffle = data.take("shuffle", bool | int | dict, default=False)
    result.put("data.shuffle", bool(shuffle))
    if shuffle and shuffle is not True:
        result.notes.append("data.shuffle shuffles all of the data, not an era or a block of it.")

    formats = {"format": "text"} | _format_settings(data)
    for key, value in formats.items():
        result.put(f"data.{key}", value)
    if mixture := next((key for key in ("components", "configs") if key in data), None):
        data.ignore(*_NO_EFFECT_IN_A_SOURCE)
        _mixture(data, data.section(mixture))
        return
    train, validation = _files(data)
    result.put("data.train", train or None)
    result.put("data.validation", validation or None)


def _tokenizer(data: Keys, has_weights: bool) -> None:
    result = data.translation
    name = data.take("tokenizer", Reference, None if has_weights else "gpt2")
    result.put("data.tokenizer", GPT2_TOKENIZER if name == "gpt2" else name)
    if name is None:
        result.notes.append("data.tokenizer is the model's own, where Levanter takes GPT-2's.")
    if name != PASSTHROUGH:
        data.copy("enforce_eos", "data.add_eos")
        data.ignore("vocab_size")
        return
    if data.take("enforce_eos", bool):  # Token ids are taken as they are.
        data.ignore("enforce_eos")
    if size := data.take("vocab_size", Count):
        result.put("levanter.data", {"vocab_size": size})
    elif not has_weights and "vocab_size" not in data:
        data.refuse("vocab_size", f"is required with {PASSTHROUGH}, to start from scratch")


def _mixture(data: Keys, parts: Keys) -> None:
    """As in Levanter, a part with no weight is still validated on."""
    names = [str(name) for name in parts.content]
    weights = dict.fromkeys(names, 1.0)
    if isinstance(data.content.get("train_weights"), list):
        data.refuse("train_weights", "can't change during a run; give one weight to each source")
    elif "train_weights" in data:
        weights = {name: data.section("train_weights").take(name, _Weight, 0) for name in names}
    train, validation = [], []
    for name in names:
        part = parts.section(name)
        formats = _format_settings(part)
        if "source" in part:
            part.ignore(*_NO_EFFECT_IN_A_SOURCE)
            part.take("type", Literal["cached"])
            if part.take("pack", bool | int) is not None:
                _shared_setting(part, "pack", bool(part.content["pack"]))
            part = part.section("source")
            formats = _format_settings(part) | formats
        own, held_out = _files(part, is_trained_on=weights[name] > 0)
        if own:
            train.append({"path": own, "weight": weights[name], **formats})
        elif weights[name] > 0:
            parts.refuse(
                name, "has a weight, but no train_urls or id. Levanter's caches aren't read"
            )
        if held_out:
            validation.append({"path": held_out, **formats})
    data.translation.put("data.train", train or None, "data.train_weights")
    data.translation.put("data.validation", validation or None)


def _shared_setting(source: Keys, key: str, value: Any) -> None:
    """Levanter lets each source have its own, where we have one setting."""
    result, ours = source.translation, f"data.{key}"
    if value is not None and result.settings.get("data", {}).get(key, value) != value:
        source.refuse(key, f"differs from {result.names[ours]}, and one serves all the sources")
    else:
        result.put(ours, value, source.name(key))


def _files(source: Keys, *, is_trained_on: bool = True) -> tuple[list[str], list[str]]:
    """The patterns to train on, and those to validate on."""
    source.ignore(*_NO_EFFECT_IN_A_SOURCE)
    source.take("type", Literal["url", "hf"])
    repo, name = source.take("id", Name), source.take("name", Name)
    found = {split: source.take(f"{split}_urls", _Urls, []) for split in ("train", "validation")}
    if repo is None:
        source.ignore("name")
    else:
        source.ignore("train_urls", "validation_urls")
        found = {split: [_on_the_hub(repo, name, split)] for split in found}
    for split, patterns in found.items():
        field = source.name("id" if repo else f"{split}_urls")
        for pattern in patterns:
            source.translation.path_names[f"data.{split}", pattern] = field
    return found["train"] if is_trained_on else [], found["validation"]


def _on_the_hub(repo: str, name: str | None, split: str) -> str:
    query = ({"name": name} if name else {}) | {"split": split}
    # Levanter accepts a dataset that has no validation split.
    optional = {} if split == "train" else {"optional": "true"}
    return f"hf://datasets/{repo}?{urlencode(query | optional)}"


def _format_settings(source: Keys) -> dict[str, Any]:
    """The `format` and `text_key` of a source, if it gives them."""
    kinds = Literal["text", "chat"]
    found = {"text_key": source.take("text_key", Name)}
    if not isinstance(source.content.get("format"), dict):
        found["format"] = source.take("format", kinds)
    else:
        section = source.section("format")
        found["format"] = section.take("type", kinds, "text")
        found["text_key"] = section.take("text_key", Name, found["text_key"])
        for key in ("chat_template", "pack"):
            _shared_setting(section, key, section.take(key))
        section.take("messages_field", Literal["messages", "conversations"])
        section.refuse_if_on({"single_turn": "every turn of a conversation is trained on"})
        if not section.take("mask_user_turns", bool, default=True):
            section.refuse("mask_user_turns", "the loss is always on the assistant's turns alone")
    return {key: value for key, value in found.items() if value is not None}
