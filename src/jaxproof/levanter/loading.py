"""Opens a checkpoint that Levanter wrote: its weights, and Adam's state to carry on from.

A checkpoint holds arrays but no architecture, so that comes from the YAML that it was trained with.
"""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxproof.checkpoint.manifest import CHECKPOINT_NAME
from jaxproof.checkpoint.store import WEIGHTS_PREFIX, check_arrays_fit
from jaxproof.config.schema import Config
from jaxproof.convert import adapters, layout
from jaxproof.convert.assets import ModelAssets
from jaxproof.convert.families import TOKEN_IDS, parse_config
from jaxproof.convert.families.base import Family
from jaxproof.convert.importing import fit_weights
from jaxproof.convert.loading import ModelSource
from jaxproof.convert.model import ModelOrigin
from jaxproof.convert.tensors import Index, Shape, StoredTensor
from jaxproof.io import files, hub, storage
from jaxproof.io.errors import InputError, first_line, listing
from jaxproof.io.files import read_json
from jaxproof.io.storage import Location
from jaxproof.io.validation import refuse_problems
from jaxproof.io.yaml_files import read_yaml
from jaxproof.levanter import models
from jaxproof.levanter.models import GPT2_TOKENIZER, METADATA, is_padded
from jaxproof.levanter.tensors import Arrays, Tensors, holds_arrays
from jaxproof.models import dropout

log = logging.getLogger(__name__)

_YAML = "config.yaml"
_GPT2_VOCAB_SIZE = 50257
_OPTIMIZER_ROOTS = ("opt_state", "training_state")  # Levanter 1.1 has the second.
# Adam's place in Optax's chain depends on the settings, so it is found by its second moment.
_SECOND_MOMENT = re.compile(r"(.*?)nu/(?:embeddings|transformer)/")
_RESET = "To start from its weights alone, add --train.reset_optimizer true."

_LazyWeights = Mapping[str, Any]  # `LazyArray`s, by our names.


def open_model(reference: str, yaml: Path | None) -> ModelSource | None:
    """The model in a Levanter checkpoint, or None if `reference` names something else."""
    place = storage.locate(reference)
    folder = find_checkpoint(place)
    if folder is None:
        if yaml is not None:
            raise InputError(f"--config is for Levanter's checkpoints, and {reference} is not one.")
        return None
    yaml = yaml or _yaml_near(folder)
    if yaml is None:
        raise _needs_yaml(folder, "--config LEVANTER_YAML")
    return replace(_open(folder, read_yaml(yaml), yaml), origin=ModelOrigin.of_folder(place))


def open_init_from(config: Config, named: Callable[[], ModelAssets | None]) -> ModelSource | None:
    """`train.init_from` with its optimizer state, or None if that is not Levanter's.

    The architecture is that of the config's `model`, which `named` opens. Without one it comes from
    a YAML beside the checkpoint, or else from the config's `levanter` section.
    """
    train = config.train
    folder = find_checkpoint(storage.locate(train.init_from)) if train.init_from else None
    if folder is None:
        return None
    assets = named()
    if config.lora is not None:
        raise InputError(f"{folder} can't be a LoRA base. Start from a `jaxproof export` of it.")

    if assets is not None:
        tensors, kind = Tensors(folder), assets.hf_config.model_type
        if kind != tensors.family:
            raise InputError(f"The config's model is {kind}, but {folder} holds {tensors.family}.")
        source = _source(assets, _weights(assets.hf_config, tensors, "the config's model", {}))
    elif yaml := _yaml_near(folder):
        source = _open(folder, read_yaml(yaml), yaml)
    elif config.levanter is not None:
        source = _open(folder, config.levanter, "The config")
    else:
        raise _needs_yaml(folder, "`levanter: !include FILE`")

    if train.reset_optimizer:
        return source
    if config.optimizer.name != "adamw":
        ours = config.optimizer.name
        raise InputError(f"Only Adam can carry on from {folder}, and this run has {ours}. {_RESET}")
    return replace(source, foreign_state=_open_train_state(folder, source, train.seed))


def check_stated_model(config: Config, assets: ModelAssets) -> None:
    """Raise if the architecture that a Levanter YAML states is not that of the weights."""
    if config.levanter:
        origin, overrides = config.train.init_from or config.model, config.model_overrides
        found = models.model_conflicts(config.levanter, assets.hf_config, origin, overrides)
        refuse_problems("The config", found)


def check_output_has_no_levanter_run(config: Config) -> None:
    """Refuse to start afresh in a bucket where Levanter would resume its own run.

    On a disk the translation has seen that run, and carries on from it. It never asks a bucket.
    """
    output = storage.locate(config.output)
    if config.levanter is not None and not storage.disk_path(output) and any(_complete(output)):
        raise InputError(
            f"{output} holds Levanter's own checkpoints. Choose another trainer.id, and to carry "
            f"on from them, set trainer.load_checkpoint_path to {output}."
        )


def find_checkpoint(path: Location) -> Path | None:
    """The checkpoint at `path`, or a run's newest complete one. One in a bucket is downloaded."""
    if (path / hub.CONFIG).exists():  # A Hugging Face model.
        return None
    if not isinstance(path, Path):
        remote = next(_complete(path), None)
        return None if remote is None else find_checkpoint(storage.local_copy(remote))
    saves = [folder for folder in _candidates(path) if holds_arrays(folder)]
    complete = next((folder for folder in saves if (folder / METADATA).is_file()), None)
    if saves and complete is None:
        raise InputError(
            f"{saves[0]} has no {METADATA}, so Levanter didn't finish saving it. "
            "Name a complete checkpoint."
        )
    return complete


def _candidates(path: Location) -> list[Any]:
    """Where a checkpoint of `path` may be, in order of preference."""
    names = (CHECKPOINT_NAME.fullmatch(child.name) for child in storage.children(path))
    newest_first = sorted(filter(None, names), key=lambda name: -int(name[1]))
    return [path, *(path / name[0] for name in newest_first), path / "checkpoint"]


def _complete(path: Location) -> Iterator[Location]:
    return (folder for folder in _candidates(path) if (folder / METADATA).is_file())


def _yaml_near(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / _YAML, folder.resolve().parent / _YAML)), None)


def _needs_yaml(folder: Path, how: str) -> InputError:
    return InputError(
        f"{folder} is a Levanter checkpoint, which doesn't say what model it holds. Give the "
        f"YAML that it was trained with: {how}, or a copy beside it as {_YAML}."
    )


def _open(folder: Path, document: Mapping[str, Any], yaml: object) -> ModelSource:
    """The model that `document` describes. `yaml` is what messages call that."""
    tensors = Tensors(folder)
    given = models.model_section(document, yaml)
    title = f"{yaml} doesn't describe the weights in {folder}:"

    stated, origin = _config_json(document, yaml, tensors.family)
    if (kind := stated.get("model_type")) != tensors.family:
        problem = f"model.type is {kind}, but the weights have {tensors.family}"
        raise InputError(listing(title, [problem]))
    vocab_size = models.vocab_size(document, yaml) or tensors.vocab_size
    hf_config = parse_config(stated | {"vocab_size": vocab_size}, origin)
    model = hf_config.architecture()
    if problems := models.shape_conflicts(model, tensors.sizes(), tensors.vocab_size, given):
        raise InputError(listing(title, problems))

    weights = _weights(hf_config, tensors, origin, given)
    return _source(_with_tokenizer(hf_config, document, yaml), weights)


def _source(assets: ModelAssets, weights: _LazyWeights) -> ModelSource:
    return ModelSource(assets, lambda: iter(weights.items()))


def _config_json(
    document: Mapping[str, Any], yaml: object, family: str
) -> tuple[dict[str, Any], object]:
    """The config.json that Levanter built the model from, and where it is written."""
    base, given = document.get("initialize_from_hf"), models.model_section(document, yaml)
    if base and document.get("use_hf_model_config"):
        if not isinstance(base, str):
            base = given.get("reference_checkpoint")
        if not isinstance(base, str):
            raise InputError(
                f"{yaml} has use_hf_model_config, so initialize_from_hf should name the model."
            )
        stated, origin = read_json(hub.locate(base) / hub.CONFIG), f"the {hub.CONFIG} of {base}"
    else:
        stated, origin = models.parse_model(given, yaml, family).to_config(), str(yaml)
    scaling = stated.get("rope_scaling") or stated.get("rope_parameters")
    if isinstance(scaling, dict) and "yarn" in (scaling.get("rope_type"), scaling.get("type")):
        raise InputError(
            f"{origin} has rope of type yarn, which Levanter computes unlike transformers. "
            "A Hugging Face model with these weights would give other logits."
        )
    return stated, origin


def _weights(
    hf_config: Family, tensors: Tensors, origin: object, given: Mapping[str, Any]
) -> _LazyWeights:
    """`given` is the YAML's `model` section, and `origin` is where `hf_config` is written."""
    rows = hf_config.architecture().vocab_size
    if not is_padded(rows, tensors.vocab_size):
        rows = tensors.vocab_size  # So that `fit_weights` reports the mismatch.
    stored = list(tensors.stored(rows))
    stored += _disabled_weights(hf_config, given, stored)
    return fit_weights(hf_config, stored, tensors.folder, origin)


def _disabled_weights(
    hf_config: Family, given: Mapping[str, Any], stored: list[StoredTensor]
) -> list[StoredTensor]:
    """The biases and norm scales that the YAML turns off, as the zeros and ones that they equal."""
    fills = {".bias": 0} if given.get("use_bias") is False else {}
    fills |= {"norm.weight": 1} if given.get("use_layer_norm_weight") is False else {}
    present, dtype = {hf_config.base_prefix + tensor.name for tensor in stored}, stored[0].dtype
    return [
        StoredTensor(name, link.tensor_shape, dtype, partial(_full, link.tensor_shape, fill, dtype))
        for link in layout.tensor_links(hf_config)
        for name in link.tensors
        for ending, fill in fills.items()
        if name.endswith(ending) and name not in present
    ]


def _full(shape: Shape, fill: int, dtype: str, index: Index = ()) -> NDArray[Any]:
    return np.full(shape, fill, dtype)[index]


def _with_tokenizer(hf_config: Family, document: Mapping[str, Any], yaml: object) -> ModelAssets:
    """With the tokenizer that Levanter used, if there was one and it can be had."""
    assets, data = ModelAssets(hf_config), models.section(document, "data", yaml)
    name = models.tokenizer_name(document, yaml)
    if name == "gpt2" or not data.keys() & {"tokenizer", "vocab_size"}:
        # GPT-2's is Levanter's default. Where it is not named, the vocabulary has to agree.
        is_gpt2s = name or is_padded(_GPT2_VOCAB_SIZE, hf_config.architecture().vocab_size)
        name = GPT2_TOKENIZER if is_gpt2s else None
    if name is None:  # Or transformers would take its default ids for special tokens.
        return assets.with_token_ids(dict.fromkeys(TOKEN_IDS))
    try:
        source = hub.locate(name)
        adopted, model = assets.with_tokenizer(source), source / hub.CONFIG
        return adopted.with_token_ids(read_json(model) if model.exists() else _special_ids(adopted))
    except InputError as error:
        log.warning("The model is opened without its tokenizer. %s", first_line(error))
        return assets


def _special_ids(assets: ModelAssets) -> dict[str, int | None]:
    """By the tokenizer's files alone, for one that comes with no model."""
    named = assets.document("special_tokens_map.json")
    named |= assets.document(hub.TOKENIZER_CONFIG)
    added = assets.document("tokenizer.json").get("added_tokens", [])
    known = {token["content"]: token["id"] for token in added}
    tokens = {key: named.get(key.removesuffix("_id")) for key in TOKEN_IDS}
    texts = {key: t.get("content") if isinstance(t, dict) else t for key, t in tokens.items()}
    return {key: known.get(text) for key, text in texts.items()} if known else {}


@dataclass(frozen=True, kw_only=True)
class _TrainState:
    """Levanter's weights and Adam state, as the `ResumableState` that a run restores."""

    folder: Path
    weights: _LazyWeights
    mu: _LazyWeights
    nu: _LazyWeights
    updates: int
    count: int  # Adam's own, for its bias correction.
    seed: int

    @property
    def record(self) -> dict[str, Any]:
        return {"step": self.updates}

    @property
    def state(self) -> str:
        parts = (self.weights, self.mu, self.nu)
        digests = [adapters.weights_digest(iter(part.items())) for part in parts]
        return files.digest(digests, self.updates, self.count)

    def restore(self, wanted: Mapping[str, jax.ShapeDtypeStruct]) -> dict[str, jax.Array]:
        arrays: dict[str, Any] = {
            "step": np.int32(self.updates),
            # Levanter's own key is for another generator.
            "key": dropout.derive_seed(np.uint32(self.seed), 0),  # type: ignore[arg-type]
            "optimizer/count": np.int32(self.count),
            **{WEIGHTS_PREFIX + name: array for name, array in self.weights.items()},
            **{f"optimizer/mu/{name}": array for name, array in self.mu.items()},
            **{f"optimizer/nu/{name}": array for name, array in self.nu.items()},
        }
        found = {  # Only shapes must match, since Levanter may have kept the values in bfloat16.
            name: jax.ShapeDtypeStruct(array.shape, wanted.get(name, array).dtype)
            for name, array in arrays.items()
        }
        check_arrays_fit(wanted, found, self.folder)
        return {name: _on_devices(array, wanted[name]) for name, array in arrays.items()}


def _open_train_state(folder: Path, source: ModelSource, seed: int) -> _TrainState:
    """Find Adam's moments, without reading them yet."""
    adams = {
        (arrays, match[1])
        for arrays in (Arrays(folder, root) for root in _OPTIMIZER_ROOTS)
        for match in filter(None, map(_SECOND_MOMENT.match, arrays.stores))
    }
    # Several mean that groups of weights had optimizers of their own.
    arrays, prefix = adams.pop() if len(adams) == 1 else (None, "")
    if arrays is None or f"{prefix}count" not in arrays.stores:
        raise InputError(f"{folder} holds no state of Adam for the whole model. {_RESET}")
    step = read_json(folder / METADATA).get("step")
    if type(step) is not int or step < 0:
        raise InputError(f"{folder / METADATA} doesn't give the step. {_RESET}")

    moments = {}
    for name in ("mu", "nu"):
        try:
            tensors = Tensors(folder, f"{arrays.root}/{prefix}{name}")
            moments[name] = _weights(source.assets.hf_config, tensors, "its model", {})
        except InputError as error:
            raise InputError(f"Adam's {name} can't be read. {error}\n{_RESET}") from error
    return _TrainState(
        folder=folder,
        weights=dict(source.weights()),
        **moments,
        updates=step + 1,  # Levanter counts steps from 0.
        count=int(arrays.read(f"{prefix}count")),
        seed=seed,
    )


def _on_devices(array: Any, like: jax.ShapeDtypeStruct) -> jax.Array:
    values = np.asarray(array, like.dtype)
    # Each shard is a copy: a CPU device would alias the host's buffer, which a step can't donate.
    placed = jax.make_array_from_callback(like.shape, like.sharding, lambda at: values[at].copy())
    return jax.block_until_ready(placed)  # type: ignore[no-any-return]
