"""The supported model families, by the `model_type` of their config.json.

Each is one file with a subclass of `Family`. To add one, start from the nearest, and list it here.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from jaxproof.convert.families.base import Family
from jaxproof.convert.families.gemma import Gemma
from jaxproof.convert.families.gemma2 import Gemma2
from jaxproof.convert.families.gemma3 import Gemma3
from jaxproof.convert.families.gemma4 import Gemma4
from jaxproof.convert.families.gpt2 import Gpt2
from jaxproof.convert.families.gpt_neox import GptNeoX
from jaxproof.convert.families.gpt_oss import GptOss
from jaxproof.convert.families.granite import Granite
from jaxproof.convert.families.llama import Llama
from jaxproof.convert.families.ministral3 import Ministral3
from jaxproof.convert.families.mistral import Mistral
from jaxproof.convert.families.mixtral import Mixtral
from jaxproof.convert.families.multimodal import TEXT_CONFIG, TOKEN_IDS, WRAPPERS, Wrapper
from jaxproof.convert.families.nearest import nearest_family
from jaxproof.convert.families.olmo2 import Olmo2
from jaxproof.convert.families.olmo3 import Olmo3
from jaxproof.convert.families.phi import Phi
from jaxproof.convert.families.phi3 import Phi3
from jaxproof.convert.families.qwen2 import Qwen2
from jaxproof.convert.families.qwen3 import Qwen3
from jaxproof.convert.families.qwen3_5 import Qwen35
from jaxproof.convert.families.qwen3_moe import Qwen3Moe
from jaxproof.convert.families.rope import ORIGINAL_LENGTH, RotaryFamily
from jaxproof.convert.families.smollm3 import SmolLm3
from jaxproof.io.errors import InputError
from jaxproof.io.validation import refuse_problems, suggestion, validate

FAMILIES: dict[str, type[Family]] = {
    family.model_type: family
    for family in (
        *(Gpt2, Llama, GptNeoX, Mistral, Qwen2, Qwen3, Gemma, Gemma2, Gemma3, Phi, Phi3),
        *(SmolLm3, Olmo2, Olmo3, Granite, Ministral3, Mixtral, Qwen3Moe, GptOss),
        *(Qwen35, Gemma4),
    )
}

_SET_BY_THE_EXPORT = ("model_type", "architectures", "dtype", "torch_dtype")


def parse_config(config: Mapping[str, Any], origin: object) -> Family:
    """Validate the content of a config.json. `origin` names it in errors."""
    name = config.get("model_type")
    if str(name) not in WRAPPERS:
        return validate(_family(name, config, origin), config, origin)
    wrapper = Wrapper(config)
    refuse_problems(origin, wrapper.problems(config.get(TEXT_CONFIG)))
    return parse_config(wrapper.text_config(), origin).within(wrapper)


def parse_sizes(model: Mapping[str, Any]) -> Family:
    """Read the `model:` mapping of a run that starts from scratch."""
    if kind := WRAPPERS.get(str(model["family"])):
        text = kind.text_families[0]
        raise InputError(f"model: a multimodal model can't start from scratch. Use {text}.")
    family = _family(model["family"], model, "model")
    sizes = {key: value for key, value in model.items() if key != "family"}
    return validate(family, sizes, "model", also=_unknown_keys(sizes, family, ()))


def apply_model_overrides(hf_config: Family, overrides: Mapping[str, Any]) -> Family:
    """Apply `model_overrides`, which may change no weight's shape."""
    family = type(hf_config)
    config = hf_config.to_config()
    # A new scaling keeps the settings of multimodal RoPE, which place an image's tokens.
    mrope = {k: v for k, v in (config.get("rope_scaling") or {}).items() if k.startswith("mrope_")}
    for key in ("rope_scaling", "rope_parameters"):
        if mrope and isinstance(overrides.get(key), dict):
            overrides = {**overrides, key: mrope | overrides[key]}
    if "rope_parameters" in overrides and isinstance(hf_config, RotaryFamily):
        # The model's own `rope_scaling` would win over an override in transformers 5's spelling.
        config.pop("rope_scaling", None)
        config["rope_parameters"] = None
    scaling = overrides.get("rope_scaling") or overrides.get("rope_parameters")
    if isinstance(scaling, dict) and ORIGINAL_LENGTH in scaling and ORIGINAL_LENGTH in config:
        # The model's top-level setting would win over the one in the override.
        config[ORIGINAL_LENGTH] = scaling[ORIGINAL_LENGTH]
    problems = _unknown_keys(overrides, family, [*config, *_SET_BY_THE_EXPORT])
    problems += [
        f"{key}: follows from the weights, and can't be set"
        for key in overrides
        if key in _SET_BY_THE_EXPORT
    ]
    if hf_config.wrapper is not None:
        problems += hf_config.wrapper.problems(config | dict(overrides))
    changed = validate(family, config | dict(overrides), "model_overrides", also=problems)
    if _shapes(changed) != _shapes(hf_config):
        changes = "; ".join(config_differences(changed, hf_config))
        raise InputError(f"model_overrides would change the shapes of the weights: {changes}.")
    return changed.within(hf_config.wrapper)


def config_differences(asked: Family, stored: Family) -> list[str]:
    """The settings in which `asked` differs from the `stored` model, each with both values."""
    ours = asked.to_config()
    theirs = stored.to_config()
    family = type(asked)
    keys = [*family.model_fields, *family.aliases] if family is type(stored) else ["model_type"]
    return [
        f"{key} is {ours.get(key)}, but the weights have {theirs.get(key)}"
        for key in keys
        if ours.get(key) != theirs.get(key)
    ]


def _shapes(hf_config: Family) -> object:
    """The weights' axes, and two things that they don't show: each layer's group and head size."""
    architecture = hf_config.architecture()
    kinds = [(group.name, group.attention.size) for group in architecture.group_of_each_layer()]
    return architecture.weight_axes(), kinds


def _family(name: Any, config: Mapping[str, Any], origin: object) -> type[Family]:
    if isinstance(name, str) and name in FAMILIES:
        return FAMILIES[name]
    nearest = nearest_family(str(name), config, FAMILIES)
    hint = f" The nearest that is supported is {nearest}." if nearest else ""
    known = ", ".join([*FAMILIES, *WRAPPERS])
    raise InputError(f"{origin}: the model family {name!r} is not supported.{hint} Known: {known}.")


def _unknown_keys(keys: Collection[str], family: type[Family], present: Iterable[str]) -> list[str]:
    known = {*family.model_fields, *family.aliases, *TOKEN_IDS, *present}
    problems = [f"{key}: unknown key{suggestion(key, known)}" for key in keys if key not in known]
    if "quantization_config" in keys:
        problems.append("quantization_config: describes stored weights. Set lora.quantize instead")
    return problems
