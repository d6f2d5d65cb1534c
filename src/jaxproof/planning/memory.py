"""A train step's memory, by a formula that follows what XLA holds at each point of the step.

`benchmarks/plans.py` compares it with the compiler's figure and with measured peaks.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import jax

from jaxproof.models.architecture import Architecture, is_block_matrix
from jaxproof.models.kernels.choice import AttentionKernel
from jaxproof.models.kernels.cudnn import workspace_bytes
from jaxproof.models.kernels.cudnn_calls import score_bytes
from jaxproof.models.kernels.dispatch import is_plain
from jaxproof.models.loss import chunk_tokens
from jaxproof.planning.ahead_of_time import BatchShape

if TYPE_CHECKING:
    from jaxproof.training.step import Step

_RUNTIME_BYTES = 800 * 2**20  # Python, the libraries, and what the compiler leaves behind.
_WORKING_BLOCKS = 3  # In units of what a block saves. Fitted to XLA's figures.
_DELTA_NET_ARRAYS = 20  # Roughly, in a layer's backward pass. Each is the size of its values.
_NF4_ITEMSIZE = 4.5 / 8
_ITEMSIZE = {"float32": 4, "bfloat16": 2}


class Memory(NamedTuple):
    """Bytes on each accelerator, or in the process whose CPU devices train."""

    weights: int
    optimizer: int
    gradients: int
    activations: int  # And all else that a step holds while it runs.
    workspace: int  # cuDNN's, where the compiler has not counted it.
    runtime: int

    @property
    def peak(self) -> int:
        return sum(self)

    @property
    def state(self) -> int:
        """What is held between steps."""
        return self.weights + self.optimizer + self.runtime


def estimate(step: Step, batch: BatchShape) -> Memory:
    """From shapes alone. The weights and the optimizer state are exact, and the rest a formula."""
    return with_scratch(step, int(_scratch(step, batch)), cudnn_workspace(step, batch))


def with_scratch(step: Step, scratch: int, workspace: int) -> Memory:
    """`scratch` is the bytes that each device needs beside the state, the gradients among them."""
    is_cpu = step.sharding.device.platform == "cpu"
    sharers = _devices_per_process(step) if is_cpu else 1
    trained = _shard_bytes(step.template.weights)
    gradients = min(trained, scratch)
    return Memory(
        weights=sharers * (trained + _shard_bytes(step.frozen_template)),
        optimizer=sharers * _shard_bytes(step.template.optimizer),
        gradients=sharers * gradients,
        activations=sharers * (scratch - gradients),
        workspace=workspace,
        runtime=_RUNTIME_BYTES if is_cpu else 0,
    )


def cudnn_workspace(step: Step, batch: BatchShape) -> int:
    if step.attention != "cudnn":
        return 0
    architecture, tensor = step.architecture, step.sharding.mesh.shape["tensor"]
    kv_heads = max(1, architecture.kv_heads // tensor)
    group = architecture.heads // tensor // kv_heads
    query_shape = (step.micro_batch_size, kv_heads, group, batch.seq_len, architecture.head_size)
    return workspace_bytes(step.context().attention, query_shape, packed=batch.packed)


def async_save_bytes(step: Step) -> int:
    """The copy of the state that a background save holds. An accelerator's is on its host."""
    if step.sharding.device.platform != "cpu":
        return 0
    return _devices_per_process(step) * _shard_bytes(step.template)


def _scratch(step: Step, batch: BatchShape) -> float:
    """What a device holds beside the state, at the peak of the loss or of the backward pass."""
    architecture, mesh = step.architecture, step.sharding.mesh.shape
    itemsize = _ITEMSIZE[step.precision]
    tokens = step.micro_batch_size * batch.seq_len
    weights = step.template.weights
    trained = _shard_bytes(weights)
    in_blocks = _shard_bytes([weights[name] for name in weights if is_block_matrix(name)])

    # With bfloat16 activations the blocks' matrices are cast once, and so are their gradients.
    is_cast_once = step.precision == step.activations == "bfloat16"
    casts = in_blocks / 2 if is_cast_once else 0
    accumulates = batch.sequences > step.micro_batch_size * step.sharding.replicas
    throughout = casts + (trained if accumulates else 0) + _cudnn_masks(step, batch)

    # FSDP gathers a block's matrices as it runs, and otherwise mixed precision may cast them there.
    # Without activation checkpointing, every block's copy waits for the backward pass.
    shapes = architecture.weight_axes()
    shared = [name for name in shapes if is_block_matrix(name) and "expert" not in shapes[name]]
    matrices = sum(math.prod(shapes[name].values()) for name in shared)
    is_gathered = step.sharding.replicas > mesh["data"]
    is_copied = is_gathered or (itemsize < 4 and not is_cast_once and step.lora is None)
    if step.unroll and step.sharding.device.platform == "cpu":  # XLA copies a layer from its stack.
        is_copied = is_copied or step.lora is not None or not is_cast_once
    copy = itemsize * matrices / architecture.layers / mesh["tensor"] if is_copied else 0
    dequantized = 0.0
    if step.quantized:  # One matrix at a time is in floats. Unrolled layers copy their codes.
        largest = max(math.prod([*shapes[name].values()][1:]) for name in shared)
        copy, dequantized = 0, itemsize * largest / mesh["tensor"]
        frozen = step.frozen_template or {}
        codes = [frozen[name] for name in frozen if name.endswith((".codes", ".scales"))]
        throughout += _shard_bytes(codes) if step.unroll else 0
    block = tokens * _saved_per_token(step, batch.seq_len)
    checkpointed = tokens * _checkpointed_per_token(step)
    saved = architecture.layers * (checkpointed if step.rematerialize else block + copy)

    # The loss holds the LM head whole, with its float32 gradient, and one chunk's logits.
    vocab = architecture.vocab_size / mesh["tensor"]
    head = vocab * architecture.embed_size
    is_head_copied = is_gathered or (itemsize < 4 and step.lora is None)
    is_head_trained = step.lora is None or bool(step.lora.saved)
    logits = vocab * min(tokens, chunk_tokens(architecture.embed_size, step.context()))
    loss = head * (itemsize * is_head_copied + 4 * is_head_trained) + (4 + itemsize) * logits

    # A block's backward pass holds its gradients, and what it recomputes or a scan copies out.
    recomputed = _for_experts(step, tokens) + _for_delta_net(step, tokens)
    blocks = _WORKING_BLOCKS - (step.rematerialize is True)  # Then there is nothing to copy out.
    working = blocks * block + copy + dequantized + recomputed
    if step.sharding.device.platform == "cpu":
        # Its matmuls write float32, and its schedule reuses little of the loss's memory.
        return throughout + saved + loss + (4 - itemsize) * logits + trained + working
    gradients = trained - casts
    if not step.unroll:  # A scan keeps its stacks of activations and of gradients to its end.
        return throughout + saved + max(loss, gradients + working)
    # Unrolled, each layer frees its activations as it makes its gradients.
    backward = max(saved + trained - in_blocks, gradients)
    return throughout + max(
        saved + loss, backward + (working if step.rematerialize else block + recomputed)
    )


def _for_experts(step: Step, tokens: int) -> float:
    """What the backward pass of one layer's experts holds. They save nothing for it."""
    architecture, mesh = step.architecture, step.sharding.mesh.shape
    if (spec := architecture.experts) is None:
        return 0
    pooled = mesh.get("expert", 1)
    own = 3 * spec.experts * spec.size * architecture.embed_size / pooled / mesh["tensor"]
    # A copy out of the stack, and unless they are frozen, float32 sums for their gradients.
    itemsize = _ITEMSIZE[step.precision]
    weights = own * (itemsize if step.lora else 2 * itemsize + 4)
    if any(".experts." in name for name, _ in step.quantized):
        weights = own * _NF4_ITEMSIZE
    return weights + 3 * 4 * pooled * tokens * architecture.embed_size


def _for_delta_net(step: Step, tokens: int) -> float:
    """The chunks' float32 intermediates, which its backward pass computes again."""
    if (spec := step.architecture.delta_net) is None:
        return 0
    values = tokens * spec.value_heads * spec.value_size / step.sharding.mesh.shape["tensor"]
    return _DELTA_NET_ARRAYS * 4 * values


def _mean_width(architecture: Architecture, *suffixes: str) -> float:
    """The outputs of the projections whose names end so, in the mean over the layers."""
    total = 0
    for name, axes in architecture.weight_axes().items():
        if is_block_matrix(name) and name.removesuffix(".weight").endswith(suffixes):
            layers, outputs, _ = axes.values()
            total += layers * outputs
    return total / architecture.layers


def _saved_per_token(step: Step, seq_len: int) -> float:
    """The bytes that one block saves for the backward pass, without activation checkpointing."""
    architecture, tensor = step.architecture, step.sharding.mesh.shape["tensor"]
    # Beside the projections' results, the inputs of matmuls: from each norm, and from the MLP.
    normed = 2 * architecture.embed_size if architecture.pre_norms else 0
    inputs = normed + _mean_width(architecture, "mlp.up") / tensor
    scores = 12 * architecture.heads / tensor * seq_len if _holds_scores(step, seq_len) else 0
    if architecture.query_key_norms:  # Attention no longer reads the projections' own results.
        inputs += _mean_width(architecture, "attention.query", "attention.key") / tensor
    return _results_per_token(step) + _ITEMSIZE[step.precision] * inputs + scores


def _checkpointed_per_token(step: Step) -> float:
    if step.rematerialize == "selective":
        return _results_per_token(step)
    return _ITEMSIZE[step.activations] * step.architecture.embed_size  # Only the block's input.


def _results_per_token(step: Step) -> float:
    """A block's input, and those results of attention and projections that a gradient needs."""
    architecture, tensor = step.architecture, step.sharding.mesh.shape["tensor"]
    projected = ("query", "key", "value", "attention.gate", "delta_net.gate", "mlp.gate", "mlp.up")
    attended = _mean_width(architecture, "attention.query", "attention.gate", "delta_net.value")
    split = _mean_width(architecture, *projected) + attended
    embed = (4 if architecture.post_norms else 2) * architecture.embed_size
    return _ITEMSIZE[step.activations] * (embed + split / tensor)


def _cudnn_masks(step: Step, batch: BatchShape) -> int:
    """cuDNN takes packing as a bias that all heads share, and dropout as one for each head."""
    if step.attention != "cudnn":
        return 0
    architecture, tensor = step.architecture, step.sharding.mesh.shape["tensor"]
    biases = batch.packed + (architecture.heads // tensor if architecture.dropout.attention else 0)
    return score_bytes(step.micro_batch_size * biases, batch.seq_len)


def _holds_scores(step: Step, seq_len: int) -> bool:
    """Flash attention runs as plain attention on a sequence that is too short for its tiles."""
    platform = step.sharding.device.platform
    if platform == "cpu":  # Its tiles are so small that the other terms cover those scores.
        return step.attention == "plain"
    return is_plain(AttentionKernel(step.attention, platform), seq_len)


def _shard_bytes(tree: object) -> int:
    return sum(
        math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize
        for leaf in jax.tree.leaves(tree)
    )


def _devices_per_process(step: Step) -> int:
    processes = {device.process_index for device in step.sharding.mesh.devices.flat}
    return step.sharding.size // len(processes)
