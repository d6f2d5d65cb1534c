"""Low-rank adapters: a frozen matrix W acts as W + (alpha / rank) B A."""

import math
import zlib
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from haliax import NamedArray

from jaxproof.models.architecture import Architecture, Axes
from jaxproof.models.initialization import HostWeights
from jaxproof.models.layers import Weights

Target = tuple[str, ...]
"""Projections that share one A, because the torch model has them as one matrix."""


@dataclass(frozen=True, kw_only=True)
class Lora:
    rank: int
    alpha: float
    targets: tuple[Target, ...]

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def weight_axes(self, architecture: Architecture) -> dict[str, Axes]:
        """The adapters' weights by name. The names and axes are part of the checkpoint format."""
        frozen, rank = architecture.weight_axes(), {"rank": self.rank}
        axes = {}
        for target in self.targets:
            for part in target:
                layers, outputs, inputs = frozen[f"{part}.weight"].items()
                axes[a_name(target)] = dict([layers]) | rank | dict([inputs])
                axes[b_name(part)] = dict([layers, outputs]) | rank
        return axes

    def initial_weights(self, architecture: Architecture, seed: int) -> HostWeights:
        """A has PEFT's distribution, and B is zero, so that the model starts as its base."""
        for name, axes in self.weight_axes(architecture).items():
            shape = tuple(axes.values())
            if name.endswith(".lora_b"):
                yield name, np.zeros(shape, np.float32)
                continue
            # NumPy keeps this generator's stream frozen.
            random = np.random.RandomState([seed, zlib.crc32(name.encode())])
            bound = 1 / math.sqrt(shape[-1])
            yield name, random.uniform(-bound, bound, shape).astype(np.float32)

    def attach(self, adapters: Weights, base: Weights) -> dict[str, NamedArray]:
        """The weights that `Decoder` takes: each projection has its own A, and a scaled B."""
        weights = dict(base)
        for target in self.targets:
            for part in target:
                weights[a_name((part,))] = adapters[a_name(target)]
                weights[b_name(part)] = adapters[b_name(part)].astype(jnp.float32) * self.scale
        return weights


def a_name(target: Target) -> str:
    return f"{target[0]}.lora_a"


def b_name(part: str) -> str:
    return f"{part}.lora_b"
