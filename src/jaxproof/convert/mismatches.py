"""Compares a file's tensors with those that its config implies, and lists the differences."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from jaxproof.convert.families.base import Family
from jaxproof.convert.layout import links_for
from jaxproof.convert.tensors import Shape
from jaxproof.io.errors import listing

_LAYER = re.compile(r"\.(\d{1,9})\.")
_ROWS_PER_KIND = 4


def mismatches(hf_config: Family, found: Mapping[str, Shape]) -> list[str]:
    """One line for each tensor that is misshapen, missing or unexpected, given the config."""
    links = links_for(hf_config, found)
    expected = {name: link.tensor_shape for link in links for name in link.tensors}
    return [
        *(
            f"{name} has shape {list(found[name])}, but the config implies {list(shape)}"
            for name, shape in expected.items()
            if found.get(name, shape) != shape
        ),
        *(f"{name} is missing" for name in expected if name not in found),
        *(f"{name} is not part of this architecture" for name in found if name not in expected),
    ]


def mismatch_table(title: str, problems: Sequence[str]) -> str:
    """An error's text, with a few rows of each kind. Each problem starts with a tensor's name.

    A config of the wrong size has hundreds of problems, and one kind must not hide the others.
    """
    kinds = defaultdict(list)
    for row in _fold_layers(problems):
        kinds[tuple(row.split()[1:3])].append(row)  # "has shape", "is missing", and so on.
    shown = [row for rows in kinds.values() for row in rows[:_ROWS_PER_KIND]]
    hidden = [row for rows in kinds.values() for row in rows[_ROWS_PER_KIND:]]
    return listing(title, shown + hidden, limit=min(len(shown), 4 * _ROWS_PER_KIND))


def _fold_layers(lines: Iterable[str]) -> Iterator[str]:
    """Lines that differ only in the layer become one, with `.{0..3,7}.` in the name."""
    layers: dict[tuple[str, str | None], set[int]] = defaultdict(set)
    for line in lines:
        found = _LAYER.search(line)
        if found:
            layers[line[: found.start()], line[found.end() :]].add(int(found[1]))
        else:
            layers[line, None] = set()
    for (before, after), numbers in layers.items():
        yield before if after is None else f"{before}.{_ranges(sorted(numbers))}.{after}"


def _ranges(numbers: Sequence[int]) -> str:
    # Consecutive numbers have the same difference from their index.
    groups = groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in group] for _, group in groups]
    text = ",".join(f"{run[0]}..{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"{{{text}}}" if numbers[1:] else text
