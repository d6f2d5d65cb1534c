"""The names that a state dict's pickle may use, and the plain records that stand for them."""

from dataclasses import dataclass
from io import BytesIO
from typing import Any

from jaxproof.convert import pickles
from jaxproof.convert.pickles import Builder
from jaxproof.convert.stored import FLOAT_TYPES, MAX_AXES, Shape

_STORAGE_TYPES = {
    "Double": "float64",
    "Float": "float32",
    "BFloat16": "bfloat16",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_DTYPES = (*FLOAT_TYPES, *_STORAGE_TYPES.values(), "uint16", "uint32", "uint64")


class ForbiddenNameError(Exception):
    """The pickle names something that rebuilds no tensor."""


@dataclass(frozen=True)
class Dtype:
    name: str


@dataclass(frozen=True)
class Storage:
    key: str
    dtype: str


@dataclass(frozen=True)
class View:
    """A tensor. Its offset and strides count numbers of its own type."""

    storage: Storage
    dtype: str
    offset: int
    shape: Shape
    strides: Shape


def load(stream: BytesIO) -> tuple[Any, dict[str, str]]:
    """The next pickle's value, with a `View` for each tensor, and each storage's type by key."""
    storages: dict[str, str] = {}

    def storage(identity: Any) -> Storage:
        match identity:
            # The legacy format's last item made a view of a storage, which only torch 0.x wrote.
            case ("storage", Dtype(dtype), key, _, _) | ("storage", Dtype(dtype), key, _, _, None):
                if pickles.is_name(key) and key.isprintable():
                    storages.setdefault(key, dtype)
                    return Storage(key, dtype)
        raise ValueError("a storage is described wrongly")

    return pickles.load(stream, _named, storage), storages


def _named(name: str) -> Any:
    if name not in _NAMES:
        raise ForbiddenNameError(name)
    return _NAMES[name]


def _tensor(arguments: tuple[Any, ...]) -> View:
    match arguments:
        case (Storage() as storage, offset, shape, strides, *_):
            return _view(storage, storage.dtype, offset, shape, strides, arguments[6:7])
    raise ValueError("a tensor has no storage")


def _tensor_with_dtype(arguments: tuple[Any, ...]) -> View:
    match arguments:
        case (Storage() as storage, offset, shape, strides, _, _, Dtype(dtype), *_):
            return _view(storage, dtype, offset, shape, strides, arguments[7:8])
    raise ValueError("a tensor has no storage or no type")


def _view(storage: Storage, dtype: str, offset: Any, shape: Any, strides: Any, flags: Any) -> View:
    if not (_are_sizes((offset,)) and _are_sizes(shape) and _are_sizes(strides)):
        raise ValueError("a tensor's offset, shape or strides are not sizes")
    if len(shape) != len(strides):
        raise ValueError("a tensor's shape and strides differ in length")
    if any(flags):
        raise ValueError("a tensor is marked as negated or conjugated")
    return View(storage, dtype, offset, shape, strides)


def _are_sizes(values: Any) -> bool:
    return (
        isinstance(values, tuple)
        and len(values) <= MAX_AXES
        and all(type(value) is int and 0 <= value < 2**63 for value in values)
    )


def _parameter(arguments: tuple[Any, ...]) -> View:
    match arguments:
        case (View() as tensor, *_):
            return tensor
    raise ValueError("a parameter holds no tensor")


def _tensor_with_attributes(arguments: tuple[Any, ...]) -> View:
    match arguments:
        case (Builder(build), _, tuple() as own, _) if build in (_tensor, _tensor_with_dtype):
            return build(own)
    raise ValueError("a tensor with attributes holds no tensor")


def _ordered_dict(arguments: tuple[Any, ...]) -> dict[str, Any]:
    match arguments:
        case ():
            return {}
        case (list() as pairs,) if all(isinstance(each, list) and len(each) == 2 for each in pairs):
            entries = {key: value for key, value in pairs if pickles.is_name(key)}  # Python 2's.
            pairs.clear()  # Or one long list could be passed over and over.
            return entries
    raise ValueError("an OrderedDict is described wrongly")


_IGNORED = Builder(lambda _: None)
_NAMES: dict[str, Builder | Dtype] = {
    "collections.OrderedDict": Builder(_ordered_dict),
    "torch._utils._rebuild_tensor": Builder(_tensor),
    "torch._utils._rebuild_tensor_v2": Builder(_tensor),
    "torch._utils._rebuild_tensor_v3": Builder(_tensor_with_dtype),
    "torch._utils._rebuild_parameter": Builder(_parameter),
    "torch._utils._rebuild_parameter_with_state": Builder(_parameter),
    "torch._tensor._rebuild_from_type_v2": Builder(_tensor_with_attributes),
    "torch.storage.UntypedStorage": Dtype("uint8"),
    **{f"torch.{name}": Dtype(name) for name in _DTYPES},
    **{
        f"{module}.{kind}Storage": Dtype(name)
        for module in ("torch", "torch.cuda")
        for kind, name in _STORAGE_TYPES.items()
    },
    # Plain values that pickle spells as calls. They are no tensors, so None takes their place.
    **dict.fromkeys(["torch.Tensor", "torch.Size", "torch.device", "_codecs.encode"], _IGNORED),
    **{
        f"{module}.{kind}": _IGNORED
        for module in ("builtins", "__builtin__")
        for kind in ("set", "frozenset", "bytes", "bytearray", "complex")
    },
}
