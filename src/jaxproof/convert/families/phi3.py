"""Phi-3, Phi-3.5 and Phi-4: Llama with fused projections, a sliding window, and LongRoPE."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, field_validator

from jaxproof.convert.families.base import TorchModule
from jaxproof.convert.families.llama import QUERY_KEY_VALUE, LlamaLike, in_block
from jaxproof.convert.families.rope import Fraction
from jaxproof.io.validation import Count, Positive, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation, Dropout, Rotary


class Phi3(LlamaLike):
    model_type = "phi3"
    torch_class = "Phi3ForCausalLM"
    default_tokenizer = "LlamaTokenizer"
    default_token_ids = (*LlamaLike.default_token_ids, "pad_token_id")
    modules = (
        TorchModule("model.embed_tokens", ("token_embedding",)),
        in_block("input_layernorm", "attention_norm"),
        in_block("self_attn.qkv_proj", *QUERY_KEY_VALUE),
        in_block("self_attn.o_proj", "attention.output"),
        in_block("post_attention_layernorm", "mlp_norm"),
        in_block("mlp.gate_up_proj", "mlp.gate", "mlp.up"),
        in_block("mlp.down_proj", "mlp.down"),
        TorchModule("model.norm", ("final_norm",)),
        TorchModule("lm_head", ("output_embedding",)),
    )
    omitted_if_none = ("head_dim",)
    has_partial_rotary = True

    vocab_size: Count = 32064
    hidden_size: Count = 3072
    intermediate_size: Count = 8192
    max_position_embeddings: Count = 4096
    original_max_position_embeddings: Annotated[Count, Field(ge=2)] = 4096
    partial_rotary_factor: Fraction = 1.0
    hidden_act: Activation = "silu"
    rms_norm_eps: Positive = 1e-5
    attention_dropout: Rate = 0.0
    resid_pdrop: Rate = 0.0  # There is an `embd_pdrop` too, which transformers never applies.
    sliding_window: Count | None = None

    @field_validator("rope_scaling", mode="before")
    @classmethod
    def _only_longrope(cls, scaling: Any) -> Any:
        kind = scaling.get("rope_type") if isinstance(scaling, dict) else None
        if kind in ("su", "yarn"):  # What longrope was called in the first releases.
            return scaling | {"rope_type": "longrope"}
        if kind not in (None, "default", "longrope"):
            raise ValueError(f"Phi-3 takes only longrope, got {kind!r}")
        return scaling

    def rotary(self, head_size: int | None = None) -> Rotary:
        rotary = super().rotary(head_size)
        return replace(rotary, refills_cache=rotary.scaling == "longrope")

    def architecture(self) -> Architecture:
        return replace(
            self.llama_architecture(self.hidden_act),
            window=self.window(self.sliding_window, None, range(self.num_hidden_layers)),
            dropout=Dropout(attention=self.attention_dropout, residual=self.resid_pdrop),
        )

    def to_config(self) -> dict[str, Any]:
        config = super().to_config()
        if self.rope_scaling is None:
            return config
        if self.rotary().scaling == "default":  # transformers 4 refuses any scaling but longrope.
            return {key: value for key, value in config.items() if key != "rope_scaling"}
        # transformers 4 takes only the type and these two keys, so add others only where needed.
        keys = ["short_factor", "long_factor"]
        if not self.has_default_attention_factor():
            keys += ["attention_factor", "factor"]
        scaling = {key: value for key, value in config["rope_scaling"].items() if key in keys}
        return config | {"rope_scaling": {"type": "longrope", **scaling}}
