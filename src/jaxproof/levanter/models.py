"""The model that Levanter's YAML describes, and where that conflicts with the weights."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal

from pydantic import AliasChoices, Field, field_validator

from jaxproof.config.schema import PASSTHROUGH
from jaxproof.convert import families
from jaxproof.convert.families.base import Family
from jaxproof.io.errors import InputError
from jaxproof.io.validation import Count, Positive, Rate, Record, validate
from jaxproof.models.architecture import Architecture

SEQ_LEN_KEYS = ("seq_len", "max_seq_len")

# They choose how Levanter computes, or where it finds things, and not what the model is.
RUNTIME_KEYS = (
    "attn_backend",
    "cross_entropy_block_size",
    "flash_attention_block_size",
    "gradient_checkpointing_block_size",
    "reference_checkpoint",
    "scan_layers",
    "tokenizer",
    "use_flash_attention",
)
# Levanter's types whose sections read like Llama's, and their `model_type` in a config.json.
LLAMA_LIKE = {
    "mistral": "mistral",
    "qwen": "qwen2",
    "qwen3": "qwen3",
    "gemma": "gemma",
    "gemma2": "gemma2",
    "gemma3": "gemma3_text",
}
METADATA = "metadata.json"  # The file that Levanter writes last in a checkpoint.
GPT2_TOKENIZER = "openai-community/gpt2"  # Levanter's default.
_MAX_PADDING = 1024
_ROPE_DEFAULTS: dict[str, dict[str, Any]] = {
    "linear": {"factor": 1.0},
    "llama3": {
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
    "yarn": {"factor": 1.0, "original_max_position_embeddings": 2048},
}

_SAME_ACTIVATION = {"gelu_pytorch_tanh": "gelu_new", "swish": "silu"}


class _Model(Record):
    """The fields of these classes have Levanter's names and defaults."""

    initializer_range: Positive = 0.02
    layer_norm_epsilon: Positive = 1e-5
    upcast_attn: bool = False


class Gpt2Model(_Model):
    seq_len: Count = Field(1024, validation_alias=AliasChoices(*SEQ_LEN_KEYS))
    hidden_dim: Count = 768
    num_layers: Count = 12
    num_heads: Count = 12
    mlp_scale: Count = 4
    activation_function: str = "gelu_new"
    embed_pdrop: Rate = 0.0
    resid_pdrop: Rate = 0.0
    attn_pdrop: Rate = 0.0
    scale_attn_by_inverse_layer_idx: bool = False
    use_bias: bool = True  # Without biases it is the same model as with zeros.

    def to_config(self) -> dict[str, Any]:
        """As a config.json, but for the vocabulary's size."""
        return {
            "model_type": "gpt2",
            "n_positions": self.seq_len,
            "n_embd": self.hidden_dim,
            "n_layer": self.num_layers,
            "n_head": self.num_heads,
            "n_inner": None if self.mlp_scale == 4 else self.mlp_scale * self.hidden_dim,
            "activation_function": self.activation_function,
            "initializer_range": self.initializer_range,
            "layer_norm_epsilon": self.layer_norm_epsilon,
            "embd_pdrop": self.embed_pdrop,
            "resid_pdrop": self.resid_pdrop,
            "attn_pdrop": self.attn_pdrop,
            "scale_attn_by_inverse_layer_idx": self.scale_attn_by_inverse_layer_idx,
            "reorder_and_upcast_attn": self.upcast_attn,
        }


class _Rope(Record):
    type: Literal["default", "linear", "llama3", "yarn"] = Field(
        default="default", validation_alias=AliasChoices("type", "rope_type")
    )
    theta: Positive | None = None
    factor: Positive | None = None
    low_freq_factor: Positive | None = None
    high_freq_factor: Positive | None = None
    original_max_position_embeddings: Count | None = None
    beta_fast: Positive | None = None
    beta_slow: Positive | None = None
    mscale: Positive | None = None

    def scaling(self) -> dict[str, Any] | None:
        """As `rope_scaling` in a config.json."""
        kind = "linear" if self.type == "default" else self.type  # Both honor a factor.
        given = self.model_dump(exclude={"type", "theta"}, exclude_none=True)
        scaling = {"rope_type": kind} | _ROPE_DEFAULTS[kind] | given
        return None if scaling["factor"] == 1 else scaling


class LlamaModel(_Model):
    seq_len: Count = Field(2048, validation_alias=AliasChoices(*SEQ_LEN_KEYS))
    hidden_dim: Count = 4096
    intermediate_dim: Count = 11008
    num_layers: Count = 32
    num_heads: Count = 32
    num_kv_heads: Count | None = None  # Before it existed, every head had its own.
    head_dim: Count | None = None
    activation_function: str = "silu"
    tie_word_embeddings: bool = False
    use_layer_norm_weight: bool = True  # Without scales it is the same model as with ones.
    rope: _Rope = Field(_Rope(), validation_alias=AliasChoices("rope", "rope_scaling"))
    rope_theta: Positive | None = None
    use_bias: bool = False
    use_qk_norm: bool = False
    hybrid_norm: bool = False
    input_embedding_norm: bool = False

    @field_validator("rope", mode="before")
    @classmethod
    def _null_is_unscaled(cls, rope: Any) -> Any:
        return {} if rope is None else rope

    @field_validator("use_bias", "use_qk_norm", "hybrid_norm", "input_embedding_norm")
    @classmethod
    def _is_off(cls, is_on: bool) -> bool:
        if is_on:
            raise ValueError("gives the model norms that no Hugging Face Llama has")
        return is_on

    def to_config(self) -> dict[str, Any]:
        """As a config.json, but for the vocabulary's size."""
        default_theta = 500_000.0 if self.rope.type == "llama3" else 10_000.0
        return {
            "model_type": "llama",
            "max_position_embeddings": self.seq_len,
            "hidden_size": self.hidden_dim,
            "intermediate_size": self.intermediate_dim,
            "num_hidden_layers": self.num_layers,
            "num_attention_heads": self.num_heads,
            "num_key_value_heads": self.num_kv_heads or self.num_heads,
            "head_dim": self.head_dim or self.hidden_dim // self.num_heads,
            "hidden_act": self.activation_function,
            "initializer_range": self.initializer_range,
            "rms_norm_eps": self.layer_norm_epsilon,
            "tie_word_embeddings": self.tie_word_embeddings,
            "rope_theta": self.rope.theta or self.rope_theta or default_theta,
            "rope_scaling": self.rope.scaling(),
        }


MODELS: dict[str, type[Gpt2Model | LlamaModel]] = {"gpt2": Gpt2Model, "llama": LlamaModel}


def section(document: Mapping[str, Any], name: str, origin: object) -> dict[str, Any]:
    content = document.get(name) or {}
    if not isinstance(content, dict):
        raise InputError(f"{origin}: {name} should be a mapping of keys.")
    return content


def model_section(document: Mapping[str, Any], origin: object) -> dict[str, Any]:
    """In mid-2023 its keys were one level down, under the name of the type."""
    given = section(document, "model", origin)
    return section(given, "gpt2", origin) | {"type": "gpt2"} if "gpt2" in given else given


def parse_model(
    given: Mapping[str, Any], origin: object, default_type: str = "gpt2"
) -> Gpt2Model | LlamaModel:
    """The `model` section. With no `type`, Levanter once took GPT-2 and now takes Llama."""
    kind = given.get("type", default_type)
    if not isinstance(kind, str) or kind not in MODELS:
        known = ", ".join(MODELS)
        raise InputError(f"{origin}: model.type {kind!r} is not supported. Known: {known}.")
    ignored = (*RUNTIME_KEYS, "type", "gradient_checkpointing")
    settings = {key: value for key, value in given.items() if key not in ignored}
    return validate(MODELS[kind], settings, f"The model section of {origin}")  # type: ignore[return-value]


def parse_stated(given: Mapping[str, Any], origin: object) -> Gpt2Model | LlamaModel:
    """A `model` section for weights that exist, so that it need not say what type they are."""
    kind = given.get("type") or implied_type(given)
    like = "llama" if isinstance(kind, str) and kind in LLAMA_LIKE else kind
    return parse_model({**given, "type": like}, origin)


def implied_type(given: Mapping[str, Any], default: str = "gpt2") -> str:
    """The type of a `model` section that has none, by a key that only one type has."""
    gpt2, llama = set(Gpt2Model.model_fields), {*LlamaModel.model_fields, "rope_scaling"}
    if given.keys() & (llama - gpt2):
        return "llama"
    return "gpt2" if given.keys() & (gpt2 - llama) else default


def tokenizer_name(document: Mapping[str, Any], origin: object) -> str | None:
    """The tokenizer that the YAML names, unless its data are token ids already."""
    name = section(document, "data", origin).get("tokenizer")
    return name if isinstance(name, str) and name != PASSTHROUGH else None


def is_padded(vocab_size: int, rows: int) -> bool:
    """Whether an embedding of `rows` can be for `vocab_size`. Levanter pads it to fit the mesh."""
    return 0 <= rows - vocab_size < _MAX_PADDING


def vocab_size(document: Mapping[str, Any], origin: object) -> int | None:
    """`data.vocab_size`, unless a tokenizer is named: then Levanter doesn't look at it."""
    size = section(document, "data", origin).get("vocab_size")
    if size is not None and (type(size) is not int or size < 1):
        raise InputError(f"{origin}: data.vocab_size should be a positive whole number.")
    return None if tokenizer_name(document, origin) else size


def model_conflicts(
    document: Mapping[str, Any], hf_config: Family, origin: object, overrides: Mapping[str, Any]
) -> list[str]:
    """A line for each field in which the YAML differs from a pretrained model's `hf_config`.

    What the YAML leaves out is never a conflict, since the model says it.
    """
    with suppress(InputError):  # The overrides have a check of their own.
        hf_config = families.apply_model_overrides(hf_config, overrides)
    path = "model.gpt2" if "gpt2" in section(document, "model", origin) else "model"
    found = [
        _line(f"{path}.{field}", stated, actual)
        for field, stated, actual in _stated_and_actual(model_section(document, origin), hf_config)
        if _SAME_ACTIVATION.get(stated, stated) != _SAME_ACTIVATION.get(actual, actual)
    ]
    if found:
        found[-1] += (
            f"\n    The architecture comes from {origin}, so the `model` section can be deleted."
        )
    size, rows = vocab_size(document, origin), hf_config.architecture().vocab_size
    if size and not is_padded(size, rows):
        found.append(_line("data.vocab_size", size, rows) + ". It can be deleted")
    return found


def shape_conflicts(
    model: Architecture, found: Mapping[str, float], rows: int, given: Mapping[str, Any]
) -> list[str]:
    """Like `model_conflicts`, for a checkpoint with the sizes `found` and an embedding of `rows`.

    Here the YAML is the only account of `model`, so the defaults of what it leaves out count too.
    """
    stated = _sizes(model) | {"seq_len": model.max_positions}
    wrong = [key for key in found if stated[key] != found[key]]
    lines = []
    for key in wrong:
        if key == "head_dim" and key not in given and {"hidden_dim", "num_heads"} & set(wrong):
            continue  # It only follows from those.
        field = "max_seq_len" if key == "seq_len" and "max_seq_len" in given else key
        lines.append(_line(f"model.{field}", stated[key], found[key], is_set=field in given))
    if not is_padded(model.vocab_size, rows):
        lines.append(_line("data.vocab_size", model.vocab_size, rows))
    return lines


def _line(field: str, stated: object, actual: object, *, is_set: bool = True) -> str:
    stated, actual = (str(value).lower().removesuffix(".0") for value in (stated, actual))
    return f"{field} is {stated}{'' if is_set else ' (not set)'}, but the weights have {actual}"


def _sizes(model: Architecture) -> dict[str, float]:
    """What decides the shapes of the weights, under Levanter's names."""
    return {
        "hidden_dim": model.embed_size,
        "num_layers": model.layers,
        "num_heads": model.heads,
        "num_kv_heads": model.kv_heads,
        "head_dim": model.head_size,
        "intermediate_dim": model.mlp_size,
        "mlp_scale": model.mlp_size / model.embed_size,
        "tie_word_embeddings": model.tied_embeddings,
    }


def _stated_and_actual(
    given: Mapping[str, Any], hf_config: Family
) -> Iterator[tuple[str, Any, Any]]:
    """Each field of `given`, with its value there and in `hf_config`."""
    model, stated = hf_config.architecture(), parse_stated(given, "levanter")
    if kind := given.get("type"):
        yield "type", LLAMA_LIKE.get(kind, kind), hf_config.model_type
    actual: dict[str, Any] = {
        **_sizes(model),
        "activation_function": model.activation,
        "layer_norm_epsilon": model.norm_eps,
        "scale_attn_by_inverse_layer_idx": model.scale_by_inverse_layer,
    }
    if model.rotary is not None:
        actual["rope_theta"] = model.rotary.theta
    for key in given:
        if key in actual and getattr(stated, key) is not None:
            yield key, getattr(stated, key), actual[key]

    name = next((key for key in ("rope", "rope_scaling") if given.get(key)), None)
    if name and model.rotary is not None and isinstance(stated, LlamaModel):
        rope, rotary = stated.rope, model.rotary
        actual = vars(rotary) | {"original_max_position_embeddings": rotary.original_positions}
        scaling = rope.scaling() or {"rope_type": "default"}
        yield f"{name}.type", scaling["rope_type"], rotary.scaling
        for key, value in rope.model_dump(exclude={"type"}, exclude_none=True).items():
            yield f"{name}.{key}", value, actual.get(key, value)
