"""LoRA: with a low-rank adapter, a frozen matrix W acts as W + (alpha / rank) B A."""

import math
import zlib
from dataclasses import dataclass
from typing import Literal

import haliax as hax
import jax.numpy as jnp
import numpy as np
from haliax import NamedArray

from jaxproof.models.architecture import Architecture
from jaxproof.models.initialization import HostWeights
from jaxproof.models.layers import Weights
from jaxproof.models.specs import Axes

Target = tuple[str, ...]
"""Projections that share one A, because they are one fused matrix in torch, as in `qkv_proj`."""

EMBEDDINGS = ("token_embedding", "output_embedding")


@dataclass(frozen=True, kw_only=True)
class Lora:
    """An adapter's settings, in terms of our weights' names. It holds no arrays."""

    rank: int
    alpha: float
    targets: tuple[Target, ...]
    dropout: float = 0.0  # On the input of each A.
    saved: tuple[str, ...] = ()  # PEFT's `modules_to_save`: weights that are trained in full.
    tokens: tuple[int, ...] = ()  # PEFT's `trainable_token_indices`: trained rows of embeddings.
    quantize: Literal["nf4"] | None = None  # QLoRA: how the base's projections are held.

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def row_tables(self, architecture: Architecture) -> list[str]:
        """The frozen embeddings in which the rows of `tokens` are trained."""
        frozen = architecture.weight_axes().keys() - self.saved
        return [name for name in EMBEDDINGS if self.tokens and f"{name}.weight" in frozen]

    def weight_axes(self, architecture: Architecture) -> dict[str, Axes]:
        """The trained weights by name. The names and axes are part of the checkpoint format."""
        base = architecture.weight_axes()
        rank = {"rank": self.rank}
        axes = {}
        for target in self.targets:
            for part in target:
                *stack, outputs, inputs = base[f"{part}.weight"].items()  # Layers, and any experts.
                axes[a_name(target)] = dict(stack) | rank | dict([inputs])
                axes[b_name(part)] = dict([*stack, outputs]) | rank
        for table in self.row_tables(architecture):
            axes[rows_name(table)] = {"row": len(self.tokens), "embed": architecture.embed_size}
        return axes | {name: base[name] for name in self.saved}

    def initial_weights(self, architecture: Architecture, seed: int) -> HostWeights:
        """As in PEFT, A is Kaiming-uniform and B is zero, so the model starts as its base.

        Saved weights and rows are left out, since they start as copies from the base.
        """
        for name, axes in self.weight_axes(architecture).items():
            shape = tuple(axes.values())
            if name.endswith(".lora_b"):
                yield name, np.zeros(shape, np.float32)
            elif name.endswith(".lora_a"):
                # Seeded by name, so that one adapter's values don't depend on the other targets.
                random = np.random.RandomState([seed, zlib.crc32(name.encode())])
                bound = 1 / math.sqrt(shape[-1])
                yield name, random.uniform(-bound, bound, shape).astype(np.float32)

    def attach(self, adapters: Weights, base: Weights) -> dict[str, NamedArray]:
        """The weights that `Decoder` takes: the base's, and each projection's A and scaled B.

        Nothing is merged, since the gradient of W + BA would be as large as W.
        """
        weights = dict(base) | {name: adapters[name] for name in self.saved}
        for target in self.targets:
            for part in target:
                weights[a_name((part,))] = adapters[a_name(target)]
                weights[b_name(part)] = adapters[b_name(part)].astype(jnp.float32) * self.scale
        for table in EMBEDDINGS:
            name = rows_name(table)
            if name in adapters:
                weights[name] = adapters[name]
                weights[f"{table}.row_ids"] = hax.named(np.array(self.tokens, np.int32), "row")
        return weights


def a_name(target: Target) -> str:
    """A shared A is stored under the first of its projections."""
    return f"{target[0]}.lora_a"


def b_name(part: str) -> str:
    return f"{part}.lora_b"


def rows_name(table: str) -> str:
    return f"{table}.rows"
