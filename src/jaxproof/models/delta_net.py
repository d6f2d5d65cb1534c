"""Gated DeltaNet, the linear attention of Qwen3.5.

This is the layer: projections, a short convolution and gates. `kernels.delta_rule` has the rule.
In transformers, `rate` is `beta`, `time_step` is `a`, `log_speed` is `A_log`, and `log_decay` `g`.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import equinox as eqx
import haliax as hax
import jax
import jax.numpy as jnp
from haliax import NamedArray
from jax.sharding import Sharding
from jax.typing import DTypeLike

from jaxproof.models.architecture import Architecture
from jaxproof.models.context import ForwardContext
from jaxproof.models.feed_forward import ACTIVATIONS, recomputed_in
from jaxproof.models.kernels.delta_rule import DeltaInputs, gated_delta_rule
from jaxproof.models.layers import Linear, Norm, Weights
from jaxproof.models.rope import Span
from jaxproof.models.specs import DeltaNetSpec, LayerGroup

_CONVOLVED = ("query", "key", "value")
_PROJECTIONS = (*_CONVOLVED, "rate", "time_step", "gate")
_L2_EPS = 1e-6


class DeltaNetCache(NamedTuple):
    """All that a layer holds of the tokens so far. Its size doesn't depend on their number."""

    state: jax.Array  # Float32 [batch, kv_head, group, key, value].
    recent: dict[str, jax.Array]  # Each convolution's last inputs: [batch, taps - 1, feature].

    @classmethod
    def empty(
        cls, spec: DeltaNetSpec, batch: int, dtype: DTypeLike, device: Sharding | None = None
    ) -> Self:
        heads = (spec.key_heads, spec.value_heads // spec.key_heads)
        state = jnp.zeros((batch, *heads, spec.size, spec.value_size), device=device)
        keys = spec.key_heads * spec.size
        widths = {"query": keys, "key": keys, "value": spec.value_heads * spec.value_size}
        shapes = {name: (batch, spec.taps - 1, width) for name, width in widths.items()}
        return cls(state, {name: jnp.zeros(shapes[name], dtype, device=device) for name in shapes})


class DeltaNet(eqx.Module):
    projections: dict[str, Linear]
    convolutions: dict[str, NamedArray]
    time_step_offset: NamedArray
    log_speed: NamedArray  # Of each head's decay, per unit of time.
    norm: Norm
    output: Linear
    spec: DeltaNetSpec = eqx.field(static=True)

    def __init__(self, architecture: Architecture, weights: Weights, group: LayerGroup):
        assert isinstance(group.attention, DeltaNetSpec)
        name = f"{group.name}.delta_net"
        self.projections = {part: Linear(weights, f"{name}.{part}") for part in _PROJECTIONS}
        self.convolutions = {
            part: weights[f"{name}.{part}_convolution.weight"] for part in _CONVOLVED
        }
        self.time_step_offset = weights[f"{name}.time_step_offset.bias"]
        self.log_speed = weights[f"{name}.log_speed.weight"]
        # Unlike the model's other norms, it scales by its weight alone.
        self.norm = Norm(replace(architecture, norm_offset=0), weights, f"{name}.output_scale")
        self.output = Linear(weights, f"{name}.output")
        self.spec = group.attention

    def __call__(
        self,
        x: NamedArray,
        _layer: jax.Array,
        context: ForwardContext,
        span: Span,
        cache: DeltaNetCache | None,
    ) -> tuple[NamedArray, DeltaNetCache]:
        """From [batch, position, embed] to the same, and the cache after those tokens."""
        projected = {name: linear(x, context).array for name, linear in self.projections.items()}
        positions = jnp.atleast_2d(span.position_ids(x).array)
        # A prompt's last chunk ends in filler, which must leave no trace in the cache.
        is_real = positions < jnp.reshape(jnp.asarray(span.end), (-1, 1))

        def mix(projected: dict[str, jax.Array]) -> tuple[NamedArray, DeltaNetCache]:
            before = cache or DeltaNetCache.empty(self.spec, x.axis_size("batch"), x.dtype)
            convolved, recent = {}, {}
            for name, taps in self.convolutions.items():
                inputs = jnp.concatenate([before.recent[name], projected[name]], axis=1)
                result = _causal_convolution(inputs, taps.array[:, 0], positions)
                convolved[name] = ACTIVATIONS[self.spec.activation](result.astype(jnp.float32))
                count = is_real[0].sum()  # Rows are padded on the left, so they end together.
                recent[name] = jax.lax.dynamic_slice_in_dim(inputs, count, self.spec.taps - 1, 1)
            tokens = self._rule_inputs(projected | convolved, positions, is_real)
            output, state = gated_delta_rule(tokens, before.state, context)
            return self._gated(output, projected["gate"]), DeltaNetCache(state, recent)

        # Its intermediates are several times the size of the projections, and quick to compute.
        mixed, cache = recomputed_in(context, mix)(projected)
        return self.output(context.shard(mixed), context), cache

    def _rule_inputs(
        self, projected: dict[str, jax.Array], positions: jax.Array, is_real: jax.Array
    ) -> DeltaInputs:
        spec = self.spec
        heads = (spec.key_heads, spec.value_heads // spec.key_heads)

        def by_head(x: jax.Array, *sizes: int) -> jax.Array:
            return x.reshape(*x.shape[:2], *sizes)

        def unit(x: jax.Array) -> jax.Array:
            x = by_head(x, spec.key_heads, spec.size)
            return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + _L2_EPS)

        def rounded(x: jax.Array) -> jax.Array:
            return jnp.moveaxis(x.astype(projected["gate"].dtype), 1, -2)

        def of_real_tokens(x: jax.Array) -> jax.Array:
            return jnp.moveaxis(by_head(jnp.where(is_real[..., None], x, 0), *heads), 1, -1)

        time_step = jax.nn.softplus(projected["time_step"] + self.time_step_offset.array)
        return DeltaInputs(
            query=rounded(unit(projected["query"]) * spec.size**-0.5),
            key=rounded(unit(projected["key"])),
            value=rounded(by_head(projected["value"], *heads, spec.value_size)),
            rate=of_real_tokens(jax.nn.sigmoid(projected["rate"].astype(jnp.float32))),
            log_decay=of_real_tokens(-jnp.exp(self.log_speed.array) * time_step),
            restarts=(positions == 0)[:, None, None],
        )

    def _gated(self, output: jax.Array, gate: jax.Array) -> NamedArray:
        """From the rule's output to [batch, position, heads], normalized by head and gated."""
        axes = ("batch", "position", "kv_head", "group", "head")
        normed = self.norm(hax.named(jnp.moveaxis(output, -2, 1), axes)).array.reshape(gate.shape)
        gated = normed * jax.nn.silu(gate.astype(jnp.float32))
        return hax.named(gated.astype(gate.dtype), ("batch", "position", "heads"))


def _causal_convolution(inputs: jax.Array, taps: jax.Array, positions: jax.Array) -> jax.Array:
    """Each feature's convolution with its `taps` [feature, tap], within its own example.

    `inputs` [batch, position, feature] start with the `taps - 1` that come before `positions`.
    """
    length, last = positions.shape[1], taps.shape[1] - 1
    terms = [
        jnp.where(positions[..., None] >= last - tap, inputs[:, tap : tap + length], 0) * weight
        for tap, weight in enumerate(taps.T)
    ]
    return sum(terms[1:], terms[0]).astype(inputs.dtype)
