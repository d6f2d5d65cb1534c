"""An adapter in host memory, and what it does to its base's weights."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from jaxproof import files
from jaxproof.convert import lazy
from jaxproof.convert.bases import Base
from jaxproof.models.initialization import HostWeights
from jaxproof.models.lora import Lora, Target, a_name, b_name


@dataclass(frozen=True, eq=False)
class Adapter:
    lora: Lora
    weights: Mapping[str, NDArray[Any]] = field(repr=False)  # As in `Lora.weight_axes`.
    base: Base

    def merged(self, base: HostWeights, dtype: DTypeLike | None = None) -> HostWeights:
        """`base` with this added, a layer at a time. A float32 sum is rounded once, to `dtype`.

        Without `dtype`, each weight keeps its own.
        """
        adapted = {f"{part}.weight": (each, part) for each in self.lora.targets for part in each}
        weight: Any
        for name, weight in base:
            if name in adapted:
                layer = partial(self._merged_layer, weight, *adapted[name])
                weight = lazy.stacked(weight.shape, dtype or weight.dtype, layer)
            yield name, weight

    def _merged_layer(self, weight: Any, target: Target, part: str, layer: int) -> NDArray[Any]:
        a, b = (self.weights[n][layer].astype(np.float32) for n in (a_name(target), b_name(part)))
        return np.asarray(weight[layer : layer + 1], np.float32)[0] + (b * self.lora.scale) @ a


def weights_digest(weights: HostWeights) -> str:
    """Of the values and their types, so it is the same whatever files hold them."""
    digests = {}
    for name, weight in weights:
        running = hashlib.sha256()
        layers = (slice(i, i + 1) for i in range(weight.shape[0]))
        for rows in layers if name.startswith("blocks.") else [slice(None)]:
            running.update(np.ascontiguousarray(weight[rows]).view(np.uint8).data)
        digests[name] = [weight.dtype.name, weight.shape, running.hexdigest()]
    return files.digest(digests)
