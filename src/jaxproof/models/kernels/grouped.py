"""Runs each expert on the tokens that chose it, at a cost that follows their number.

`jax.lax.ragged_dot` is meant for this. But for a CPU or a GPU, XLA compiles it to a dense matmul of
every token with every expert. So this is a loop over tiles instead, each with tokens of one expert.
Only an expert's last tile has padding, and an expert without tokens has no tile.

As in flash attention, the backward pass computes each tile again, and nothing is saved for it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import CustomVJPPrimal

Arrays = dict[str, Array]
Expert = Callable[[Arrays, Array, Array], Array]
"""From one expert's weights, tokens [token, embed] and their gates [token] to [token, embed]."""

_Carry = TypeVar("_Carry")

# With fewer tokens, a tile takes about as long anyway, to read its expert's weights.
_MIN_TILE, _MAX_TILE = 512, 2048
# On a CPU each tile copies its expert's weights and adds to their gradient, which rivals the
# matmuls. So it has these multiples of a unit, and most experts need one tile.
_MULTIPLES, _MIN_UNIT, _MAX_UNIT = range(1, 7), 16, 128
_FEW_TOKENS = 128  # Too few to be worth compiling a loop for each size.
_MAX_UNROLLED_TILES = 8


@dataclass(frozen=True)
class Grouping:
    """How the tokens are cut into tiles."""

    # Ascending. An expert fills tiles of the largest size, and then the smallest that is enough.
    sizes: tuple[int, ...]
    unrolled: int | None = None  # A number of tiles that is always enough, to run without a loop.

    @classmethod
    def of(cls, tokens: int, experts: int, active: int, platform: str) -> Self:
        """Padding adds about a quarter to an expert's mean load, and on a CPU an eighth."""
        half = 1 << (tokens * active // (2 * experts) - 1).bit_length()
        if platform == "cpu" and tokens <= _FEW_TOKENS:
            return cls((min(tokens, _FEW_TOKENS // 2),))
        if platform == "cpu":
            unit = min(max(half // 2, _MIN_UNIT), _MAX_UNIT)
            return cls(tuple(sorted({min(unit * each, tokens) for each in _MULTIPLES})))
        # When an accelerator decodes, a loop would copy all of a layer's experts from their stack.
        most_tiles = tokens * active
        unrolled = most_tiles if most_tiles <= _MAX_UNROLLED_TILES else None
        return cls((min(max(half, _MIN_TILE), _MAX_TILE, tokens),), unrolled)


class _Tile(NamedTuple):
    expert: Array
    tokens: Array  # Their indices, which are distinct. Those of padding lie beyond the last token.
    is_first: bool  # Whether it is certain that no tile of this expert came before.

    def weights(self, stacked: Arrays) -> Arrays:
        return {name: _row(array, self.expert) for name, array in stacked.items()}

    def take(self, values: Array) -> Array:
        return values.at[self.tokens].get(mode="fill", fill_value=0)

    def add(self, sums: Array, values: Array) -> Array:
        """With distinct indices, a GPU needs no atomic additions, and so repeats to the bit."""
        addends = values.astype(sums.dtype)
        return sums.at[self.tokens].add(addends, mode="drop", unique_indices=True)

    def add_to_expert(self, sums: Array, values: Array) -> Array:
        """`sums` are stacked along the experts, and start as zeros."""
        total = values.astype(sums.dtype) if self.is_first else _row(sums, self.expert) + values
        return lax.dynamic_update_index_in_dim(sums, total, self.expert, 0)


def _over_tiles(
    grouping: Grouping, chosen: Array, visit: Callable[[_Tile, _Carry], _Carry], carry: _Carry
) -> _Carry:
    experts, tokens = chosen.shape
    ranks = jnp.cumsum(chosen, axis=1)  # How many tokens up to each one chose the expert.
    loads = ranks[:, -1]

    def over_size(size: int, counts: Array, starts: Array | None, carry: _Carry) -> _Carry:
        """Each expert has `counts` tiles. With `starts`, it has at most one, from there on."""
        ends, slots = jnp.cumsum(counts), jnp.arange(size)

        def visit_tile(index: int | Array, carry: _Carry) -> _Carry:
            expert = jnp.minimum(jnp.sum(ends <= index), experts - 1)
            if starts is None:
                start = (index - _row(ends - counts, expert)) * size
            else:
                start = _row(starts, expert)
            found = jnp.searchsorted(_row(ranks, expert), start + slots + 1, method="compare_all")
            indices = jnp.where(found < tokens, found, tokens + slots)
            return visit(_Tile(expert, indices, is_first=starts is not None), carry)

        if grouping.unrolled is None:
            carry = lax.fori_loop(0, ends[-1], visit_tile, carry)
        for index in range(grouping.unrolled or 0):
            carry = visit_tile(index, carry)
        return carry

    *smaller, largest = 0, *grouping.sizes
    counts = -((smaller[-1] - loads) // largest)  # So many that a smaller tile holds the rest.
    covered = counts * largest
    for below, size in pairwise(smaller):
        is_needed = (loads > covered + below) & (loads <= covered + size)
        carry = over_size(size, is_needed, covered, carry)
    return over_size(largest, counts, None, carry)


def _mixture(
    expert: Expert, grouping: Grouping, weights: Arrays, x: Array, gates: Array, chosen: Array
) -> Array:
    """For each token of `x` [token, embed], the float32 sum of its experts' outputs.

    `weights` are stacked along the experts. `gates` and the mask `chosen` are [expert, token].
    """

    def add_tile(tile: _Tile, sums: Array) -> Array:
        own_gates = tile.take(_row(gates, tile.expert))
        return tile.add(sums, expert(tile.weights(weights), tile.take(x), own_gates))

    return _over_tiles(grouping, chosen, add_tile, jnp.zeros(x.shape, jnp.float32))


_Residuals = tuple[Arrays, Arrays, Array, Array, Array]
_Gradients = tuple[Arrays, Array, Array]


def _forward(
    expert: Expert,
    grouping: Grouping,
    weights: dict[str, CustomVJPPrimal],
    *others: CustomVJPPrimal,
) -> tuple[Array, _Residuals]:
    # Told apart here, so that LoRA's frozen base gets no gradient.
    trained = {name: each.value for name, each in weights.items() if each.perturbed}
    frozen = {name: each.value for name, each in weights.items() if not each.perturbed}
    x, gates, chosen = (each.value for each in others)
    output = _mixture(expert, grouping, trained | frozen, x, gates, chosen)
    return output, (trained, frozen, x, gates, chosen)


def _backward(
    expert: Expert, grouping: Grouping, residuals: _Residuals, d_output: Array
) -> tuple[Any, ...]:
    trained, frozen, x, gates, chosen = residuals

    def add_tile(tile: _Tile, sums: _Gradients) -> _Gradients:
        def run(own: Arrays, x: Array, gates: Array) -> Array:
            return expert(own | tile.weights(frozen), x, gates).astype(jnp.float32)

        inputs = (tile.weights(trained), tile.take(x), tile.take(_row(gates, tile.expert)))
        d_weights, d_x, d_gates = jax.vjp(run, *inputs)[1](tile.take(d_output))
        return (
            jax.tree.map(tile.add_to_expert, sums[0], d_weights),
            tile.add(sums[1], d_x),
            tile.add_to_expert(sums[2], tile.add(jnp.zeros(len(x), jnp.float32), d_gates)),
        )

    inputs = (trained, x, gates)
    zeros = jax.tree.map(lambda each: jnp.zeros(each.shape, jnp.float32), inputs)
    sums = _over_tiles(grouping, chosen, add_tile, zeros)
    d_trained, d_x, d_gates = jax.tree.map(lambda d, each: d.astype(each.dtype), sums, inputs)
    return d_trained | dict.fromkeys(frozen), d_x, d_gates, None


# Autodiff can't reverse a loop whose length is traced.
mixture = jax.custom_vjp(_mixture, nondiff_argnums=(0, 1))
mixture.defvjp(_forward, _backward, symbolic_zeros=True)


def _row(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False)
