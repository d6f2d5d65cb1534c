"""Reads and writes the whole modules and the rows of embeddings that a PEFT adapter trains."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from jaxproof.convert import adapters, layout
from jaxproof.convert.adapters import Adapter, is_named, module_names, name_in_block, peft_name
from jaxproof.convert.assets import ModelAssets, untied, with_vocab_size
from jaxproof.convert.families.base import Family
from jaxproof.convert.peft_config import PREFIX, REMEDY, PeftConfig
from jaxproof.convert.tensors import FLOAT_TYPES, Shape, StoredTensor
from jaxproof.io.errors import InputError
from jaxproof.models.lora import EMBEDDINGS, Lora, rows_name

_ROWS = ".token_adapter.trainable_tokens_delta"  # They are the rows' values, despite the name.
_INPUT, _OUTPUT = EMBEDDINGS


class SavedModules(NamedTuple):
    """What an adapter trains besides A and B: `modules_to_save` and `trainable_token_indices`."""

    assets: ModelAssets  # With the embeddings resized or untied, if the adapter has them so.
    saved: tuple[str, ...]
    tokens: tuple[int, ...]
    weights: dict[str, NDArray[Any]]


def saved_config(adapter: Adapter, hf_config: Family) -> dict[str, Any]:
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


def saved_tensors(adapter: Adapter, hf_config: Family) -> Iterator[tuple[str, NDArray[Any]]]:
    lora = adapter.lora
    weights = adapter.weights
    for table in _row_tables(adapter):
        yield PREFIX + _embedding_module(hf_config, table) + _ROWS, weights[rows_name(table)]
    for name, link in _saved_links(hf_config, lora.saved).items():
        for tensor, array in link.to_tensors([weights[name]]):
            yield PREFIX + peft_name(tensor), array
    if _saves_tied_embeddings(lora, hf_config):  # PEFT looks for both.
        yield _embedding_tensor(hf_config, _OUTPUT), weights[f"{_INPUT}.weight"]


def pop_saved(
    tensors: dict[str, StoredTensor], config: PeftConfig, assets: ModelAssets, path: Path
) -> SavedModules:
    """Read the saved modules and rows, and remove their tensors from `tensors`."""

    def pop(name: str, shape: Shape) -> NDArray[Any]:
        tensor = tensors.pop(PREFIX + peft_name(name), None)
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
        raise InputError(f"{path} has other trainable_token_indices in each embedding. {REMEDY}")
    for table, own in trained.items():
        if own and f"{table}.weight" in architecture.weight_axes():
            shape = (len(tokens), architecture.embed_size)
            weights[rows_name(table)] = pop(_embedding_module(hf_config, table) + _ROWS, shape)
    return SavedModules(assets, saved, tokens, weights)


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
    return f"{PREFIX}{_embedding_module(hf_config, table)}.weight"
