"""Gemma 4's text model, whose sliding-window and global layers have heads of different sizes.

E2B and E4B add per-layer embeddings and KV sharing, and 26B-A4B has experts beside each MLP.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from jaxproof.convert.families.base import Family, TorchModule
from jaxproof.convert.families.experts import DOWN, GATE, UP, parameter
from jaxproof.convert.families.gemma3 import Gemma3
from jaxproof.convert.families.llama import LayerType, all_but_every, in_block, layers_of_type
from jaxproof.convert.families.rope import Fraction
from jaxproof.io.validation import Count, Integer, Positive, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import (
    Activation,
    Dropout,
    ExpertsSpec,
    HeadsSpec,
    LayerEmbeddings,
    LayerGroup,
    MlpSpec,
    Rotary,
    Window,
)

Size = Annotated[Integer, Field(ge=0)]

_KV_TENSOR = re.compile(
    r"model\.(?:language_model\.)?layers\.(\d+)\.self_attn\.[kv]_(?:proj|norm)\."
)


class _Rope(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)

    rope_type: Literal["default", "proportional"]
    rope_theta: Positive
    partial_rotary_factor: Fraction = 1.0
    factor: Positive = 1.0

    def rotary(self, head_size: int) -> Rotary:
        if head_size % 2:
            raise ValueError(f"RoPE needs an even head_dim, got {head_size}")
        if self.rope_type == "default":
            return Rotary(theta=self.rope_theta)
        pairs = int(self.partial_rotary_factor * head_size // 2)
        return Rotary(theta=self.rope_theta, pairs=pairs, scaling="linear", factor=self.factor)


class _Ropes(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    sliding_attention: _Rope
    full_attention: _Rope


_DEFAULT_ROPES = _Ropes(
    sliding_attention=_Rope(rope_type="default", rope_theta=1e4),
    full_attention=_Rope(rope_type="proportional", rope_theta=1e6, partial_rotary_factor=0.25),
)


def _global_heads(by_layer: Any, config: dict[str, Any]) -> dict[str, Any]:
    """The sizes in a `per_layer_config`, which must be empty or set every global layer alike."""

    def number(layer: object) -> str:  # The keys may be padded with zeros.
        return str(layer).lstrip("0")

    types = config.get("layer_types") or ()
    full = [number(layer) for layer, kind in enumerate(types) if kind == "full_attention"]
    known = {"head_dim", "num_key_value_heads"} if config.get("attention_k_eq_v") else {"head_dim"}
    sizes: Any = next(iter(by_layer.values()), {}) if isinstance(by_layer, dict) else None
    if isinstance(sizes, dict) and sizes.keys() <= known:
        given = {number(layer): own for layer, own in by_layer.items()}
        if not given or given == dict.fromkeys(full, sizes):
            return sizes
    raise ValueError("per_layer_config: may only give all full_attention layers the same heads")


class Gemma4(Family):
    model_type = "gemma4_text"
    torch_class = "Gemma4ForCausalLM"
    default_tokenizer = Gemma3.default_tokenizer
    default_token_ids = Gemma3.default_token_ids
    base_prefix = Gemma3.base_prefix
    buffers = ()
    has_unused_tensors = True
    modules = (
        *Gemma3.modules,
        parameter("layer_scalar", "layer_scale"),
        TorchModule("model.embed_tokens_per_layer", ("layer_embedding",)),
        TorchModule("model.per_layer_model_projection", ("layer_projection",)),
        TorchModule("model.per_layer_projection_norm", ("layer_projection_norm",)),
        in_block("per_layer_input_gate", "layer_input.gate"),
        in_block("per_layer_projection", "layer_input.output"),
        in_block("post_per_layer_input_norm", "layer_input.post_norm"),
        in_block("router.proj", "mlp.router"),
        parameter("router.scale", "mlp.router_norm"),
        parameter("router.per_expert_scale", "mlp.expert_scale"),
        parameter("experts.gate_up_proj", GATE, UP),
        parameter("experts.down_proj", DOWN),
        in_block("pre_feedforward_layernorm_2", "mlp.experts_norm"),
        in_block("post_feedforward_layernorm_2", "mlp.experts_post_norm"),
        in_block("post_feedforward_layernorm_1", "mlp.dense_post_norm"),
    )

    vocab_size: Count = 262144
    hidden_size: Count = 2304
    intermediate_size: Count = 9216
    num_hidden_layers: Count = 30
    num_attention_heads: Count = 8
    num_key_value_heads: Count = 4
    head_dim: Count = 256
    global_head_dim: Count = 512
    num_global_key_value_heads: Count | None = None  # It counts only with `attention_k_eq_v`.
    hidden_activation: Activation = "gelu_pytorch_tanh"
    max_position_embeddings: Count = 131072
    rms_norm_eps: Positive = 1e-6
    tie_word_embeddings: bool = True
    rope_parameters: _Ropes | None = None
    attention_bias: bool = False
    attention_dropout: Rate | None = 0.0
    attention_k_eq_v: bool = False
    sliding_window: Count = 512
    layer_types: list[LayerType] | None = None
    final_logit_softcapping: Positive | None = None
    use_bidirectional_attention: Literal["vision"] | None = None  # That leaves text causal.
    vocab_size_per_layer_input: Size = 262144
    hidden_size_per_layer_input: Size | None = 256
    num_kv_shared_layers: Size = 0
    use_double_wide_mlp: bool = False  # In the layers that share KV.
    enable_moe_block: bool = False
    num_experts: Count | None = None
    top_k_experts: Count | None = None
    moe_intermediate_size: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_per_layer_config(cls, config: dict[str, Any]) -> dict[str, Any]:
        """transformers saves the global heads there, but other loaders know the published keys."""
        if "per_layer_config" not in config:
            return config
        config = dict(config)
        sizes = _global_heads(config.pop("per_layer_config") or {}, config)
        config["global_head_dim"] = sizes.get("head_dim", config.get("head_dim", 256))
        if "num_key_value_heads" in sizes:
            config["num_global_key_value_heads"] = sizes["num_key_value_heads"]
        else:
            config.pop("num_global_key_value_heads", None)
        return config

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        self.architecture()
        return self

    def architecture(self) -> Architecture:
        sliding = self._heads("sliding")
        size = self.hidden_size_per_layer_input
        return Architecture(
            vocab_size=self.vocab_size,
            max_positions=self.max_position_embeddings,
            embed_size=self.hidden_size,
            layers=self.num_hidden_layers,
            heads=self.num_attention_heads,
            kv_heads=sliding.kv_heads,
            head_size=sliding.size,
            rotary=sliding.rotary,
            window=sliding.window,
            mlp_size=self.intermediate_size,
            activation=self.hidden_activation,
            gated_mlp=True,
            norm="rms",
            norm_eps=self.rms_norm_eps,
            attention_bias=self.attention_bias,
            mlp_bias=False,
            tied_embeddings=self.tie_word_embeddings,
            attention_scale=1.0,
            dropout=Dropout(attention=self.attention_dropout or 0.0),
            post_norms=True,
            query_key_norms="each_head",
            value_norm=True,
            embedding_scale=self.hidden_size**0.5,
            logit_cap=self.final_logit_softcapping,
            layer_embeddings=LayerEmbeddings(rows=self._table_rows(), size=size) if size else None,
            layer_scales=True,
            groups=tuple(group for group in self._groups() if group.layers),
        )

    def passes_through(self, tensor: str) -> bool:
        """The layers that share KV are published with projections of their own, which go unused."""
        found = _KV_TENSOR.match(tensor)
        is_unused = found is not None and int(found[1]) >= self._first_sharing()
        return is_unused or super().passes_through(tensor)

    def to_config(self) -> dict[str, Any]:
        config = super().to_config()
        if self.rope_parameters is not None:
            config["rope_parameters"] = self.rope_parameters.model_dump(exclude_unset=True)
        if self.hidden_size_per_layer_input:
            config["vocab_size_per_layer_input"] = self._table_rows()
        return config

    def _table_rows(self) -> int:
        """The per-layer table grows with the vocabulary."""
        return max(self.vocab_size, self.vocab_size_per_layer_input)

    def _first_sharing(self) -> int:
        return self.num_hidden_layers - self.num_kv_shared_layers

    def _sliding_layers(self) -> tuple[int, ...]:
        """transformers makes the last layer global, whatever `layer_types` says."""
        count = self.num_hidden_layers
        if self.layer_types is None:
            layers = all_but_every(6, count)
        else:
            layers = layers_of_type("sliding_attention", self.layer_types, count)
        return tuple(layer for layer in layers if layer < count - 1)

    def _heads(self, kind: str) -> HeadsSpec:
        ropes = self.rope_parameters or _DEFAULT_ROPES
        if kind == "sliding":
            layers = self._sliding_layers()
            heads = HeadsSpec(
                kv_heads=self.num_key_value_heads,
                size=self.head_dim,
                rotary=ropes.sliding_attention.rotary(self.head_dim),
                window=Window(size=self.sliding_window, layers=layers) if layers else None,
            )
        else:
            own_count = self.num_global_key_value_heads if self.attention_k_eq_v else None
            heads = HeadsSpec(
                kv_heads=own_count or self.num_key_value_heads,
                size=self.global_head_dim,
                rotary=ropes.full_attention.rotary(self.global_head_dim),
                window=None,
                keys_as_values=self.attention_k_eq_v,
            )
        if self.num_attention_heads % heads.kv_heads:
            raise ValueError(
                f"num_attention_heads ({self.num_attention_heads}) is not a multiple of the "
                f"{kind} layers' {heads.kv_heads} KV heads"
            )
        return heads

    def _groups(self) -> Iterator[LayerGroup]:
        sliding, first = self._sliding_layers(), self._first_sharing()
        full = [layer for layer in range(self.num_hidden_layers) if layer not in sliding]
        mlp = MlpSpec(self.intermediate_size, self.hidden_activation, gated=True, bias=False)
        wide = replace(mlp, size=2 * mlp.size) if self.use_double_wide_mlp else mlp
        for kind, layers in (("sliding", sliding), ("full", full)):
            heads = self._heads(kind)
            whole = LayerGroup(kind, layers, mlp, heads, self._experts())
            own = whole.part(kind, [layer for layer in layers if layer < first])
            if layers and not own.layers:
                raise ValueError(f"num_kv_shared_layers leaves no {kind} layer with its own KV")
            sharing = replace(whole, feed_forward=wide, attention=replace(heads, kv_from=own.name))
            yield own
            yield sharing.part(f"{kind}_sharing", [layer for layer in layers if layer >= first])

    def _experts(self) -> ExpertsSpec | None:
        if not self.enable_moe_block:
            return None
        experts, active, size = self.num_experts, self.top_k_experts, self.moe_intermediate_size
        if not (experts and active and size) or active > experts:
            raise ValueError(
                "enable_moe_block needs moe_intermediate_size, num_experts, and a top_k_experts "
                "that is no larger"
            )
        return ExpertsSpec(
            experts=experts, active=active, size=size, activation=self.hidden_activation
        )
