"""Reads and writes LoRA adapters in PEFT's format.

A setting that we don't implement is an error, since ignoring it would give another model.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, Field

from jaxproof.convert import adapters, bases, layout
from jaxproof.convert.adapters import (
    ALL_LINEAR,
    Adapter,
    is_named,
    linear_links,
    module_names,
    name_in_block,
    peft_name,
    target_names,
)
from jaxproof.convert.assets import ModelAssets, untied, with_vocab_size
from jaxproof.convert.families import multimodal, parse_config
from jaxproof.convert.families.base import Family
from jaxproof.convert.tensor_files import open_tensors, write_file
from jaxproof.convert.tensors import FLOAT_TYPES, Shape, StoredTensor, common_type
from jaxproof.io import files, hub
from jaxproof.io.errors import InputError, listing
from jaxproof.io.files import read_json
from jaxproof.io.validation import Count, Integer, Positive, validate
from jaxproof.models.lora import EMBEDDINGS, Lora, Target, a_name, b_name, rows_name

Value = TypeVar("Value")

# These don't change what a trained adapter computes, or are read elsewhere.
_IGNORED = (
    *("peft_type", "peft_version", "auto_mapping", "base_model_name_or_path", "revision"),
    *("inference_mode", "lora_dropout", "runtime_config", "megatron_core", "qalora_group_size"),
    *("loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config"),
    "fan_in_fan_out",  # PEFT corrects it for each module.
)
# Any other setting must be off, or have one of these values.
_ACCEPTED: dict[str, tuple[Any, ...]] = {
    "bias": ("none",),
    "task_type": ("CAUSAL_LM",),
    # The others, such as PiSSA, change the base as the adapter is loaded.
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal", "nora"),
}
_REMEDY = "Merge it with PEFT's merge_and_unload, and use that model."

_PREFIX = "base_model.model."
_ROWS = ".token_adapter.trainable_tokens_delta"  # They are the rows' values, despite the name.
_INPUT, _OUTPUT = EMBEDDINGS


def _check_regex(pattern: str) -> str:
    try:
        re.compile(f"({pattern})")
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error.msg}") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_check_regex)]


class PeftConfig(BaseModel):
    """The settings of adapter_config.json that we implement, with PEFT's defaults."""

    r: Count = 8
    lora_alpha: Positive = 8
    use_rslora: bool = False
    rank_pattern: dict[Pattern, Count] = Field(default_factory=dict)
    alpha_pattern: dict[Pattern, Positive] = Field(default_factory=dict)
    target_modules: Pattern | list[str]
    exclude_modules: Pattern | list[str] = Field(default_factory=list)
    layers_to_transform: Integer | list[Integer] = Field(default_factory=list)
    layers_pattern: Pattern | list[Pattern] = Field(default_factory=list)
    modules_to_save: list[str] = Field(default_factory=list)
    trainable_token_indices: list[Integer] | dict[str, list[Integer]] = Field(default_factory=list)
    ensure_weight_tying: bool = False

    @classmethod
    def read(cls, path: Path) -> Self:
        config = {key: value for key, value in read_json(path).items() if value is not None}
        method = config.get("peft_type")
        if method != "LORA":
            raise InputError(f"{path} has peft_type {method}, and only LORA is read. {_REMEDY}")
        refused = list(cls._unsupported(config))
        if refused:
            raise InputError(f"{path} has {' and '.join(refused)}, which is not read. {_REMEDY}")
        return validate(cls, config, path)

    def adapts(self, module: str, layer: int) -> bool:
        """Whether PEFT would adapt the linear layer with this full name."""
        if _matches(module, self.exclude_modules):
            return False
        if isinstance(self.target_modules, str):
            pattern = self.target_modules
            return pattern.lower() == ALL_LINEAR or _matches(module, pattern)
        if module in self.target_modules:  # A full name overrides `layers_to_transform`.
            return True
        return is_named(module, self.target_modules) and self._transforms(module, layer)

    def tokens_in(self, module: str, *, is_input: bool) -> list[int]:
        """The tokens whose rows are trained in the embedding with this full name."""
        indices = self.trainable_token_indices
        if isinstance(indices, list):
            return indices if is_input else []
        named = (own for name, own in indices.items() if is_named(module, [peft_name(name)]))
        return next(named, [])

    def rank(self, module: str) -> int:
        return _by_pattern(self.rank_pattern, module, self.r)

    def alpha(self, module: str, rank: int) -> float:
        """The alpha that gives this module's scale, at `rank` and without rsLoRA."""
        own_alpha = _by_pattern(self.alpha_pattern, module, self.lora_alpha)
        own_rank = self.rank(module)
        return own_alpha * (rank / (math.sqrt(own_rank) if self.use_rslora else own_rank))

    def _transforms(self, module: str, layer: int) -> bool:
        """Whether `layers_to_transform` and `layers_pattern` select this layer."""
        layers = _as_list(self.layers_to_transform)
        lists = _as_list(self.layers_pattern or [])
        in_list = not lists or any(re.search(rf"(^|\.){each}\.\d+\.", module) for each in lists)
        return not layers or (layer in layers and in_list)

    @classmethod
    def _unsupported(cls, config: Mapping[str, Any]) -> Iterator[str]:
        for key, value in config.items():
            understood = key in cls.model_fields or key in _IGNORED
            if value and not understood and value not in _ACCEPTED.get(key, ()):
                yield f"{key} {json.dumps(value)}"


def write_adapter(
    folder: Path, assets: ModelAssets, adapter: Adapter, dtype: str | None = None
) -> None:
    """Write a folder that `PeftModel.from_pretrained` loads, with the tokenizer and our notes."""
    lora = adapter.lora
    hf_config = assets.hf_config
    base = adapter.base
    links = linear_links(hf_config)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base.name,
        "revision": base.revision,
        "r": lora.rank,
        "lora_alpha": int(lora.alpha) if lora.alpha % 1 == 0 else lora.alpha,
        "target_modules": _target_modules(hf_config, lora),
        "fan_in_fan_out": links[lora.targets[0]].transposed,
        "lora_dropout": lora.dropout,
        "bias": "none",
        "inference_mode": True,
        **_saved_config(adapter, hf_config),
    }
    notes = {
        "format": bases.NOTES_FORMAT,
        "base": base.model_dump(mode="json", exclude={"name", "revision"}),
        "config": json.loads(assets.files("float32")[hub.CONFIG]),
    }
    if lora.quantize:
        notes |= {"format": bases.QUANTIZED_NOTES_FORMAT, "quantize": lora.quantize}
    files.write_json(folder / hub.ADAPTER_CONFIG, config)
    files.write_json(folder / bases.NOTES, notes)
    # With no config.json beside it, a tokenizer has to name its own class.
    files.write_files(folder, assets.with_tokenizer_class().companions)
    arrays = [
        each for target in lora.targets for each in _lora_tensors(adapter, target, links[target])
    ]
    tensors = [
        StoredTensor(name, array.shape, dtype or array.dtype.name, partial(np.asarray, array))
        for name, array in [*arrays, *_saved_tensors(adapter, hf_config)]
    ]
    write_file(folder / hub.ADAPTER_WEIGHTS, tensors)


def adapted_assets(folder: Path, base: ModelAssets) -> ModelAssets:
    """The assets of an adapted model: its base's, with the adapter's own tokenizer and config."""
    own = {name: (folder / name).read_bytes() for name in hub.companions(folder)}
    kept = dict(base.companions)
    if any(name in own for name in hub.VOCABULARY_FILES):
        kept = {name: content for name, content in kept.items() if not hub.is_tokenizer_file(name)}
    noted = bases.read_notes(folder).config
    hf_config = parse_config(noted, folder / bases.NOTES) if noted else base.hf_config
    return ModelAssets(hf_config, kept | own)


def read_adapter(
    path: Path, config: PeftConfig, assets: ModelAssets, base: bases.BaseReference
) -> tuple[ModelAssets, Adapter]:
    """Read the adapter's weights in `path`. Returns the adapted model's assets, and the adapter.

    PEFT allows a rank and an alpha for each module, and our stacked layers need one of each. So a
    lower rank or a skipped layer is padded with zeros, and another scale is folded into B.
    """
    tensors = {tensor.name: tensor for tensor in open_tensors([path])}
    if (wrapper := assets.hf_config.wrapper) is not None:
        if not any("language_model." in name for name in tensors):
            # It was trained on the text model alone, as AutoModelForCausalLM loads Qwen3.5.
            alone = replace(assets, hf_config=assets.hf_config.within(None))
            assets, adapter = read_adapter(path, config, alone, base)
            return replace(assets, hf_config=assets.hf_config.within(wrapper)), adapter
        tensors = _text_tensors(tensors, assets.hf_config, path)
    extras = _pop_saved(tensors, config, assets, path)
    hf_config = extras.assets.hf_config
    links = linear_links(hf_config)
    adapted = {
        module: (target, place)
        for target, link in links.items()
        for place, module in zip(link.places, module_names(link), strict=True)
        if config.adapts(module, link.layers[place[0]])
    }
    adapted_links = {module: links[target] for module, (target, _) in adapted.items()}
    _check_tensors(path, tensors, config, adapted_links)
    rank = max(map(config.rank, adapted))
    alphas = {module: config.alpha(module, rank) for module in adapted}
    # A target covers its module in every layer group, as the name that we export does.
    targets = adapters.choose_targets(hf_config, sorted(set(map(name_in_block, adapted))))
    lora = Lora(rank=rank, alpha=max(alphas.values()), targets=targets)
    is_rescaled = len(set(alphas.values())) > 1
    dtype = "float32" if is_rescaled else common_type(tensor.dtype for tensor in tensors.values())

    axes = lora.weight_axes(hf_config.architecture())
    weights = {name: np.zeros(tuple(each.values()), dtype) for name, each in axes.items()}
    for module, (target, place) in adapted.items():
        used = slice(config.rank(module))
        a, b = (tensors[name].read() for name in _lora_names(module))
        weights[a_name(target)][place][used] = a
        scaled = b.astype(np.float32) * (alphas[module] / lora.alpha)
        for name, part in _b_link(target, links[target], b.shape[1]).to_weights([scaled]):
            weights[name][place][:, used] = part
    lora = replace(lora, saved=extras.saved, tokens=extras.tokens)
    return extras.assets, Adapter(lora, weights | extras.weights, base)


def _target_modules(hf_config: Family, lora: Lora) -> list[str] | str:
    """Beside a vision tower, whose layers have the same names, it takes a regular expression."""
    names = target_names(hf_config, lora.targets)
    if hf_config.wrapper is None:
        return names
    return rf".*language_model\..*\.({'|'.join(map(re.escape, names))})"


def _text_tensors(
    tensors: Mapping[str, StoredTensor], hf_config: Family, path: Path
) -> dict[str, StoredTensor]:
    """Those of a multimodal model's adapter that are for its text model.

    PEFT's "all-linear" adapts the vision tower too. After training on text alone each B there is
    still zero, so those adapters change nothing.
    """
    text = {}
    for name, tensor in tensors.items():
        module = name.removeprefix(_PREFIX)
        if not hf_config.passes_through(module):
            text[_PREFIX + multimodal.name_in_memory(module)] = tensor
        elif ".lora_A." not in name and (".lora_B." not in name or tensor.read().any()):
            raise InputError(f"{path} changes {module}, outside the text model. {_REMEDY}")
    return text


def _check_tensors(
    path: Path,
    tensors: Mapping[str, StoredTensor],
    config: PeftConfig,
    adapted: Mapping[str, layout.TensorLink],
) -> None:
    """Raise unless `tensors` are exactly the A and B of the `adapted` modules."""
    expected: dict[str, Shape] = {}
    for module, link in adapted.items():
        outputs, inputs = replace(link, transposed=False).tensor_shape
        a, b = _lora_names(module)
        expected |= {a: (config.rank(module), inputs), b: (outputs, config.rank(module))}
    others = [name for name in tensors if name not in expected]
    if others:
        title = f"{path} holds more than the adapters that its config puts on the blocks' layers:"
        raise InputError(f"{listing(title, others, limit=4)}\n{_REMEDY}")
    problems = [f"{name} is missing" for name in expected if name not in tensors]
    for name, tensor in tensors.items():
        if tensor.shape != expected[name]:
            problems.append(f"{name} has shape {list(tensor.shape)}, not {list(expected[name])}")
        elif tensor.dtype not in FLOAT_TYPES:
            problems.append(f"{name} is {tensor.dtype}, and only floats are read")
    if not expected:
        problems.append("target_modules names no linear layer of the blocks")
    if problems:
        title = f"{path} doesn't fit its {hub.ADAPTER_CONFIG} and base model:"
        raise InputError(listing(title, problems, limit=8))


def _lora_tensors(
    adapter: Adapter, target: Target, link: layout.TensorLink
) -> Iterator[tuple[str, NDArray[Any]]]:
    b_link = _b_link(target, link, adapter.lora.rank)
    for place, module in zip(link.places, module_names(link), strict=True):
        a, b = _lora_names(module)
        yield a, adapter.weights[a_name(target)][place]
        yield b, next(b_link.to_tensors([adapter.weights[n][place] for n in b_link.weights]))[1]


def _b_link(target: Target, link: layout.TensorLink, rank: int) -> layout.TensorLink:
    """One layer's B has the rows of the matrix that it adapts, and is never transposed."""
    shapes = {b_name(part): (link.weights[f"{part}.weight"][0], rank) for part in target}
    return replace(link, tensors=link.tensors[:1], weights=shapes, stacked=False, transposed=False)


def _lora_names(module: str) -> tuple[str, str]:
    return f"{_PREFIX}{module}.lora_A.weight", f"{_PREFIX}{module}.lora_B.weight"


class _SavedModules(NamedTuple):
    """What an adapter trains besides A and B: `modules_to_save` and `trainable_token_indices`."""

    assets: ModelAssets  # With the embeddings resized or untied, if the adapter has them so.
    saved: tuple[str, ...]
    tokens: tuple[int, ...]
    weights: dict[str, NDArray[Any]]


def _saved_config(adapter: Adapter, hf_config: Family) -> dict[str, Any]:
    """Only the settings in use, since an older PEFT refuses those that it doesn't know."""
    lora = adapter.lora
    config: dict[str, Any] = {}
    if lora.saved:
        names = adapters.saved_names(hf_config, lora.saved)
        # Under transformers 4, PEFT would silently skip an LM head that it knows by another name.
        stored = layout.tensor_name(hf_config, _OUTPUT).removesuffix(".weight")
        if "lm_head" in names:
            names.append(stored)
        if hf_config.wrapper is not None:  # The towers have norms of the same names.
            links = _saved_links(hf_config, lora.saved).values()
            norms = [
                name for link in links if len(link.tensor_shape) == 1 for name in module_names(link)
            ]
            names = [
                name for name in names if not any(is_named(norm, [name]) for norm in norms)
            ] + norms
        config["modules_to_save"] = list(dict.fromkeys(names))
    if _saves_tied_embeddings(lora, hf_config):
        config["ensure_weight_tying"] = True
    tables = _row_tables(adapter)
    if tables:
        names = [_embedding_module(hf_config, table).rpartition(".")[2] for table in tables]
        config["trainable_token_indices"] = dict.fromkeys(names, lora.tokens)
    return config


def _saved_tensors(adapter: Adapter, hf_config: Family) -> Iterator[tuple[str, NDArray[Any]]]:
    lora = adapter.lora
    weights = adapter.weights
    for table in _row_tables(adapter):
        yield _PREFIX + _embedding_module(hf_config, table) + _ROWS, weights[rows_name(table)]
    for name, link in _saved_links(hf_config, lora.saved).items():
        for tensor, array in link.to_tensors([weights[name]]):
            yield _PREFIX + peft_name(tensor), array
    if _saves_tied_embeddings(lora, hf_config):  # PEFT looks for both.
        yield _embedding_tensor(hf_config, _OUTPUT), weights[f"{_INPUT}.weight"]


def _pop_saved(
    tensors: dict[str, StoredTensor], config: PeftConfig, assets: ModelAssets, path: Path
) -> _SavedModules:
    """Read the saved modules and rows, and remove their tensors from `tensors`."""

    def pop(name: str, shape: Shape) -> NDArray[Any]:
        tensor = tensors.pop(_PREFIX + peft_name(name), None)
        if tensor is None or tensor.shape != shape or tensor.dtype not in FLOAT_TYPES:
            raise InputError(f"{path} should hold {name}, as floats of shape {list(shape)}.")
        return tensor.read()

    for name in list(tensors):
        tensors[peft_name(name)] = tensors.pop(name)
    assets = _with_saved_embeddings(tensors, config, assets)
    hf_config = assets.hf_config
    architecture = assets.architecture
    modules = adapters.savable_modules(hf_config)
    # PEFT skips a name that matches no module, such as another task's "score".
    asked = (peft_name(name_in_block(name)) for name in config.modules_to_save)
    named = [name for name in asked if any(is_named(each, [name]) for each in modules)]
    saved = adapters.choose_saved(hf_config, named)
    weights: dict[str, NDArray[Any]] = {}
    for link in _saved_links(hf_config, saved).values():
        weights |= link.to_weights([pop(each, link.tensor_shape) for each in link.tensors])
    if architecture.tied_embeddings and f"{_INPUT}.weight" in saved:
        tensors.pop(_embedding_tensor(hf_config, _OUTPUT), None)

    trained = {
        table: config.tokens_in(_embedding_module(hf_config, table), is_input=table == _INPUT)
        for table in EMBEDDINGS
    }
    tokens = tuple(trained[_INPUT] or trained[_OUTPUT])
    if not all(0 <= token < architecture.vocab_size for token in tokens):
        raise InputError(f"{path} has trainable_token_indices outside its base's vocabulary.")
    if trained[_OUTPUT] and trained[_INPUT] not in ([], trained[_OUTPUT]):
        raise InputError(f"{path} has other trainable_token_indices in each embedding. {_REMEDY}")
    for table, own in trained.items():
        if own and f"{table}.weight" in architecture.weight_axes():
            shape = (len(tokens), architecture.embed_size)
            weights[rows_name(table)] = pop(_embedding_module(hf_config, table) + _ROWS, shape)
    return _SavedModules(assets, saved, tokens, weights)


def _with_saved_embeddings(
    tensors: dict[str, StoredTensor], config: PeftConfig, assets: ModelAssets
) -> ModelAssets:
    """PEFT saves embeddings as they were resized, and by default trains tied ones apart."""
    names = [_embedding_tensor(assets.hf_config, table) for table in EMBEDDINGS]
    found = [tensors[name] for name in names if name in tensors]
    if not found or not config.modules_to_save:
        return assets
    if not config.ensure_weight_tying:
        assets = untied(assets)
    rows = max(assets.architecture.vocab_size, *found[0].shape[:1], 0)
    return with_vocab_size(assets, rows)


def _row_tables(adapter: Adapter) -> list[str]:
    return [table for table in EMBEDDINGS if rows_name(table) in adapter.weights]


def _saves_tied_embeddings(lora: Lora, hf_config: Family) -> bool:
    return hf_config.architecture().tied_embeddings and f"{_INPUT}.weight" in lora.saved


def _saved_links(hf_config: Family, saved: tuple[str, ...]) -> dict[str, layout.TensorLink]:
    return {
        name: link
        for link in layout.tensor_links(hf_config)
        for name in link.weights
        if name in saved
    }


def _embedding_module(hf_config: Family, table: str) -> str:
    return peft_name(layout.tensor_name(hf_config, table)).removesuffix(".weight")


def _embedding_tensor(hf_config: Family, table: str) -> str:
    return f"{_PREFIX}{_embedding_module(hf_config, table)}.weight"


def _matches(module: str, wanted: str | list[str]) -> bool:
    """In PEFT, a string is a regular expression, and a list holds suffixes."""
    if isinstance(wanted, str):
        return bool(re.fullmatch(wanted, module))
    return is_named(module, wanted)


def _by_pattern(values: Mapping[str, Value], module: str, default: Value) -> Value:
    return next((v for k, v in values.items() if re.fullmatch(rf"(.*\.)?({k})", module)), default)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
