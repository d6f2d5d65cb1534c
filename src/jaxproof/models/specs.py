"""The parts of an `Architecture`: the settings of attention, of feed-forwards and of layer groups.

Like it, they are plain data, and import neither JAX nor NumPy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol, Self

Axes = dict[str, int]
"""An array's axis names and sizes, in order."""

Activation = Literal[
    "gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "quick_gelu", "relu", "silu", "swish"
]
RopeType = Literal["default", "linear", "dynamic", "llama3", "yarn", "longrope"]

BLOCKS = "blocks"
"""The start of the name of every weight that is stacked along `layer`."""


@dataclass(frozen=True, kw_only=True)
class Dropout:
    """Dropout rates, by where they apply."""

    embedding: float = 0.0
    attention: float = 0.0  # On the attention probabilities.
    residual: float = 0.0  # On what attention and the feed-forward add to the residual stream.


@dataclass(frozen=True, kw_only=True)
class Rotary:
    """The settings of rotary position embeddings (RoPE), and of their long-context scaling."""

    theta: float
    size: int | None = None  # Partial RoPE: how many of a head's features are rotated.
    pairs: int | None = None  # Proportional RoPE: after this many, the frequencies are 0.
    scaling: RopeType = "default"
    factor: float = 1.0
    attention_factor: float = 1.0  # Multiplies cos and sin.
    original_positions: int = 0  # The context length before scaling.
    # llama3 and YaRN count a frequency's rotations within the original context. Under the first
    # bound it is divided by `factor`, over the second it is kept, and between them it is blended.
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    truncate: bool = True  # Whether YaRN rounds those bounds to whole frequencies.
    # LongRoPE has a factor for each frequency, and switches lists at the original length.
    short_factors: tuple[float, ...] = ()
    long_factors: tuple[float, ...] = ()
    refills_cache: bool = False  # Whether generation recomputes the KV cache at that switch.


@dataclass(frozen=True, kw_only=True)
class Window:
    """Sliding-window attention: in `layers`, a token sees the last `size`, itself included."""

    size: int
    layers: tuple[int, ...]
    rotary: Rotary | None = None  # If these layers have RoPE settings of their own, as in Gemma 3.


@dataclass(frozen=True, kw_only=True)
class QueryScaling:
    """Llama 4's attention temperature, which keeps attention sharp in a long context.

    A query is multiplied by 1 + beta * log(1 + position // interval).
    """

    beta: float
    interval: int


class FeedForwardSpec(Protocol):
    """The settings of a kind of feed-forward, as a frozen dataclass. `feed_forward` computes it."""

    def weight_axes(self, embed_size: int) -> dict[str, Axes]:
        """The axes of one layer's weights, under names such as "up.weight"."""


@dataclass(frozen=True)
class MlpSpec:
    """The dense MLP."""

    size: int
    activation: Activation
    gated: bool
    bias: bool

    def weight_axes(self, embed_size: int) -> dict[str, Axes]:
        embed = {"embed": embed_size}
        mlp = {"mlp": self.size}
        axes = module_axes("gate", mlp, embed, self.bias) if self.gated else {}
        axes |= module_axes("up", mlp, embed, self.bias)
        axes |= module_axes("down", embed, mlp, self.bias)
        return axes


@dataclass(frozen=True, kw_only=True)
class ExpertsSpec:
    """A mixture of experts: a router sends each token to `active` of `experts` gated MLPs."""

    experts: int
    active: int
    size: int  # Of each expert's MLP.
    activation: Activation
    normalized: bool = True  # Whether the chosen experts' probabilities are scaled to sum to 1.
    bias: bool = False  # On the router and the experts.
    limit: float | None = None  # As in gpt-oss: both inputs of the gating are clamped, and up + 1.

    def weight_axes(self, embed_size: int) -> dict[str, Axes]:
        axes = module_axes("router", {"choice": self.experts}, {"embed": embed_size}, self.bias)
        mlp = MlpSpec(self.size, self.activation, gated=True, bias=self.bias)
        for name, own in mlp.weight_axes(embed_size).items():
            axes[f"experts.{name}"] = {"expert": self.experts} | own
        return axes


@dataclass(frozen=True, kw_only=True)
class HeadsSpec:
    """The settings of softmax attention that may differ from one layer group to the next."""

    kv_heads: int
    size: int  # Of each head.
    rotary: Rotary | None
    window: Window | None  # Its layers are among the group's.
    keys_as_values: bool = False  # The keys' projection gives the values too.
    kv_from: str | None = None  # KV sharing: the group whose last layer's keys and values it reads.


@dataclass(frozen=True, kw_only=True)
class DeltaNetSpec:
    """Gated DeltaNet, a linear attention whose state has a fixed size."""

    key_heads: int
    size: int  # Of each query and key.
    value_heads: int
    value_size: int
    taps: int  # The width of its causal convolution.
    activation: Activation  # After the convolution.

    def weight_axes(self, embed_size: int) -> dict[str, Axes]:
        embed = {"embed": embed_size}
        keys = {"heads": self.key_heads * self.size}
        values = {"heads": self.value_heads * self.value_size}
        each_head = {"heads": self.value_heads}
        axes = {}
        for name, outputs in (("query", keys), ("key", keys), ("value", values)):
            axes[f"{name}.weight"] = outputs | embed
            axes[f"{name}_convolution.weight"] = outputs | {"input": 1, "tap": self.taps}
        return axes | {
            "rate.weight": each_head | embed,
            "time_step.weight": each_head | embed,
            "time_step_offset.bias": each_head,
            "log_speed.weight": each_head,
            "gate.weight": values | embed,
            "output_scale.weight": {"head": self.value_size},
            "output.weight": embed | values,
        }


@dataclass(frozen=True)
class LayerGroup:
    """The blocks of one kind. Their weights are stacked, and the decoder scans over them.

    A model in which every other block has experts would have:

        LayerGroup("blocks.dense", range(0, 24, 2), MlpSpec(...), HeadsSpec(...))
        LayerGroup("blocks.sparse", range(1, 24, 2), ExpertsSpec(...), HeadsSpec(...))
    """

    name: str  # The prefix of its weights' names: "blocks", or "blocks.<kind>".
    layers: Sequence[int]  # A range or a tuple, in rising order.
    feed_forward: FeedForwardSpec
    attention: HeadsSpec | DeltaNetSpec
    parallel_experts: ExpertsSpec | None = None  # Beside the feed-forward, as in Gemma 4.

    def part(self, kind: str, layers: Sequence[int]) -> Self:
        """Some of these layers, as the group "blocks.<kind>"."""
        attention = self.attention
        if isinstance(attention, HeadsSpec) and (window := attention.window) is not None:
            windowed = tuple(layer for layer in window.layers if layer in layers)
            attention = replace(
                attention, window=replace(window, layers=windowed) if windowed else None
            )
        return replace(self, name=f"{BLOCKS}.{kind}", layers=tuple(layers), attention=attention)

    @property
    def kv_from(self) -> str | None:
        return self.attention.kv_from if isinstance(self.attention, HeadsSpec) else None


@dataclass(frozen=True, kw_only=True)
class LayerEmbeddings:
    """Gemma 4's per-layer embeddings: each block also reads a small embedding of the token."""

    rows: int
    size: int


def module_axes(name: str, outputs: Axes, inputs: Axes, bias: bool) -> dict[str, Axes]:
    axes = {f"{name}.weight": outputs | inputs}
    if bias:
        axes[f"{name}.bias"] = outputs
    return axes
