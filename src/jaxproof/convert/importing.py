"""Reads a Hugging Face model's weights, after checking them against its config."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy the bfloat16 that safetensors asks it for)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from jaxproof.convert import layout
from jaxproof.convert.family import Family
from jaxproof.errors import InputError, first_line, listing
from jaxproof.models.initialization import HostWeights

_FLOAT_TYPES = ("F32", "BF16", "F16")


@dataclass(frozen=True)
class _Tensor:
    file: Any
    name: str

    @property
    def shape(self) -> layout.Shape:
        return tuple(self.file.get_slice(self.name).get_shape())

    @property
    def dtype(self) -> str:
        return self.file.get_slice(self.name).get_dtype()

    def read(self) -> NDArray[Any]:
        return self.file.get_tensor(self.name)


def read_weights(settings: Family, paths: Iterable[Path], origin: object) -> HostWeights:
    """Yield our weights from safetensors files, each in the type that it was stored in."""
    with ExitStack() as stack:
        tensors = _index(settings, [stack.enter_context(_open(path)) for path in paths])
        if settings.architecture().tied_embeddings:
            _merge_tied(settings, tensors, origin)
        if problems := _problems(settings, tensors):
            title = f"The weights of {origin} don't fit its config.json:"
            raise InputError(listing(title, problems, limit=8))
        for link in layout.links(settings):
            yield from link.to_weights([tensors[name].read() for name in link.tensors])


def _open(path: Path) -> Any:
    try:
        return safe_open(path, framework="numpy")
    except SafetensorError as error:
        with path.open("rb") as file:
            if file.read(23) == b"version https://git-lfs":
                raise InputError(f"{path} is a Git LFS pointer. Run `git lfs pull`.") from None
        raise InputError(
            f"{path} is cut short or is not safetensors ({first_line(error)}). Fetch it again."
        ) from None


def _index(settings: Family, files: list[Any]) -> dict[str, _Tensor]:
    """The files' tensors, under the names that a model with a language head gives them."""
    head = layout.tensor_name(settings, "output_embedding")
    prefix = settings.base_prefix
    return {
        name if name == head or name.startswith(prefix) else prefix + name: _Tensor(file, name)
        for file in files
        for name in file.keys()  # noqa: SIM118 (not a mapping)
        if not name.endswith(settings.buffers)
    }


def _merge_tied(settings: Family, tensors: dict[str, _Tensor], origin: object) -> None:
    """A tied matrix may be stored under either of its names, or under both."""
    head = tensors.pop(layout.tensor_name(settings, "output_embedding"), None)
    if head is None:
        return
    embedding = tensors.setdefault(layout.tensor_name(settings, "token_embedding"), head)
    if embedding is not head and not np.array_equal(embedding.read(), head.read(), equal_nan=True):
        raise InputError(
            f"{origin} has tie_word_embeddings, but {head.name} differs from {embedding.name}. "
            "To use both, set it to false in config.json."
        )


def _problems(settings: Family, tensors: Mapping[str, _Tensor]) -> list[str]:
    return layout.mismatches(settings, {name: t.shape for name, t in tensors.items()}) + [
        f"{name} is {tensor.dtype}, and only {', '.join(_FLOAT_TYPES)} are read"
        for name, tensor in tensors.items()
        if tensor.dtype not in _FLOAT_TYPES
    ]
