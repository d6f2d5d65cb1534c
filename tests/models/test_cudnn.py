"""What we ask of cuDNN, with a model of its kernels in their place. Proof 9 has the real ones."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import cudnn_model
import haliax as hax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as fused

from helpers import LLAMA
from jaxproof.config.schema import MeshConfig
from jaxproof.convert.families import parse_sizes
from jaxproof.distributed.sharding import Sharding
from jaxproof.models.context import KEPT, ForwardContext
from jaxproof.models.decoder import Decoder
from jaxproof.models.kernels import cudnn, cudnn_calls, dispatch
from jaxproof.models.kernels.choice import AttentionKernel, AttentionSpec
from jaxproof.models.kernels.inputs import KV_AXES, QUERY_AXES
from jaxproof.models.kernels.trial import KernelTrial
from jaxproof.models.specs import Dropout, Window
from jaxproof.planning import attention

pytestmark = pytest.mark.slow(tiny=True)

AMPERE = AttentionKernel("cudnn", capability=(8, 6))
HOPPER = AttentionKernel("cudnn", capability=(9, 0), deterministic=False)
# In float32, which cuDNN itself lacks, so that no mistake can hide in the tolerance.
TRIAL = KernelTrial(backend=HOPPER, precision="float32", length=150, head_size=12, group=2)
PACKED = replace(TRIAL, packed=True)
WINDOWS = {"window": 20, "in_some_layers": True}
SPEC = AttentionSpec(
    architecture=parse_sizes(LLAMA).architecture(),
    platform="gpu",
    capability=(9, 0),
    precision="bfloat16",
    seq_len=128,
    packed=True,
    deterministic=False,
)


@pytest.fixture
def calls(monkeypatch):
    return cudnn_model.install(monkeypatch)


@pytest.mark.parametrize(
    ("trial", "methods"),
    [
        (replace(TRIAL, **WINDOWS), {"causal"}),
        (replace(PACKED, **WINDOWS), {"offsets", "mask"}),
        (replace(PACKED, backend=AMPERE, length=192, **WINDOWS), {"mask"}),
        (replace(PACKED, backend=replace(HOPPER, deterministic=True)), {"mask"}),
        (
            replace(PACKED, backend=AttentionKernel("cudnn", capability=(10, 0))),
            {"offsets", "mask"},
        ),
        (replace(TRIAL, dropout=0.4, precision="bfloat16"), {"causal", "mask"}),
        (replace(PACKED, dropout=0.4, window=20, batch=1), {"mask"}),
    ],
    ids=["text", "hopper", "ampere", "deterministic", "blackwell", "dropout", "packed dropout"],
)
def test_each_method_matches_plain_attention(calls, trial, methods):
    assert trial.fault() is None
    assert set(calls) == methods


@pytest.mark.skipif(not cudnn_calls.has_soft_caps(), reason="This JAX has no score_mod.")
def test_a_soft_cap(calls):
    assert replace(TRIAL, cap=2.0, **WINDOWS).fault() is None
    assert set(calls) == {"mask"}


def test_many_scores_are_taken_a_few_heads_at_a_time(calls, monkeypatch):
    monkeypatch.setattr(cudnn, "_MAX_SCORE_BYTES", cudnn_calls.score_bytes(2 * 2 * 2, 150))
    assert replace(PACKED, backend=AMPERE, kv_heads=6, dropout=0.4).fault() is None
    assert len(calls) == 3 * 4


def test_validation_without_dropout_takes_the_method_that_was_tried_with_it(calls):
    qkv, cotangent, mask, _ = replace(PACKED, dropout=0.4).inputs()[0]
    jax.block_until_ready(jax.jit(PACKED.results)(qkv, cotangent, mask, None))
    assert set(calls) == {"mask"}


def test_the_trial_has_a_query_whose_keys_are_all_dropped():
    architecture = replace(SPEC.architecture, heads=2, kv_heads=2, dropout=Dropout(attention=0.01))
    trial = attention.trial_of("cudnn", replace(SPEC, architecture=architecture, packed=False))
    qkv, cotangent, mask, seeds = trial.inputs()[0]
    plain = replace(trial, backend=AttentionKernel("plain"))
    output, *_ = jax.jit(plain.results)(qkv, cotangent, mask, seeds)
    assert (output == 0).all(-1).any()


def test_each_device_has_offsets_into_its_own_rows_and_heads(calls):
    on_mesh = attention.kernel_on_mesh("cudnn", Sharding.over(jax.devices(), MeshConfig(tensor=2)))
    trial = replace(PACKED, backend=replace(HOPPER, layout=on_mesh.layout), batch=4)
    assert trial.fault() is None
    assert "offsets" in calls


def test_segments_are_the_examples_of_any_rows_or_are_known_not_to_fit():
    random, length, room = np.random.RandomState(0), 64, 3 * cudnn.SEGMENTS_PER_ROW
    find, outcomes = jax.jit(cudnn._segment_starts), set()
    for _ in range(200):
        positions, expected = np.zeros((3, length), np.int32), []
        for index, row in enumerate(positions):
            # From a row of nothing but padding to one that is full of the shortest examples.
            filled, longest = 0, random.choice([2, 2, 4, length])
            limit = random.choice([0, length - 1, length, length, length])
            while filled + (size := random.randint(1, longest + 1)) <= limit:
                row[filled : filled + size] = np.arange(size)
                filled += size
            # Lone tokens at a row's end predict nothing, and can't be told from its padding.
            end = np.flatnonzero(row).max(initial=-1) + 1
            expected += [index * length + at for at in np.flatnonzero(row == 0) if at <= end]
        starts, have_room = find(positions)
        outcomes.add(bool(have_room))
        assert have_room == (len(expected) <= room)
        if have_room:
            assert starts.ravel().tolist() == expected + [3 * length] * (room - len(expected))
    assert outcomes == {True, False}


@pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="This JAX's own offsets are wrong.")
def test_our_offsets_are_those_that_jax_gives_cudnn():
    query, key = jnp.zeros((2, 10, 6, 8)), jnp.zeros((2, 10, 2, 8))
    lengths = jnp.array([[3, 7, -1], [2, 4, 4]])
    offsets = jnp.array([[0, 3, -1, -1], [0, 2, 6, -1]])
    expected = fused._fix_seqlen_offsets(lengths, lengths, offsets, offsets, query, key)
    found = cudnn_calls._segments(jnp.array([[0, 3, 10], [12, 16, 20]]), query, key)
    assert [each.tolist() for each in found] == [each.tolist() for each in expected]


def _keys_by_the_querys_head_count(real, starts, query, key):
    return real(starts, query, query)


def _offsets_from_each_rows_start(real, starts, query, key):
    lengths, _, *offsets = real(starts, query, key)
    return lengths, lengths, offsets[0] % query[0].size, offsets[1] % key[0].size


def _padding_in_no_segment(real, starts, query, key):
    lengths, _, *offsets = real(starts, query, key)
    lengths = lengths.at[0, 3].set(0)  # It follows the first row's three examples.
    return lengths, lengths, *offsets


@pytest.mark.parametrize(
    "fault", [_keys_by_the_querys_head_count, _offsets_from_each_rows_start, _padding_in_no_segment]
)
def test_the_trial_before_a_run_catches(calls, monkeypatch, caplog, fault):
    real = cudnn_calls._segments
    monkeypatch.setattr(cudnn_calls, "_segments", lambda *arguments: fault(real, *arguments))
    assert attention.select_kernel("auto", SPEC, jax.devices()[0]) == "blocked"
    assert "failed its trial: its output is off by" in caplog.text
    if fault is _keys_by_the_querys_head_count:
        monkeypatch.setattr(cudnn_calls, "_segments", real)
        assert attention.select_kernel("auto", SPEC, jax.devices()[0]) == "cudnn"


def test_selective_rematerialization_runs_the_forward_kernel_once(calls):
    qkv, _, mask, _ = TRIAL.inputs()[0]
    context = ForwardContext(attention=AMPERE)

    def loss(qkv):
        named = map(hax.named, qkv, (QUERY_AXES, KV_AXES, KV_AXES))
        return jnp.sin(dispatch.attend(*named, mask, context).array).sum()

    for policy, count in ((jax.checkpoint_policies.save_only_these_names(KEPT), 2), (None, 3)):
        calls.clear()
        jax.block_until_ready(jax.jit(jax.value_and_grad(jax.checkpoint(loss, policy=policy)))(qkv))
        assert len(calls) == count


@pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="Older XLA may keep the branch.")
def test_unrolled_layers_do_not_branch_on_their_window(calls):
    """A GPU has to stop at each branch, and tell the host which way it goes."""
    architecture = replace(SPEC.architecture, layers=2, window=Window(size=4, layers=(0,)))
    weights = {name: hax.zeros(axes) for name, axes in architecture.weight_axes().items()}
    tokens = hax.zeros({"batch": 1, "position": 8}, jnp.int32)

    def branches(unroll):
        context = ForwardContext(attention=AMPERE, unroll=unroll)
        logits = jax.jit(lambda weights: Decoder(architecture, weights).logits(tokens, context))
        return " conditional(" in logits.lower(weights).compile().as_text()

    assert (branches(unroll=False), branches(unroll=True)) == (True, False)


def test_in_older_xla_each_segment_takes_a_rows_workspace(monkeypatch):
    monkeypatch.setattr(cudnn, "_HAS_WORKSPACE_PER_SEGMENT", True)
    size = partial(cudnn.workspace_bytes, query_shape=(8, 8, 4, 2048, 64))
    assert size(HOPPER, packed=True) == cudnn.SEGMENTS_PER_ROW * size(HOPPER, packed=False)
    assert size(AMPERE, packed=True) == size(AMPERE, packed=False)


def test_a_compile_only_gpu_without_a_capability_is_known_by_its_name():
    assert attention.compute_capability(SimpleNamespace(device_kind="H100")) == (9, 0)
    assert attention.compute_capability(jax.devices()[0]) is None
