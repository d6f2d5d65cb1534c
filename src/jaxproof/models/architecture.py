"""A model as data: its sizes, its options, and the names and shapes of its weights.

Configs are checked against an `Architecture` before JAX is loaded, so this module imports neither
JAX nor NumPy.
"""

import math
from dataclasses import dataclass
from typing import Literal

from jaxproof.models.specs import (
    BLOCKS,
    Activation,
    Axes,
    DeltaNetSpec,
    Dropout,
    ExpertsSpec,
    HeadsSpec,
    LayerEmbeddings,
    LayerGroup,
    MlpSpec,
    QueryScaling,
    Rotary,
    Window,
    module_axes,
)


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Everything about a decoder but the values of its weights. It is hashable, for `jax.jit`."""

    vocab_size: int
    max_positions: int
    embed_size: int
    layers: int
    heads: int
    # If `groups` differ in their attention, `kv_heads`, `head_size`, `rotary` and `window` describe
    # the main kind of softmax attention, for which the kernel is chosen.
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
    dropout: Dropout = Dropout()  # noqa: RUF009 (it is frozen)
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
        """The experts' settings, which are the same in every layer that has any."""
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

        axes = module_axes("query", heads, embed, input_bias)
        if self.attention_gate:
            axes |= module_axes("gate", heads, embed, input_bias)
        if spec.kv_from is None:
            for name in ("key",) if spec.keys_as_values else ("key", "value"):
                axes |= module_axes(name, kv_heads, embed, input_bias)
        return axes | module_axes("output", embed, heads, self.attention_bias)

    def _query_key_norm_axes(self, spec: HeadsSpec) -> dict[str, Axes]:
        def norm(name: str, heads: int) -> dict[str, Axes]:
            is_by_head = self.query_key_norms == "each_head"
            return self._norm_axes(
                name, {"head": spec.size} if is_by_head else {"heads": heads * spec.size}
            )

        keys = norm("key_norm", spec.kv_heads) if spec.kv_from is None else {}
        return norm("query_norm", self.heads) | keys

    def _norm_axes(self, name: str, axes: Axes) -> dict[str, Axes]:
        return module_axes(name, axes, {}, bias=self.norm == "layer")


def is_matrix(name: str) -> bool:
    """Whether a weight is a projection or an embedding, as opposed to a bias, norm or scale."""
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
