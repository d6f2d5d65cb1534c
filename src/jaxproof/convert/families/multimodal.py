"""Multimodal models, which wrap a text model of one of our families beside a vision tower.

We compute only the text model. The rest of the config, and the other tensors, pass through.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

TEXT_CONFIG = "text_config"
TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")

# Where transformers keeps the text model in memory. PEFT's names and our tensor table follow this.
TEXT_MODEL = "model.language_model."
# Gemma 3 and Mistral 3 are published in an older layout, which transformers still writes.
_TEXT_MODEL_IN_FILES = "language_model.model."
_HEAD_IN_FILES = "language_model.lm_head."
_ANY_TEXT_MODEL = re.compile(r"^(model\.)?language_model\.(model\.)?")
_TIED = "tie_word_embeddings"


class _Kind(NamedTuple):
    torch_class: str
    text_families: tuple[str, ...]  # The first is the default.
    others: tuple[str, ...]  # The modules beside the text model.
    # A setting that transformers applies to the text model only when it is alone.
    ignored: str = ""
    is_tied: bool = True  # transformers' default for the outer `tie_word_embeddings`.


_LLAVA = ("vision_tower", "multi_modal_projector")
WRAPPERS = {
    "gemma3": _Kind(
        "Gemma3ForConditionalGeneration", ("gemma3_text",), _LLAVA, "final_logit_softcapping"
    ),
    "mistral3": _Kind(
        "Mistral3ForConditionalGeneration", ("mistral", "ministral3"), _LLAVA, "layer_types"
    ),
    "qwen3_5": _Kind(
        "Qwen3_5ForConditionalGeneration", ("qwen3_5_text",), ("visual",), is_tied=False
    ),
    "gemma4": _Kind(
        "Gemma4ForConditionalGeneration",
        ("gemma4_text",),
        ("vision_tower", "embed_vision", "audio_tower", "embed_audio"),
    ),
}


@dataclass(frozen=True)
class Wrapper:
    """A multimodal model's config.json, whose `model_type` is one of `WRAPPERS`."""

    config: Mapping[str, Any] = field(repr=False)

    @property
    def model_type(self) -> str:
        return str(self.config["model_type"])

    def text_config(self) -> dict[str, Any]:
        """The text model's config, with the outer settings that bear on it."""
        outer = self.config
        text = {"model_type": WRAPPERS[self.model_type].text_families[0], **outer[TEXT_CONFIG]}
        for key in (*TOKEN_IDS, "quantization_config", "is_causal"):
            if outer.get(key) is not None:
                text[key] = outer[key]
        # The outer default tells nothing: transformers 5 writes it whatever the text model says.
        if outer.get(_TIED) is (not WRAPPERS[self.model_type].is_tied):
            text[_TIED] = outer[_TIED]
        return text

    def problems(self, text: Any) -> list[str]:
        """Why `text` can't be this model's text config."""
        kind = WRAPPERS[self.model_type]
        if not isinstance(text, dict):
            return [f"{TEXT_CONFIG}: should be a mapping of the text model's settings"]
        family = text.get("model_type", kind.text_families[0])
        if family not in kind.text_families:
            supported = " or ".join(kind.text_families)
            return [f"{TEXT_CONFIG}.model_type: should be {supported}, got {family!r}"]
        if text.get(kind.ignored) is not None:
            return [f"{kind.ignored}: transformers ignores it within {self.model_type}; delete it"]
        return []

    def around(self, text: Mapping[str, Any]) -> dict[str, Any]:
        """The whole config.json, with `text` as the text model's."""
        dropped = ("auto_map", "quantization_config")  # An export has no code, and only floats.
        outer = {key: value for key, value in self.config.items() if key not in dropped}
        outer |= {key: text[key] for key in TOKEN_IDS if outer.get(key) is not None}
        # transformers 5 reads the outer setting, and 4 the inner.
        outer[_TIED] = text[_TIED]
        outer["architectures"] = [WRAPPERS[self.model_type].torch_class]
        outer[TEXT_CONFIG] = {key: value for key, value in text.items() if key != "architectures"}
        return outer

    def is_other_tensor(self, name: str) -> bool:
        """Whether a tensor belongs to a module beside the text model, such as the vision tower."""
        return name.removeprefix("model.").partition(".")[0] in WRAPPERS[self.model_type].others

    def name_in_files(self, name: str, other_names: Collection[str]) -> str:
        """The inverse of `name_in_memory`, for the layout that the other tensors are in."""
        has_older_layout = WRAPPERS[self.model_type].others == _LLAVA
        if not has_older_layout or any(other.startswith("model.") for other in other_names):
            return name
        return name.replace(TEXT_MODEL, _TEXT_MODEL_IN_FILES).replace("lm_head.", _HEAD_IN_FILES)


def name_in_memory(name: str) -> str:
    """A text tensor's name in the tensor table, given its name in any layout."""
    if name.startswith(_HEAD_IN_FILES):
        return name.replace(_HEAD_IN_FILES, "lm_head.")
    return _ANY_TEXT_MODEL.sub(TEXT_MODEL, name)
