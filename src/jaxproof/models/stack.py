"""Runs blocks whose weights are stacked along `layer`: in a loop, or unrolled.

A loop (`scan`) compiles one block, so depth adds no compile time. But it copies each activation
that the backward pass needs into a stack, and out of it again. Unrolled layers leave them in place.
"""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import equinox as eqx
import haliax as hax
import jax
import jax.numpy as jnp
from haliax import NamedArray
from haliax.util import is_named_array

from jaxproof.compat import axis_names
from jaxproof.models.context import KEPT, ForwardContext

_Apply = Callable[[NamedArray, Any], tuple[NamedArray, Any]]
_Stacks = Mapping[str, Any]  # For each layer group, a tree of arrays whose first axis is `layer`.

_map = partial(jax.tree.map, is_leaf=is_named_array)


def over_layers(
    apply: _Apply, x: NamedArray, stacks: _Stacks, order: list[str], context: ForwardContext
) -> tuple[NamedArray, _Stacks]:
    """`x, output = apply(x, layer)` for each layer, taken from the stack that `order` names.

    It has the context's unrolling and activation checkpointing. The outputs are stacked by group.
    """
    if context.rematerialize:
        kept = jax.checkpoint_policies.save_only_these_names(KEPT)
        policy = kept if context.rematerialize == "selective" else None
        # Outside a loop, XLA would merge the recomputation with the forward pass if we let it.
        apply = jax.checkpoint(apply, policy=policy, prevent_cse=context.unroll)
    if not context.unroll:
        stacks, whole = _partition(stacks)
        applies = {name: partial(_with_whole, apply, whole[name]) for name in stacks}
        return _scan_groups(applies, order, x, stacks)

    traced_once = jax.jit(apply)
    layers = {name: iter(unstack(stack)) for name, stack in stacks.items()}
    outputs: dict[str, list[Any]] = {name: [] for name in stacks}
    for name in order:
        x, output = traced_once(x, next(layers[name]))
        outputs[name].append(output)
    return x, _joined(hax.stack, outputs)


def unstack(stacked: Any, split: Callable[[Any], Any] = jnp.unstack) -> list[Any]:
    """From a tree of arrays whose first axis is `layer` to a tree for each layer."""
    stacked, whole = _partition(stacked)
    leaves, structure = jax.tree.flatten(stacked, is_leaf=is_named_array)
    # The gradient of `unstack` is one concatenation. That of indexing is a sum of padded arrays.
    pieces = [[hax.named(x, leaf.axes[1:]) for x in split(leaf.array)] for leaf in leaves]
    layers = (jax.tree.unflatten(structure, layer) for layer in zip(*pieces, strict=True))
    return [eqx.combine(layer, whole, is_leaf=is_named_array) for layer in layers]


def _partition(tree: Any) -> tuple[Any, Any]:
    """The arrays that have a `layer` axis, and those that every layer is given whole."""
    return eqx.partition(tree, lambda leaf: "layer" in axis_names(leaf), is_leaf=is_named_array)


def _with_whole(apply: _Apply, whole: Any, x: NamedArray, layer: Any) -> tuple[NamedArray, Any]:
    return apply(x, eqx.combine(layer, whole, is_leaf=is_named_array))


def _scan_groups(
    applies: Mapping[str, _Apply], order: list[str], x: NamedArray, stacks: _Stacks
) -> tuple[NamedArray, _Stacks]:
    """A loop for each run of one group's layers, within a loop over any cycle that `order` has."""
    count = len(order)
    period = next(n for n in range(1, count + 1) if order == order[:n] * (count // n))
    if 1 < period < count:
        axes = {
            name: {"cycle": count // period, "layer": order[:period].count(name)} for name in stacks
        }
        cycles = {
            name: _map(partial(hax.unflatten_axis, axis="layer", new_axes=axes[name]), stack)
            for name, stack in stacks.items()
        }
        x, by_cycle = _scan(partial(_scan_groups, applies, order[:period]), x, cycles)
        return x, _map(lambda each: each.flatten_axes(("cycle", "layer"), "layer"), by_cycle)

    done = dict.fromkeys(stacks, 0)
    outputs: dict[str, list[Any]] = {name: [] for name in stacks}
    for name, run in groupby(order):
        start, done[name] = done[name], done[name] + len(list(run))
        x, output = _scan(
            applies[name], x, _map(itemgetter(("layer", slice(start, done[name]))), stacks[name])
        )
        outputs[name].append(output)
    return x, _joined(hax.concatenate, outputs)


def _scan(apply: _Apply, x: NamedArray, stacked: Any) -> tuple[NamedArray, Any]:
    """`hax.scan` along the first axis, but the backward pass reads the weights where they are.

    Haliax tags each slice for checkpointing. JAX then takes it for a new value, and saves a second
    stack of them all.
    """
    leaves, structure = jax.tree.flatten(stacked, is_leaf=is_named_array)
    axis = axis_names(leaves[0])[0]
    like = None  # One step's outputs, for their axes.

    def body(x: NamedArray, arrays: list[jax.Array]) -> tuple[NamedArray, Any]:
        nonlocal like
        sliced = [hax.named(each, leaf.axes[1:]) for each, leaf in zip(arrays, leaves, strict=True)]
        x, like = apply(x, jax.tree.unflatten(structure, sliced))
        return x, _map(lambda output: output.array, like)

    with jax.named_scope(f"scan({axis})"):
        x, outputs = jax.lax.scan(body, x, [leaf.array for leaf in leaves])
    return x, _map(lambda one, each: hax.named(each, (axis, *axis_names(one))), like, outputs)


def _joined(join: Callable[..., NamedArray], outputs: Mapping[str, list[Any]]) -> _Stacks:
    """Each group's outputs, stacked or concatenated along `layer`."""
    return {name: _map(lambda *each: join("layer", each), *own) for name, own in outputs.items()}
