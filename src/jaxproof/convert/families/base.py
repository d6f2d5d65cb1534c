"""The base class of a model family: how to read its config.json, and what its tensors are."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from jaxproof.convert.families.multimodal import TEXT_MODEL, Wrapper
from jaxproof.io.validation import Positive
from jaxproof.models.architecture import Architecture


@dataclass(frozen=True)
class TorchModule:
    """A row of a family's tensor table: a torch module, and our weights that it holds.

        TorchModule("model.layers.{layer}.mlp.gate_up_proj", ("blocks.mlp.gate", "blocks.mlp.up"))

    Several parts are fused along their outputs. A row with `{layer}` applies to every layer group
    that has those parts, with the group's name in place of "blocks". A row for weights that an
    architecture lacks, such as a tied LM head, is skipped. A row with `{expert}` stands for a
    module of each expert. Without that, the experts are the first axis of one tensor.
    """

    name: str
    parts: tuple[str, ...]
    input_first: bool = False  # The matrix is [inputs, outputs], as in GPT-2's Conv1D.
    by_head: bool = False  # The parts are interleaved by head, as in GPT-NeoX's fused QKV.
    by_output: bool = False  # The parts take turns, output by output, as in gpt-oss's experts.
    is_parameter: bool = False  # `name` is that of the tensor itself, and `name_bias` of its bias.

    def tensor_name(self, kind: str, layer: int, expert: int) -> str:
        """`kind` is "weight" or "bias"."""
        name = self.name.format(layer=layer, expert=expert)
        if self.is_parameter:
            return name if kind == "weight" else f"{name}_{kind}"
        return f"{name}.{kind}"


class Family(BaseModel):
    """A family's config.json.

    The fields are the settings that we act on, with transformers' defaults. Other keys are kept,
    and exported as they came.
    """

    model_config = ConfigDict(extra="allow", frozen=True, protected_namespaces=())

    model_type: ClassVar[str]
    torch_class: ClassVar[str]  # For `architectures` in an export.
    default_tokenizer: ClassVar[str]  # The class that transformers takes if none is named.
    base_prefix: ClassVar[str]  # Missing from the names in files saved without an LM head.
    modules: ClassVar[tuple[TorchModule, ...]]  # The tensor table.
    # A second table, only for reading files in which each layer's experts are fused.
    fused_modules: ClassVar[tuple[TorchModule, ...]] = ()
    dequantizes: ClassVar[str | None] = None  # A `quant_method` that is undone on loading.
    buffers: ClassVar[tuple[str, ...]]  # Suffixes of tensors that old files hold, and we ignore.
    has_unused_tensors: ClassVar[bool] = False  # Whether `passes_through` holds without a wrapper.
    aliases: ClassVar[dict[str, str]] = {}  # transformers' `attribute_map`.
    # Settings that are never exported as null, since transformers would use the null as a value.
    omitted_if_none: ClassVar[tuple[str, ...]] = ()
    # The special tokens to which transformers gives an id when config.json has no key for them.
    default_token_ids: ClassVar[tuple[str, ...]] = ("bos_token_id", "eos_token_id")

    initializer_range: Positive = 0.02
    quantization_config: dict[str, Any] | None = None  # Kept only for bitsandbytes' NF4.
    _wrapper: Wrapper | None = None

    @abstractmethod
    def architecture(self) -> Architecture:
        """The decoder that this config describes."""

    @model_validator(mode="before")
    @classmethod
    def _resolve_aliases(cls, config: dict[str, Any]) -> dict[str, Any]:
        """An alias wins over the setting's own name, as it does in transformers."""
        own = {key: value for key, value in config.items() if key not in cls.aliases}
        return own | {name: config[alias] for alias, name in cls.aliases.items() if alias in config}

    @field_validator("quantization_config", mode="before")
    @classmethod
    def _refuse_quantized(cls, quantization: Any) -> Any:
        kind = _quantization_kind(quantization)
        if quantization is not None and kind not in ("nf4", cls.dequantizes):
            raise ValueError(
                f"quantized weights ({kind}) can't be read; use the unquantized model, or one in "
                "bitsandbytes' nf4"
            )
        return quantization if kind == "nf4" else None

    @model_validator(mode="after")
    def _refuse_unsupported(self) -> Self:
        others = self.model_extra or {}
        if others.get("use_bidirectional_attention"):
            raise ValueError("use_bidirectional_attention: only causal attention is supported")
        if others.get("is_causal") is False:
            raise ValueError("is_causal: only causal attention is supported")
        if others.get("per_layer_config"):
            raise ValueError("per_layer_config: every layer must have the same settings")
        return self

    @property
    def wrapper(self) -> Wrapper | None:
        """The multimodal model of which this is the text model, if any."""
        return self._wrapper

    def within(self, wrapper: Wrapper | None) -> Self:
        wrapped = self.model_copy()
        wrapped._wrapper = wrapper
        return wrapped

    def passes_through(self, tensor: str) -> bool:
        """Whether a tensor is one that we don't compute with, and export as it came."""
        return self.wrapper is not None and self.wrapper.is_other_tensor(tensor)

    def tensor_table(self) -> tuple[TorchModule, ...]:
        """`modules`, under the names that they have within any wrapper."""
        if self.wrapper is None:
            return self.modules
        return tuple(
            replace(module, name=module.name.replace(self.base_prefix, TEXT_MODEL))
            for module in self.modules
        )

    def with_token_ids(self, ids: Mapping[str, Any]) -> Self:
        """Set special token ids. None is written only where leaving it out would imply an id."""
        has_id = {*(self.model_extra or {}), *self.default_token_ids}
        stated = {name: each for name, each in ids.items() if each is not None or name in has_id}
        return self.model_copy(update=stated)

    def to_config(self) -> dict[str, Any]:
        """The text model's config, with every setting that we act on and that has a value.

        A null stays only where one was given, since other loaders would use it as a value.
        """
        unset = type(self).model_fields.keys() - self.model_fields_set
        omitted = {name for name in {*unset, *self.omitted_if_none} if getattr(self, name) is None}
        # `auto_map` points at the source repo's own Python files, which an export doesn't have.
        config = self.model_dump(exclude={"quantization_config", "auto_map", *omitted})
        return config | {"model_type": self.model_type, "architectures": [self.torch_class]}

    def exported_config(self, dtype: str | None = None) -> dict[str, Any]:
        """What config.json holds, for weights of this `dtype`. It includes any wrapper."""
        # transformers 5 reads the first key, and 4 the second.
        dtypes = {"dtype": dtype, "torch_dtype": dtype} if dtype else {}
        config = self.respelled(self.to_config()) | dtypes
        return config if self.wrapper is None else self.wrapper.around(config) | dtypes

    def respelled(self, config: dict[str, Any]) -> dict[str, Any]:
        """For a family whose files must spell a setting otherwise than its fields do."""
        return config


def _quantization_kind(quantization: Any) -> str:
    settings = quantization if isinstance(quantization, dict) else {}
    if settings.get("load_in_4bit"):
        return str(settings.get("bnb_4bit_quant_type", "fp4"))
    return "8-bit" if settings.get("load_in_8bit") else str(settings.get("quant_method", "unknown"))
