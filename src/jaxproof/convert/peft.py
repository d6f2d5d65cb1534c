"""Reads and writes LoRA adapters in PEFT's format.

This has the A and B matrices. `peft_config` has the settings, and `peft_saved` all else that an
adapter may train.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxproof.convert import adapters, bases, layout
from jaxproof.convert.adapters import (
    Adapter,
    linear_links,
    module_names,
    name_in_block,
    target_names,
)
from jaxproof.convert.assets import ModelAssets
from jaxproof.convert.families import multimodal, parse_config
from jaxproof.convert.families.base import Family
from jaxproof.convert.peft_config import PREFIX, REMEDY, PeftConfig
from jaxproof.convert.peft_saved import pop_saved, saved_config, saved_tensors
from jaxproof.convert.tensor_files import open_tensors, write_file
from jaxproof.convert.tensors import FLOAT_TYPES, Shape, StoredTensor, common_type
from jaxproof.io import files, hub
from jaxproof.io.errors import InputError, listing
from jaxproof.models.lora import Lora, Target, a_name, b_name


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
        **saved_config(adapter, hf_config),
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
        for name, array in [*arrays, *saved_tensors(adapter, hf_config)]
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
    extras = pop_saved(tensors, config, assets, path)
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
        module = name.removeprefix(PREFIX)
        if not hf_config.passes_through(module):
            text[PREFIX + multimodal.name_in_memory(module)] = tensor
        elif ".lora_A." not in name and (".lora_B." not in name or tensor.read().any()):
            raise InputError(f"{path} changes {module}, outside the text model. {REMEDY}")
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
        raise InputError(f"{listing(title, others, limit=4)}\n{REMEDY}")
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
    return f"{PREFIX}{module}.lora_A.weight", f"{PREFIX}{module}.lora_B.weight"
