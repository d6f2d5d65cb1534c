"""A LoRA adapter in host memory, the modules that it targets, and merging it into its base."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxproof.config.schema import LoraConfig
from jaxproof.convert import layout, nf4, tensors
from jaxproof.convert.bases import BaseReference
from jaxproof.convert.families.base import Family
from jaxproof.io import files
from jaxproof.io.validation import refuse_problems, suggestion
from jaxproof.models.architecture import is_block_matrix
from jaxproof.models.initialization import HostWeights
from jaxproof.models.lora import EMBEDDINGS, Lora, Target, a_name, b_name, rows_name

ALL_LINEAR = "all-linear"


@dataclass(frozen=True, eq=False)
class Adapter:
    """An adapter's settings and trained weights, and which model it belongs to."""

    lora: Lora
    weights: Mapping[str, NDArray[Any]] = field(repr=False)  # As in `Lora.weight_axes`.
    base: BaseReference

    def digest(self) -> str:
        """Identifies these weights on that base, however a run goes on to hold the base."""
        return files.digest(weights_digest(iter(self.weights.items())), self.base.digest)

    def completed(self, base: HostWeights) -> HostWeights:
        """Its weights. Saved modules and token rows that it lacks start as copies from `base`."""
        weights: dict[str, Any] = dict(self.weights)
        for name, weight in base:
            table = name.removesuffix(".weight")
            if name in self.lora.saved:
                weights.setdefault(name, weight)
            elif table in EMBEDDINGS:
                own = weights.get(rows_name(table), np.empty((0, weight.shape[1]), np.float32))
                missing = list(self.lora.tokens[len(own) :])
                if missing:
                    copied = np.asarray(weight)[missing].astype(np.float32)
                    weights[rows_name(table)] = np.concatenate([own.astype(np.float32), copied])
        return iter(weights.items())

    def merged(self, base: HostWeights) -> HostWeights:
        """PEFT's `merge_and_unload`, lazily and a layer at a time. Changed weights are float32."""
        adapted = {
            f"{part}.weight": (target, part) for target in self.lora.targets for part in target
        }
        weight: Any
        for name, weight in base:
            rows = self.weights.get(rows_name(name.removesuffix(".weight")))
            if name in adapted:
                matrix = partial(self._merged_matrix, weight, *adapted[name])
                weight = tensors.nested(len(weight.shape) - 2, weight.shape, np.float32, matrix)
            elif name in self.lora.saved:
                weight = np.asarray(self.weights[name], np.float32)
            elif rows is not None:
                read = partial(self._with_rows, weight, rows)
                weight = tensors.LazyArray(weight.shape, np.dtype(np.float32), read)
            yield name, weight

    def _with_rows(self, table: Any, rows: NDArray[Any], index: tensors.Index) -> NDArray[Any]:
        changed = np.asarray(table).astype(np.float32)
        changed[list(self.lora.tokens)] = rows
        return changed[index]

    def _merged_matrix(self, weight: Any, target: Target, part: str, *place: int) -> NDArray[Any]:
        a = self.weights[a_name(target)][place].astype(np.float32)
        b = self.weights[b_name(part)][place].astype(np.float32)
        return tensors.entry_at(weight, place).astype(np.float32) + (b * self.lora.scale) @ a


def weights_digest(weights: HostWeights) -> str:
    """A hash of the values and their dtypes, which is the same whatever files hold them."""

    def entry(name: str, weight: Any) -> list[Any]:
        running = hashlib.sha256()
        # Stacked weights are hashed by layer, so that a lazy one is never read whole.
        layers = (slice(i, i + 1) for i in range(weight.shape[0]))
        for rows in layers if name.startswith("blocks.") else [slice(None)]:
            running.update(np.ascontiguousarray(weight[rows]).view(np.uint8).data)
        return [weight.dtype.name, weight.shape, running.hexdigest()]

    entries = {}
    with ThreadPoolExecutor(tensors.READER_THREADS) as pool:
        for name, weight in nf4.packed(weights):
            entries[name] = pool.submit(entry, name, weight)
            # What is in memory whole, as an embedding will be, is hashed before more is read.
            if not (isinstance(weight, tensors.LazyArray) and name.startswith("blocks.")):
                entries[name].result()
    return files.digest({name: future.result() for name, future in entries.items()})


def lora_from_config(config: LoraConfig, hf_config: Family) -> Lora:
    """The adapter that a config's `lora:` section describes, for this model."""
    targets = choose_targets(hf_config, config.targets)
    if config.dropout and any(".experts." in target[0] for target in targets):
        problem = (
            "lora.dropout: experts don't support it. Set it to 0, or lora.targets to "
            "[q_proj, k_proj, v_proj, o_proj]"
        )
        refuse_problems("The config", [problem])
    return Lora(
        rank=config.rank,
        alpha=config.alpha or 2.0 * config.rank,
        targets=targets,
        dropout=config.dropout,
        saved=choose_saved(hf_config, config.modules_to_save),
        tokens=tuple(config.trainable_token_indices or ()),
        quantize=config.quantize,
    )


def linear_links(hf_config: Family) -> dict[Target, layout.TensorLink]:
    """Every linear layer of the blocks: PEFT's "all-linear", less routers and fused experts."""
    return {
        tuple(name.removesuffix(".weight") for name in link.weights): link
        for link in layout.tensor_links(hf_config)
        if link.is_projection and not link.output_axis
    }


def module_names(link: layout.TensorLink) -> list[str]:
    """The torch module's full name in each layer, or for each expert of each layer."""
    return [name.removesuffix(".weight") for name in link.tensors]


def name_in_block(module: str) -> str:
    """From "model.layers.3.mlp.up_proj" to "mlp.up_proj", or in an expert to "up_proj"."""
    return re.split(r"\.\d+\.", module)[-1]


def is_named(module: str, names: Iterable[str]) -> bool:
    """Whether one of `names` matches by PEFT's rule: as a dotted suffix of the full name."""
    return any(f".{module}".endswith(f".{name}") for name in names)


def choose_targets(hf_config: Family, names: Sequence[str] | None) -> tuple[Target, ...]:
    """The targets that `lora.targets` stands for."""
    modules = _linear_names(hf_config)
    if names is None or list(names) == [ALL_LINEAR]:
        return tuple(modules)
    known = target_names(hf_config, tuple(modules))
    refuse_problems(
        "The config",
        [
            f"lora.targets: {name} is not one of the linear layers in a block of "
            f"{hf_config.model_type} ({', '.join(known)}){suggestion(name, known)}"
            for name in names
            if not any(is_named(module, [name]) for module in modules.values())
        ],
    )
    return tuple(target for target, module in modules.items() if is_named(module, names))


def target_names(hf_config: Family, targets: Sequence[Target]) -> list[str]:
    """The inverse of `choose_targets`: names that match `targets` and nothing else.

    The last part of a name will do, unless it is ambiguous, as GPT-2's c_proj is.
    """
    modules = _linear_names(hf_config)
    others = [module for target, module in modules.items() if target not in targets]
    names = []
    for target in targets:
        last = modules[target].rpartition(".")[2]
        names.append(modules[target] if any(is_named(each, [last]) for each in others) else last)
    return list(dict.fromkeys(names))


def peft_name(name: str) -> str:
    """transformers 5 renames GPT-NeoX's head as it loads it, and PEFT sees only the new name."""
    return name.replace("embed_out", "lm_head")


def savable_modules(hf_config: Family) -> dict[str, list[str]]:
    """What `modules_to_save` may name (the embeddings and norms), and our weights for each."""
    architecture = hf_config.architecture()
    axes = architecture.weight_axes()
    found: dict[str, list[str]] = {}
    for module in hf_config.tensor_table():
        name = peft_name(module.name).rpartition("{layer}.")[2]
        for parts, _ in layout.parts_by_group(module, architecture):
            part = parts[0]
            if part == "output_embedding" and architecture.tied_embeddings:
                part = "token_embedding"
            is_savable = not (module.is_parameter or parts[1:] or is_block_matrix(f"{part}.weight"))
            if is_savable and f"{part}.weight" in axes:
                weights = [key for key in (f"{part}.weight", f"{part}.bias") if key in axes]
                found.setdefault(name, []).extend(weights)
    return found


def choose_saved(hf_config: Family, names: Sequence[str]) -> tuple[str, ...]:
    """The weights that `lora.modules_to_save` stands for. Tied embeddings stay one matrix."""
    modules = savable_modules(hf_config)
    names = [peft_name(name) for name in names]
    known = [module.rpartition(".")[2] for module in modules]
    refuse_problems(
        "The config",
        [
            f"lora.modules_to_save: {name} is not one of the embeddings or norms of "
            f"{hf_config.model_type} ({', '.join(known)}){suggestion(name, known)}"
            for name in names
            if not any(is_named(module, [name]) for module in modules)
        ],
    )
    chosen = [w for module, weights in modules.items() if is_named(module, names) for w in weights]
    return tuple(dict.fromkeys(chosen))


def saved_names(hf_config: Family, saved: Sequence[str]) -> list[str]:
    """The inverse of `choose_saved`. In Qwen3.5, a bare "norm" would name two modules."""
    modules = savable_modules(hf_config)
    norms = sum(is_named(module, ["norm"]) for module in modules)
    chosen = [module.split(".") for module in modules if modules[module][0] in saved]
    return [".".join(parts[-2 if parts[-1] == "norm" and norms > 1 else -1 :]) for parts in chosen]


def _linear_names(hf_config: Family) -> dict[Target, str]:
    links = linear_links(hf_config)
    return {target: name_in_block(module_names(link)[0]) for target, link in links.items()}
