"""A model as data: its sizes, its options, and the names and shapes of its weights.

Configs are checked against an `Architecture` before JAX is loaded, so this module imports neither
JAX nor NumPy.
"""

import math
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
        axes = _module_axes("gate", mlp, embed, self.bias) if self.gated else {}
        axes |= _module_axes("up", mlp, embed, self.bias)
        axes |= _module_axes("down", embed, mlp, self.bias)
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
        axes = _module_axes("router", {"choice": self.experts}, {"embed": embed_size}, self.bias)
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


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Everything about a decoder but the values of its weights. It is hashable, for `jax.jit`."""

    vocab_size: int
    max_positions: int
    embed_size: int
    layers: int
    heads: int
    # With `groups`, these two, `rotary` and `window` are those of the main kind of softmax
    # attention, for which a kernel is chosen.
    kv_heads: int  # With fewer than `heads`, this is grouped-query attention (GQA).
    head_size: int
    mlp_size: int
    activation: Activation
    gated_mlp: bool  # SwiGLU or GeGLU, depending on the activation.
    norm: Literal["layer", "rms"]  # LayerNorm or RMSNorm.
    norm_eps: float
    attention_bias: bool
    mlp_bias: bool
    tied_embeddings: bool
    attention_scale: float
    scale_by_inverse_layer: bool = False  # GPT-2's `scale_attn_by_inverse_layer_idx`.
    rotary: Rotary | None = None  # Without RoPE, positions have a learned embedding.
    nope_layers: tuple[int, ...] = ()  # These skip RoPE, and have no position encoding (NoPE).
    query_scaling: QueryScaling | None = None
    dropout: Dropout = Dropout()
    window: Window | None = None
    # In a parallel block the MLP reads the block's input, through its own norm or attention's.
    block: Literal["sequential", "parallel", "parallel_one_norm"] = "sequential"
    pre_norms: bool = True  # On what attention and the MLP read from the residual stream.
    post_norms: bool = False  # On what attention and the MLP add to the residual stream.
    query_key_norms: Literal["each_head", "all_heads"] | None = None  # QK-norm, and over what.
    norm_offset: float = 0.0  # A norm scales by its weight plus this. Gemma's is 1.
    query_key_value_bias: bool = False  # Unlike `attention_bias`, none on the output projection.
    output_bias: bool = False  # On the LM head.
    embedding_scale: float = 1.0
    residual_scale: float = 1.0  # On what attention and the MLP add to the residual stream.
    logit_scale: float = 1.0
    # Soft caps: x becomes cap * tanh(x / cap).
    attention_cap: float | None = None
    logit_cap: float | None = None
    attention_sinks: bool = False  # Each head has a learned score that joins its softmax.
    attention_gate: bool = False  # A sigmoid gate on attention's output, before its projection.
    value_norm: bool = False  # An RMSNorm with no weight, on each head's values.
    layer_embeddings: LayerEmbeddings | None = None
    layer_scales: bool = False  # Each block's output is multiplied by a stored constant.
    balancing: float = 0.0  # The weight of the experts' load-balancing loss in training.
    # Only for blocks that the fields above don't describe. Read it through `layer_groups`.
    groups: tuple[LayerGroup, ...] = ()

    def __post_init__(self) -> None:
        if not self.groups:
            return
        covered = sorted(layer for group in self.groups for layer in group.layers)
        if covered != list(range(self.layers)):
            raise ValueError(f"The layer groups must cover the {self.layers} layers, once each.")
        # The optimizer and the planner know a stacked weight by this prefix.
        names = [group.name for group in self.groups]
        if len(set(names)) < len(names) or any(name.split(".")[0] != BLOCKS for name in names):
            raise ValueError(f"Layer groups need distinct names under {BLOCKS!r}, got {names}.")

    def layer_groups(self) -> tuple[LayerGroup, ...]:
        """The blocks, by kind. Unless `groups` says otherwise, all are alike and have an MLP."""
        if self.groups:
            return self.groups
        mlp = MlpSpec(self.mlp_size, self.activation, gated=self.gated_mlp, bias=self.mlp_bias)
        heads = HeadsSpec(
            kv_heads=self.kv_heads, size=self.head_size, rotary=self.rotary, window=self.window
        )
        return (LayerGroup(BLOCKS, range(self.layers), mlp, heads),)

    def group_of_each_layer(self) -> list[LayerGroup]:
        groups = {layer: group for group in self.layer_groups() for layer in group.layers}
        return [groups[layer] for layer in range(self.layers)]

    @property
    def experts(self) -> ExpertsSpec | None:
        """Those of the layers that have experts, which are all alike."""
        specs = (group.parallel_experts or group.feed_forward for group in self.groups)
        return next((spec for spec in specs if isinstance(spec, ExpertsSpec)), None)

    @property
    def delta_net(self) -> DeltaNetSpec | None:
        specs = (group.attention for group in self.groups)
        return next((spec for spec in specs if isinstance(spec, DeltaNetSpec)), None)

    def active_size(self, axes: Axes) -> int:
        """How many of a weight's values one token uses."""
        if self.experts is not None and "expert" in axes:
            axes = axes | {"expert": self.experts.active}
        return math.prod(axes.values())

    def parameter_count(self) -> int:
        return sum(math.prod(axes.values()) for axes in self.weight_axes().values())

    def weight_axes(self) -> dict[str, Axes]:
        """The axes of every weight, by name. A matrix is [outputs, inputs], as in torch.

        The names and axes are part of the checkpoint format. Their order decides which random
        numbers each weight of a new model gets.
        """
        embed = {"embed": self.embed_size}
        vocab = {"vocab": self.vocab_size}

        weights = {"token_embedding.weight": vocab | embed}
        if self.rotary is None:
            weights["position_embedding.weight"] = {"position": self.max_positions} | embed
        if (tables := self.layer_embeddings) is not None:
            # The table's columns have the name that FSDP shards.
            width = self.layers * tables.size
            weights["layer_embedding.weight"] = {"vocab": tables.rows, "embed": width}
            weights["layer_projection.weight"] = {"layer_embed": width} | embed
            weights |= self._norm_axes("layer_projection_norm", {"layer_embed": tables.size})
        for group in self.layer_groups():
            for name, axes in self._block_axes(group).items():
                weights[f"{group.name}.{name}"] = {"layer": len(group.layers)} | axes
        weights |= self._norm_axes("final_norm", embed)
        if not self.tied_embeddings:
            weights["output_embedding.weight"] = vocab | embed
        if self.output_bias:
            weights["output_embedding.bias"] = vocab
        return weights

    def _block_axes(self, group: LayerGroup) -> dict[str, Axes]:
        embed = {"embed": self.embed_size}
        block = self._norm_axes("attention_norm", embed) if self.pre_norms else {}
        if isinstance(group.attention, DeltaNetSpec):
            block |= _within("delta_net", group.attention.weight_axes(self.embed_size))
        else:
            block |= _within("attention", self._projection_axes(group.attention))
        if self.pre_norms and self.block != "parallel_one_norm":
            block |= self._norm_axes("mlp_norm", embed)
        block |= _within("mlp", group.feed_forward.weight_axes(self.embed_size))
        if isinstance(group.attention, HeadsSpec) and self.query_key_norms:
            block |= _within("attention", self._query_key_norm_axes(group.attention))
        if self.post_norms:
            block |= self._norm_axes("attention_post_norm", embed)
            block |= self._norm_axes("mlp_post_norm", embed)
        if self.attention_sinks:
            block["attention.sinks.weight"] = {"sink": self.heads}
        if (experts := group.parallel_experts) is not None:
            block |= _within("mlp", experts.weight_axes(self.embed_size))
            block["mlp.expert_scale.weight"] = {"choice": experts.experts}
            for norm in ("router_norm", "experts_norm", "experts_post_norm", "dense_post_norm"):
                block |= self._norm_axes(f"mlp.{norm}", embed)
        if self.layer_embeddings is not None:
            own = {"layer_embed": self.layer_embeddings.size}
            block["layer_input.gate.weight"] = own | embed
            block["layer_input.output.weight"] = embed | own
            block |= self._norm_axes("layer_input.post_norm", embed)
        if self.layer_scales:
            block["layer_scale.weight"] = {"scalar": 1}
        return block

    def _projection_axes(self, spec: HeadsSpec) -> dict[str, Axes]:
        embed = {"embed": self.embed_size}
        heads = {"heads": self.heads * spec.size}
        kv_heads = {"heads": spec.kv_heads * spec.size}
        input_bias = self.attention_bias or self.query_key_value_bias

        axes = _module_axes("query", heads, embed, input_bias)
        if self.attention_gate:
            axes |= _module_axes("gate", heads, embed, input_bias)
        if spec.kv_from is None:
            for name in ("key",) if spec.keys_as_values else ("key", "value"):
                axes |= _module_axes(name, kv_heads, embed, input_bias)
        return axes | _module_axes("output", embed, heads, self.attention_bias)

    def _query_key_norm_axes(self, spec: HeadsSpec) -> dict[str, Axes]:
        def norm(name: str, heads: int) -> dict[str, Axes]:
            is_by_head = self.query_key_norms == "each_head"
            return self._norm_axes(
                name, {"head": spec.size} if is_by_head else {"heads": heads * spec.size}
            )

        keys = norm("key_norm", spec.kv_heads) if spec.kv_from is None else {}
        return norm("query_norm", self.heads) | keys

    def _norm_axes(self, name: str, axes: Axes) -> dict[str, Axes]:
        return _module_axes(name, axes, {}, bias=self.norm == "layer")


def is_matrix(name: str) -> bool:
    """Whether a weight is a projection or an embedding, and not such as a bias or a norm."""
    others = ("norm", "scale", "scales", "sinks", "convolution", "log_speed")
    return not (name.endswith(".bias") or name.removesuffix(".weight").endswith(others))


def is_constant(name: str) -> bool:
    """Whether a weight is one of torch's buffers, which are stored and never trained."""
    return name.endswith(".layer_scale.weight")


def is_block_matrix(name: str) -> bool:
    """Whether a weight is a projection within the blocks, or a matrix of its adapter."""
    return name.startswith(f"{BLOCKS}.") and is_matrix(name)


def _within(module: str, axes: dict[str, Axes]) -> dict[str, Axes]:
    return {f"{module}.{name}": own for name, own in axes.items()}


def _module_axes(name: str, outputs: Axes, inputs: Axes, bias: bool) -> dict[str, Axes]:
    axes = {f"{name}.weight": outputs | inputs}
    if bias:
        axes[f"{name}.bias"] = outputs
    return axes
