"""What a family has to say: how to read its config.json, and where its tensors go."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from jaxproof.models.architecture import Architecture
from jaxproof.validation import Positive


@dataclass(frozen=True)
class Module:
    """A module of the torch model, whose `weight` and `bias` are those of our `parts`.

    Several parts are joined along their outputs. `{layer}` in the name makes one for each block.
    """

    name: str
    parts: tuple[str, ...]
    input_first: bool = False


class Family(BaseModel):
    """A family's config.json.

    The fields are the settings that we act on, with transformers' defaults. Other keys are kept,
    and exported as they came.
    """

    model_config = ConfigDict(extra="allow", frozen=True, protected_namespaces=())

    model_type: ClassVar[str]
    torch_class: ClassVar[str]
    default_tokenizer: ClassVar[str]
    base_prefix: ClassVar[str]
    modules: ClassVar[tuple[Module, ...]]
    buffers: ClassVar[tuple[str, ...]]  # Endings of tensors that old files hold and nothing reads.
    aliases: ClassVar[dict[str, str]] = {}

    initializer_range: Positive = 0.02
    quantization_config: None = None

    @abstractmethod
    def architecture(self) -> Architecture: ...

    @model_validator(mode="before")
    @classmethod
    def _resolve_aliases(cls, config: dict[str, Any]) -> dict[str, Any]:
        """An alias wins over the setting's own name, as it does in transformers."""
        own = {key: value for key, value in config.items() if key not in cls.aliases}
        return own | {name: config[alias] for alias, name in cls.aliases.items() if alias in config}

    @field_validator("quantization_config", mode="before")
    @classmethod
    def _not_quantized(cls, quantization: Any) -> None:
        if quantization is not None:
            raise ValueError("quantized weights can't be trained; use the unquantized model")

    def to_config(self) -> dict[str, Any]:
        """The config.json, with every setting that we act on spelled out."""
        # `auto_map` points at the source repo's own Python files, which an export doesn't have.
        settings = self.model_dump(exclude={"quantization_config", "auto_map"})
        return settings | {"model_type": self.model_type, "architectures": [self.torch_class]}
