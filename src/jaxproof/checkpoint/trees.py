"""Compares two sets of named arrays, and prints the result as a short table."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

_ROWS = 10


class Difference(NamedTuple):
    path: str
    aspect: str
    expected: str
    found: str


def differences(expected: Mapping[str, Any], found: Mapping[str, Any]) -> list[Difference]:
    """The first way in which each path differs.

    Leaves are arrays or `jax.ShapeDtypeStruct`s. Shardings and bits are compared wherever both
    sides have them.
    """
    paths = sorted(expected.keys() | found.keys())
    compared = ((path, _compare(expected.get(path), found.get(path))) for path in paths)
    return [Difference(path, *mismatch) for path, mismatch in compared if mismatch]


def table(mismatches: Sequence[Difference]) -> str:
    rows = [("path", "differs in", "expected", "found"), *mismatches[:_ROWS]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(mismatches) > _ROWS:
        lines.append(f"  ... and {len(mismatches) - _ROWS} more")
    return "\n".join(lines)


def _compare(expected: Any, found: Any) -> tuple[str, str, str] | None:
    if expected is None or found is None:
        return "presence", _summary(expected), _summary(found)
    if expected.shape != found.shape:
        return "shape", _summary(expected), _summary(found)
    if expected.dtype != found.dtype:
        return "dtype", _summary(expected), _summary(found)
    ours, theirs = getattr(expected, "sharding", None), getattr(found, "sharding", None)
    if ours is not None and theirs is not None and not ours.is_equivalent_to(theirs, expected.ndim):
        return "sharding", _placement(expected), _placement(found)
    if isinstance(expected, jax.ShapeDtypeStruct) or isinstance(found, jax.ShapeDtypeStruct):
        return None
    return _compare_bits(np.asarray(expected).ravel(), np.asarray(found).ravel())


def _compare_bits(expected: Any, found: Any) -> tuple[str, str, str] | None:
    # As integers, a NaN equals itself and the two zeros differ.
    bits = f"u{expected.itemsize}"
    unequal = np.flatnonzero(expected.view(bits) != found.view(bits))
    if not unequal.size:
        return None
    first = unequal[0]
    return f"{unequal.size} of {expected.size} values", str(expected[first]), str(found[first])


def _summary(leaf: Any) -> str:
    return "nothing" if leaf is None else f"{leaf.dtype}{list(leaf.shape)}"


def _placement(leaf: Any) -> str:
    sharding = leaf.sharding
    return f"{list(sharding.shard_shape(leaf.shape))} on each of {len(sharding.device_set)}"
