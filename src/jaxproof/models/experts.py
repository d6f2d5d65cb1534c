"""A mixture of experts: the router, each expert's MLP, and their place on the mesh."""

import math
from dataclasses import replace
from functools import partial

import haliax as hax
import jax
import jax.numpy as jnp
from haliax import NamedArray
from jax.sharding import PartitionSpec

from jaxproof.compat import axis_names
from jaxproof.io.errors import InputError
from jaxproof.models.context import ActivationSharding, AxisNames, ForwardContext
from jaxproof.models.feed_forward import Auxiliary, activate
from jaxproof.models.kernels.grouped import Arrays, Grouping, mixture
from jaxproof.models.layers import Linear, Weights, recomputed
from jaxproof.models.specs import ExpertsSpec

LOAD = "load"
"""An auxiliary output: how many of the counted tokens went to each expert."""
PROBABILITY = "probability"
"""An auxiliary output: the router's probability for each expert, summed over those tokens."""

_HIDDEN_AXES = ("batch", "position", "embed")
_ROUTER_AXES = ("batch", "position", "choice")


def mixture_of_experts(
    spec: ExpertsSpec,
    x: NamedArray,
    weights: Weights,
    name: str,
    context: ForwardContext,
    router_input: NamedArray | None = None,
) -> tuple[NamedArray, Auxiliary]:
    """Each token's `spec.active` likeliest experts, weighted by the router. None is dropped."""
    routed = x if router_input is None else router_input
    # In float32, since bfloat16 logits would often tie.
    logits = context.matmul(
        routed, weights[f"{name}.router.weight"], _ROUTER_AXES, jnp.float32
    ).array
    if spec.bias:
        logits = logits + weights[f"{name}.router.bias"].array
    probabilities = jax.nn.softmax(logits)
    chosen = _is_in_top(spec.active, logits)
    gates = jnp.where(chosen, probabilities, 0.0)
    if spec.normalized:
        gates = gates / gates.sum(-1, keepdims=True)
    if (scale := weights.get(f"{name}.expert_scale.weight")) is not None:
        gates = gates * scale.array

    prefix = f"{name}.experts."
    experts = {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}
    # Tensor parallelism sums the devices' outputs, which would add this bias once for each.
    bias = experts.pop("down.bias", None)
    # Or the backward pass would hold on to every layer's experts, as FSDP has gathered them.
    y = recomputed(partial(_over_mesh, spec, context))(experts, x.array, gates, chosen)
    if bias is not None:
        y = y + jnp.matmul(gates, bias.array, precision="highest")
    output = context.shard(hax.named(y, _HIDDEN_AXES)).astype(x.dtype)

    if context.counted is None:
        return output, {}
    counted = context.counted[..., None]
    return output, {
        key: hax.named(jnp.where(counted, values, 0.0).sum((0, 1)), "choice")
        for key, values in ((LOAD, chosen.astype(jnp.float32)), (PROBABILITY, probabilities))
    }


def _is_in_top(count: int, logits: jax.Array) -> jax.Array:
    """A mask of the `count` largest along the last axis. Of equal ones, the first wins.

    Comparing every pair is cheap beside an expert's matmuls, and takes no sort or scatter.
    """
    own, other = logits[..., None], logits[..., None, :]
    is_earlier = jnp.tri(logits.shape[-1], k=-1, dtype=bool)
    return jnp.where(is_earlier, other >= own, other > own).sum(-1) < count


def _over_mesh(
    spec: ExpertsSpec,
    context: ForwardContext,
    experts: Weights,
    x: jax.Array,
    gates: jax.Array,
    chosen: jax.Array,
) -> jax.Array:
    """The experts' weighted sum in float32, for which each device runs its own part of them.

    The devices along the mesh's `expert` axis pool their tokens, and so no buffer's size depends
    on the routing. Their partial sums are added up afterwards, with those along `tensor`.
    """
    axes = {name: axis_names(weight)[1:] for name, weight in experts.items()}
    alone = replace(context, shard=ActivationSharding(), seeds=None, counted=None)
    expert = partial(_expert, spec, alone, axes)

    def partial_sum(arrays: Arrays, x: jax.Array, *routing: jax.Array) -> jax.Array:
        tokens = math.prod(x.shape[:2])
        gates, chosen = (each.reshape(tokens, -1).T for each in routing)
        grouping = Grouping.of(tokens, spec.experts, spec.active, context.platform)
        y = mixture(expert, grouping, arrays, x.reshape(tokens, -1), gates, chosen)
        return y.reshape(1, 1, *x.shape)

    arrays = {name: weight.array for name, weight in experts.items()}
    layout = context.shard.layout
    if layout is None:
        return partial_sum(arrays, x, gates, chosen)[0, 0]

    # Or XLA would pool the tokens sooner, and save the whole pool for the backward pass.
    x, gates, chosen = (
        jax.lax.with_sharding_constraint(each, layout({"batch": len(x)}))
        for each in (x, gates, chosen)
    )
    sizes = {"expert": spec.experts, "mlp": spec.size, "pool": len(x)}

    arrays = _with_whole_scales(arrays, context.shard.tensor)

    def split(*names: str) -> PartitionSpec:
        return layout({name: sizes.get(name, 1) for name in names}).spec

    routing = split("pool", "position", "expert")
    by_weight = {name: split("expert", *own) for name, own in axes.items()}
    partial_sums: jax.Array = jax.shard_map(
        partial_sum,
        mesh=layout({}).mesh,
        in_specs=(by_weight, split("pool"), routing, routing),
        out_specs=split("expert", "mlp", "pool"),
        check_vma=False,
    )(arrays, x, gates, chosen)
    return partial_sums.sum((0, 1))


def _with_whole_scales(arrays: Arrays, tensor: int) -> Arrays:
    """Where tensor parallelism cuts through an NF4 block, each side needs that block's scale."""
    if "down.scales" not in arrays:
        return arrays
    codes, scales = arrays["down.codes"], arrays["down.scales"]
    if codes.shape[-1] % tensor:
        raise InputError(f"mesh: tensor {tensor} would split the experts' pairs of 4-bit codes.")
    copies = tensor // math.gcd(tensor, scales.shape[-1])
    return arrays | {"down.scales": jnp.repeat(scales, copies, axis=-1)}


def _expert(
    spec: ExpertsSpec,
    context: ForwardContext,
    axes: dict[str, AxisNames],
    arrays: Arrays,
    x: jax.Array,
    gates: jax.Array,
) -> jax.Array:
    """One expert's gated MLP on `x` [token, embed], times the router's `gates` [token]."""
    weights = {name: hax.named(array, axes[name]) for name, array in arrays.items()}
    inputs = hax.named(x[None], _HIDDEN_AXES)
    gate, up = (Linear(weights, name)(inputs, context) for name in ("gate", "up"))
    dtype, up = up.dtype, up.astype(jnp.float32)
    if spec.limit is not None:
        gate = hax.minimum(gate, spec.limit)
        up = hax.clip(up, -spec.limit, spec.limit) + 1
    # Weighted before the last matmul, whose result the backward pass then has no need of.
    hidden = activate(spec.activation, context, up, gate) * hax.named(gates, "position")
    return Linear(weights, "down")(hidden.astype(dtype), context).array[0]
