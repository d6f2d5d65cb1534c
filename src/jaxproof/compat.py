"""The only place that covers for a difference between versions of a library."""

from haliax import NamedArray


def axis_names(array: NamedArray) -> tuple[str, ...]:
    """`array.axis_names`, which marin-haliax has and haliax 1.4 lacks."""
    return tuple(axis.name for axis in array.axes)
