"""How a forward pass is carried out: mixed precision, sharding, the attention kernel, dropout."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple, Self

import haliax as hax
import jax
import jax.numpy as jnp
from haliax import NamedArray
from jax.sharding import NamedSharding
from jax.typing import DTypeLike

from jaxproof.compat import axis_names, rounded_dot
from jaxproof.models.dropout import derive_seed, keep_mask
from jaxproof.models.kernels.choice import AttentionKernel
from jaxproof.models.specs import Axes

Precision = Literal["float32", "bfloat16"]
Rematerialization = bool | Literal["selective"]
"""Activation checkpointing of each block: none, all of it, or all but matmuls and attention."""
AxisNames = tuple[str, ...]

KEPT = "kept"
"""The name of the values that selective checkpointing saves: matmuls' and attention's."""

_TOKEN_AXES = ("batch", "position")


@dataclass(frozen=True, kw_only=True)
class DtypePolicy:
    """Mixed precision: which values are rounded, in the forward and the backward pass alike.

    Under any policy, matmuls accumulate in float32, and norms, RoPE, activation functions, softmax,
    logits and the loss are computed in float32. A weight's gradient has the weight's own dtype.
    """

    matmul: Precision = "float32"  # The operands of every matmul.
    activations: Precision = "float32"  # The residual stream, and what layers hand one another.


@dataclass(frozen=True)
class ActivationSharding:
    """Applies a mesh's sharding constraint to an activation. The default applies none."""

    constrain: Callable[[NamedArray], NamedArray] = lambda array: array
    tensor: int = 1  # Tensor parallelism: how many devices split the heads, the MLP and the logits.
    replicas: int = 1  # How many ways the batch is split, by plain data parallelism and by FSDP.
    data: int = 1  # By plain data parallelism alone: how many copies of the weights there are.
    # On several devices, the sharding of an activation that has the given axes.
    layout: Callable[[Axes], NamedSharding] | None = None

    def __call__(self, array: NamedArray) -> NamedArray:
        return self.constrain(array)


@dataclass(frozen=True, kw_only=True)
class ForwardContext:
    """The choices that belong to one forward pass, rather than to the model.

    `ForwardContext()` is float32 inference on one device, with no dropout.
    """

    # A dtype's name, as in `train.precision`, is short for `DtypePolicy(matmul=name)`.
    precision: Precision | DtypePolicy = "float32"
    rematerialize: Rematerialization = False
    unroll: bool = False  # Compile each layer by itself, rather than scan over them.
    max_loss_tokens: int = 2048  # How many tokens' logits the loss holds at once, on each replica.
    shard: ActivationSharding = field(default_factory=ActivationSharding)
    attention: AttentionKernel = field(default_factory=AttentionKernel)
    # Dropout is on if there are seeds. Each sequence has its own, so that its masks don't depend
    # on how the batch is split into micro-batches or over devices.
    seeds: jax.Array | None = None
    lora_dropout: float = 0.0
    # A mask [batch, position]. If there is one, each router reports on these tokens.
    counted: jax.Array | None = None
    platform: str = field(default_factory=jax.default_backend)  # As JAX names it.

    @property
    def is_gpu(self) -> bool:
        return self.platform in ("gpu", "cuda")

    @property
    def policy(self) -> DtypePolicy:
        if isinstance(self.precision, DtypePolicy):
            return self.precision
        return DtypePolicy(matmul=self.precision)

    def matmul(
        self,
        left: NamedArray,
        right: NamedArray,
        out_axes: AxisNames,
        dtype: DTypeLike | None = None,
    ) -> NamedArray:
        """Multiply, and sum over every axis that is not in `out_axes`.

        The result has the dtype of activations, unless `dtype` names another.
        """
        dtypes = (left.dtype, right.dtype, jnp.dtype(dtype or self.policy.activations))
        # A CPU's kernels are fast only with a float32 result. And the replicas' gradients for a
        # weight are summed in float32, before they are rounded.
        rounds = self.platform != "cpu"
        rounds_right = rounds and self.shard.replicas == 1
        how = _Matmul(out_axes, self.policy.matmul, dtypes, rounds, rounds_right)
        return self.shard(_mixed_matmul(how, left, right))

    def fold_in(self, index: int | jax.Array) -> Self:
        """This context with independent dropout for each `index`, like `jax.random.fold_in`."""
        if self.seeds is None:
            return self
        return replace(self, seeds=derive_seed(self.seeds, index))

    def dropout(self, x: NamedArray, rate: float) -> NamedArray:
        if self.seeds is None or rate == 0:
            return x
        x = x.rearrange(("batch", ...))
        keep = hax.named(keep_mask(self.seeds, x.array.shape[1:], rate), x.axes)
        # In bfloat16, the constant itself would be rounded, and would bias every value one way.
        return hax.where(keep, x.astype(jnp.float32) / (1 - rate), 0.0).astype(x.dtype)


class _Matmul(NamedTuple):
    """What is static about a matmul and its two gradients."""

    out_axes: AxisNames
    precision: Precision
    dtypes: tuple[DTypeLike, DTypeLike, DTypeLike]  # Of the left, the right and the result.
    # Whether the kernel itself rounds the result and the left's gradient, and the right's gradient.
    # Otherwise it writes them in float32, and rounding them is another pass over memory.
    kernel_rounds: bool
    kernel_rounds_right: bool


# Autodiff would round the operands only in the forward pass. The backward pass, which has two
# thirds of the matmuls, would multiply a float32 cotangent at float32 speed.
@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _mixed_matmul(how: _Matmul, left: NamedArray, right: NamedArray) -> NamedArray:
    return _forward(how, left, right)[0]


def _forward(
    how: _Matmul, left: NamedArray, right: NamedArray
) -> tuple[NamedArray, tuple[NamedArray, NamedArray]]:
    # The rounded operands are what is saved, and so `how` has to remember their dtypes.
    left = left.astype(how.precision)
    right = right.astype(how.precision)
    result = _dot(left, right, how.out_axes, how.precision, how.dtypes[2], how.kernel_rounds)
    return result, (left, right)


def _backward(
    how: _Matmul, operands: tuple[NamedArray, NamedArray], cotangent: NamedArray
) -> tuple[NamedArray, NamedArray]:
    left, right = operands
    left_dtype, right_dtype, _ = how.dtypes
    dot = partial(_dot, cotangent)
    return (
        dot(right, axis_names(left), how.precision, left_dtype, how.kernel_rounds),
        dot(left, axis_names(right), how.precision, right_dtype, how.kernel_rounds_right),
    )


_mixed_matmul.defvjp(_forward, _backward)


def _dot(
    left: NamedArray,
    right: NamedArray,
    out_axes: AxisNames,
    precision: Precision,
    dtype: DTypeLike,
    kernel_rounds: bool,
) -> NamedArray:
    """Round the operands to `precision`, accumulate in float32, and round the result to `dtype`."""
    summed = tuple(name for name in axis_names(left) if name not in out_axes)
    if summed == _TOKEN_AXES:
        # This is a weight's gradient. Given two axes to sum over, XLA writes the cotangent again
        # in a transposed layout, which is slow.
        left = hax.flatten_axes(left, _TOKEN_AXES, "token")
        right = hax.flatten_axes(right, _TOKEN_AXES, "token")
        summed = ("token",)
    dot = partial(
        hax.dot,
        axis=summed,
        out_axes=out_axes,
        preferred_element_type=dtype if kernel_rounds and dtype == precision else jnp.float32,
        # By default, GPUs round float32 operands to TF32, and TPUs to bfloat16.
        precision="highest" if precision == "float32" else None,
    )
    return rounded_dot(dot, left, right, precision).astype(dtype)
