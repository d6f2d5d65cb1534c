"""The base of the families whose feed-forward is a mixture of experts."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from jaxproof.convert.families.base import TorchModule
from jaxproof.convert.families.llama import LlamaLike, in_block
from jaxproof.io.validation import Count, Number, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import ExpertsSpec

GATE, UP, DOWN = (f"mlp.experts.{name}" for name in ("gate", "up", "down"))


def parameter(name: str, *parts: str) -> TorchModule:
    """As `in_block`, for a bare parameter."""
    return replace(in_block(name, *parts), is_parameter=True)


FUSED_EXPERTS = (
    in_block("mlp.gate", "mlp.router"),
    parameter("mlp.experts.gate_up_proj", GATE, UP),
    parameter("mlp.experts.down_proj", DOWN),
)
"""As transformers 5 holds them, and saves them with `save_original_format=False`."""


class ExpertsFamily(LlamaLike):
    """Llama with a router and experts in place of the MLP."""

    attention_dropout: Rate = 0.0
    num_experts_per_tok: Count
    output_router_logits: bool = False  # Whether transformers adds the balancing loss.
    router_aux_loss_coef: Annotated[Number, Field(ge=0)] = 0.001

    def with_experts(
        self, dense: Architecture, experts: ExpertsSpec, dense_layers: frozenset[int] = frozenset()
    ) -> Architecture:
        """`dense` with these experts in every layer but `dense_layers`."""
        if experts.active > experts.experts:
            raise ValueError(
                f"num_experts_per_tok ({experts.active}) is more than the {experts.experts} experts"
            )
        (whole,) = dense.layer_groups()
        sparse = tuple(layer for layer in whole.layers if layer not in dense_layers)
        if not sparse:
            return dense
        groups = [replace(whole, feed_forward=experts)]
        if others := tuple(layer for layer in whole.layers if layer in dense_layers):
            groups = [whole.part("dense", others), groups[0].part("sparse", sparse)]
        balancing = self.router_aux_loss_coef if self.output_router_logits else 0.0
        return replace(dense, groups=tuple(groups), balancing=balancing)
