"""The train step: gradient accumulation over micro-batches, then one update of the optimizer.

Mixed precision keeps float32 master weights, gradients and optimizer state. `ForwardContext` has
what is rounded in between.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, Self

import haliax as hax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from haliax import NamedArray

from jaxproof.config.schema import Config
from jaxproof.data.packing import MAX_PAIRS, AnyBatch
from jaxproof.distributed.sharding import Sharding
from jaxproof.models import dropout, nf4
from jaxproof.models.architecture import Architecture, is_block_matrix, is_matrix
from jaxproof.models.compilation import CompilerOptions, compiler_options
from jaxproof.models.context import DtypePolicy, ForwardContext, Precision, Rematerialization
from jaxproof.models.decoder import Decoder
from jaxproof.models.kernels.choice import PORTABLE_KERNEL, KernelName
from jaxproof.models.layers import Weights
from jaxproof.models.lora import Lora
from jaxproof.models.specs import Axes
from jaxproof.planning.attention import kernel_on_mesh
from jaxproof.training import balancing
from jaxproof.training.log_prob_losses import objective_from_config
from jaxproof.training.objectives import DeviceBatch, NextTokenLoss, Objective, Sums
from jaxproof.training.optimizer import Optimizer
from jaxproof.training.state import TrainState, shardings_of, state_template

# QLoRA is short of memory, and with a frozen LM head, smaller chunks of the loss cost little.
_QLORA_LOSS_TOKENS = 512


class Measurements(NamedTuple):
    loss: jax.Array
    grad_norm: jax.Array  # Before clipping.
    others: Sums  # The means of the objective's own metrics.


@dataclass(frozen=True, kw_only=True)
class Step:
    """Everything that the compiled step depends on. Equal steps share one compilation.

    With `lora`, the state holds only the adapters, and their base is passed beside it as `frozen`.
    """

    architecture: Architecture
    optimizer: Optimizer
    sharding: Sharding
    precision: Precision
    activations: Precision = "float32"
    rematerialize: Rematerialization
    unroll: bool = False
    deterministic: bool = True
    micro_batch_size: int  # On each replica.
    lora: Lora | None = None
    # With QLoRA, the weights that are in NF4, each with the number of its layers that are not.
    quantized: tuple[tuple[str, int], ...] = ()
    attention: KernelName = PORTABLE_KERNEL
    objective: Objective = NextTokenLoss()  # noqa: RUF009 (it is frozen)

    @classmethod
    def from_config(cls, config: Config, **choices: Any) -> Self:
        """`choices` are the fields that depend on the model and the devices."""
        optimizer = Optimizer.from_config(config.optimizer)
        objective = objective_from_config(config.objective)
        deterministic = config.train.deterministic
        return cls(optimizer=optimizer, objective=objective, deterministic=deterministic, **choices)

    def __call__(
        self,
        state: TrainState,
        batch: AnyBatch | DeviceBatch,
        learning_rate: float,
        frozen: Weights | None = None,
    ) -> tuple[TrainState, Measurements]:
        """Return the next state. The buffers of `state` are donated, so it can't be used again."""
        placed = batch if isinstance(batch, DeviceBatch) else self.split(batch)
        return _compiled(self)(state, placed, np.float32(learning_rate), frozen)

    @property
    def compiler_options(self) -> CompilerOptions:
        platform, devices = self.sharding.device.platform, self.sharding.size
        return compiler_options(platform, devices, deterministic=self.deterministic)

    @property
    def template(self) -> TrainState:
        """The shapes, dtypes and shardings of the state."""
        return state_template(self.architecture, self.optimizer, self.sharding, self.lora)

    @property
    def frozen_template(self) -> Weights | None:
        """The same for LoRA's base."""
        if self.lora is None:
            return None
        quantized = dict(self.quantized)
        layouts: dict[str, tuple[Axes, Any]] = {}
        for name, axes in self.architecture.weight_axes().items():
            if name in quantized:
                layouts |= nf4.part_layouts(name, axes, quantized[name], self.frozen_dtype(name))
            elif name not in self.lora.saved:
                layouts[name] = (axes, self.frozen_dtype(name))
        return {name: self.sharding.weight_template(*each) for name, each in layouts.items()}

    def frozen_dtype(self, name: str) -> Precision:
        """The base's matrices are held in the dtype of their matmuls, unless they are quantized."""
        return self.precision if is_matrix(name) else "float32"

    def complete(self, weights: Weights, frozen: Weights | None) -> Weights:
        """From the weights that are trained to all those of the model."""
        return self.lora.attach(weights, frozen or {}) if self.lora else weights

    def split(self, batch: AnyBatch) -> DeviceBatch:
        """Place `batch` on the mesh in micro-batches. Padding lets any size fit any mesh."""
        axes = self._batch_axes(*batch.tokens.shape)
        padded = batch.padded(axes["micro_batch"] * axes["batch"])
        return self.place(padded, {name: axes[name] for name in ("micro_batch", "batch")})

    def place(self, batch: AnyBatch, rows: Axes) -> DeviceBatch:
        """Place `batch` on the mesh, with its rows along these axes."""

        def placed(field: str, array: Any) -> NamedArray:
            names = (*rows, "example" if field == "reference" else "position")
            return self.sharding.place_batch(array.reshape(*rows.values(), -1), names)

        return DeviceBatch(*map(placed, batch._fields, batch))

    def local_rows(self, sequences: int, seq_len: int) -> set[int]:
        """The rows of a batch that `split` gives to this host's devices."""
        axes = self._batch_axes(sequences, seq_len)
        like = self.sharding.batch_template(axes, np.int32).array
        rows = np.arange(axes["micro_batch"] * axes["batch"]).reshape(axes["micro_batch"], -1)
        indices = like.sharding.addressable_devices_indices_map(like.shape).values()
        return {int(row) for index in indices for row in rows[index[:2]].flat}

    def lower(self, sequences: int, seq_len: int, packed: bool = False) -> jax.stages.Lowered:
        """The step on a batch of this size, from shapes alone, so the devices need not exist."""
        axes = self._batch_axes(sequences, seq_len)
        ids, mask = (self.sharding.batch_template(axes, dtype) for dtype in (np.int32, np.bool_))
        batch = DeviceBatch(ids, mask, ids if packed else None)
        if self.objective.needs_reference:
            del axes["position"]
            reference = self.sharding.batch_template(axes | {"example": 2 * MAX_PAIRS}, np.float32)
            batch = batch._replace(reference=reference)
        rate = jax.ShapeDtypeStruct((), np.float32)
        return _compiled(self).lower(self.template, batch, rate, self.frozen_template)

    def gradients(
        self, weights: Weights, batch: DeviceBatch, seed: jax.Array, frozen: Weights | None = None
    ) -> tuple[tuple[jax.Array, Sums], Weights]:
        """The objective's mean loss and metrics over a `split` batch, and the loss's gradient."""
        # Each micro-batch divides by the whole step's count. A mean of their own means would give
        # more weight to the tokens of an emptier one.
        count = self.objective.count(batch)
        objective = self.objective.for_step(batch)
        micro_batches, rows, _ = batch.tokens.axes

        rounded = self._rounded(weights)
        balances = self.architecture.balancing > 0

        def forward(weights: Weights, index: NamedArray, micro_batch: DeviceBatch) -> Any:
            # Dropout is seeded by a row's place in the whole batch, however that is split.
            row_numbers = index.array * rows.size + jnp.arange(rows.size)
            context = self.context(dropout.derive_seed(seed, row_numbers))
            model = Decoder(self.architecture, self.complete(weights, frozen))
            counted = balancing.real_tokens(micro_batch) if balances else None
            counting = replace(context, counted=counted)
            return model, context, *model(micro_batch.tokens, counting, micro_batch.positions)

        def count_loads(_: None, index: NamedArray, micro_batch: DeviceBatch) -> Any:
            return None, balancing.expert_loads(forward(rounded, index, micro_batch)[-1])

        # Each micro-batch's gradient depends on the experts' loads in all of them, and so with
        # gradient accumulation the balancing loss costs another forward pass.
        step_loads = None
        if balances and micro_batches.size > 1:
            scan = hax.scan(count_loads, micro_batches)
            step_loads = scan(None, hax.arange(micro_batches), batch)[1].sum(0)

        @partial(jax.value_and_grad, has_aux=True)
        def contribution(weights: Weights, index: NamedArray, micro_batch: DeviceBatch) -> Any:
            model, context, hidden, auxiliary = forward(weights, index, micro_batch)
            loss, sums = objective(model, hidden, micro_batch, context)
            metrics = {name: total / count for name, total in sums.items()}
            if not balances:
                return loss / count, metrics
            loads = balancing.expert_loads(auxiliary) if step_loads is None else step_loads
            term = balancing.balancing_loss(auxiliary, loads, balancing.real_tokens(batch).sum())
            metrics[balancing.METRIC] = term
            return loss / count + self.architecture.balancing * term, metrics

        def accumulate(sums: Any, index: NamedArray, micro_batch: DeviceBatch) -> Any:
            (loss, metrics), gradients = contribution(rounded, index, micro_batch)
            return jax.tree.map(jnp.add, sums, (loss, gradients)), metrics

        zeros = (jnp.zeros((), jnp.float32), jax.tree.map(jnp.zeros_like, weights))
        scan = hax.scan(accumulate, micro_batches)
        (loss, gradients), metrics = scan(zeros, hax.arange(micro_batches), batch)
        return (loss, jax.tree.map(jnp.sum, metrics)), gradients

    def update(
        self, state: TrainState, batch: DeviceBatch, rate: jax.Array, frozen: Weights | None = None
    ) -> tuple[TrainState, Measurements]:
        """The whole step, as it is compiled."""
        seed = dropout.derive_seed(state.key, state.step)
        (loss, metrics), gradients = self.gradients(state.weights, batch, seed, frozen)
        transform = self.optimizer.transform()
        updates, moments = transform.update(gradients, state.optimizer, state.weights)
        weights = jax.tree.map(lambda old, update: old - rate * update, state.weights, updates)
        measured = Measurements(loss, optax.tree.norm(gradients), metrics)
        # A step that is not finite changes nothing but the count, and so the next has a new batch.
        is_finite = jnp.isfinite(measured.loss) & jnp.isfinite(measured.grad_norm)
        weights, moments = optax.tree.where(
            is_finite, (weights, moments), (state.weights, state.optimizer)
        )
        return TrainState(state.step + 1, weights, moments, state.key), measured

    def context(self, seeds: jax.Array | None = None) -> ForwardContext:
        """How the step runs the model. Without `seeds`, there is no dropout."""
        loss_tokens = _QLORA_LOSS_TOKENS if self.quantized else ForwardContext.max_loss_tokens
        return ForwardContext(
            precision=DtypePolicy(matmul=self.precision, activations=self.activations),
            rematerialize=self.rematerialize,
            unroll=self.unroll,
            max_loss_tokens=loss_tokens,
            shard=self.sharding.constrain,
            attention=kernel_on_mesh(
                self.attention, self.sharding, deterministic=self.deterministic
            ),
            seeds=seeds,
            lora_dropout=self.lora.dropout if self.lora else 0.0,
            platform=self.sharding.device.platform,
        )

    def _rounded(self, weights: Weights) -> Weights:
        """The blocks' matrices in bfloat16, cast once for all of a step's micro-batches.

        As under torch's autocast, a micro-batch's gradients for them are then bfloat16 too.
        """
        if not self.precision == self.activations == "bfloat16":
            return weights
        return {
            name: weight.astype(jnp.bfloat16) if is_block_matrix(name) else weight
            for name, weight in weights.items()
        }

    def _batch_axes(self, sequences: int, seq_len: int) -> Axes:
        rows = self.micro_batch_size * self.sharding.replicas
        return {"micro_batch": math.ceil(sequences / rows), "batch": rows, "position": seq_len}


@cache
def _compiled(step: Step) -> jax.stages.Wrapped:
    shardings = (shardings_of(step.template), step.sharding.stored({}))
    return jax.jit(
        step.update,
        out_shardings=shardings,
        donate_argnums=0,
        compiler_options=step.compiler_options,
    )
