"""Generating through the KV cache, against reading each sequence whole."""

from functools import partial
from unittest import mock

import haliax as hax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from generation_helpers import greedy

from helpers import GPT2, LLAMA, QWEN35
from jaxproof.convert.families import parse_sizes
from jaxproof.distributed.sharding import Sharding
from jaxproof.io.errors import JaxproofError
from jaxproof.models import generation
from jaxproof.models.context import ForwardContext
from jaxproof.models.decoder import Decoder
from jaxproof.models.decoding import CachedDecoder
from jaxproof.models.generation import Generator
from jaxproof.models.sampling import Sampling

IDS = np.random.RandomState(0).randint(40, size=60).tolist()
PROMPTS = [IDS[:5], IDS[5:7], IDS[10:29]]
LONGROPE = {
    "family": "phi3",
    "original_max_position_embeddings": 7,
    "rope_scaling": {"type": "longrope", "short_factor": [1, 2], "long_factor": [3, 9]},
}
DYNAMIC = {"max_position_embeddings": 4, "rope_scaling": {"type": "dynamic", "factor": 8}}
GEMMA2 = {"family": "gemma2", "head_dim": 4, "sliding_window": 3, "attn_logit_softcapping": 2.0}
GEMMA3 = {"family": "gemma3_text", "head_dim": 4, "sliding_window": 3, "sliding_window_pattern": 2}
# One CPU runs a block at a time. Two take an accelerator's path, with one program for a token.
ON_HOST, ONE_PROGRAM = 1, 2


def model(sizes, devices=ON_HOST, dtype="float32"):
    architecture, random = parse_sizes(sizes).architecture(), np.random.RandomState(1)
    weights = (
        (name, random.normal(0, 0.5, tuple(axes.values())).astype(dtype))
        for name, axes in architecture.weight_axes().items()
    )
    return architecture, Sharding.over(jax.devices()[:devices]).place_weights(architecture, weights)


@pytest.fixture(autouse=True)
def narrow_chunks(monkeypatch):
    """So that the last prompt takes two."""
    monkeypatch.setattr(generation, "_CHUNK_WIDTHS", (16,))


@partial(jax.jit, static_argnums=0)
def _whole(architecture, weights, tokens):
    tokens = hax.named(tokens, ("batch", "position"))
    return Decoder(architecture, weights).logits(tokens, ForwardContext()).array[0]


def whole(architecture, weights, tokens, length=32):
    """The logits after each token, with no cache. Padded, so that it compiles once."""
    padded = np.pad(tokens, (0, length - len(tokens)))[None]
    return np.asarray(_whole(architecture, weights, padded))[: len(tokens)]


def assert_as_whole(architecture, weights, prompts, counts, atol=3e-5, precision=None):
    generator = Generator(CachedDecoder(architecture, weights, precision))
    for prompt, new, logits in zip(prompts, *greedy(generator, prompts, counts), strict=True):
        expected = whole(architecture, weights, prompt + new)[len(prompt) - 1 : -1]
        np.testing.assert_allclose(logits, expected, atol=atol)
        assert new == logits.argmax(-1).tolist()


@pytest.mark.slow(tiny=True)
@pytest.mark.parametrize(
    ("sizes", "devices"),
    [
        (GPT2 | {"scale_attn_by_inverse_layer_idx": True}, ON_HOST),
        (LLAMA | GEMMA2, ON_HOST),
        (LLAMA | GEMMA3, ONE_PROGRAM),
        (LLAMA | {"family": "phi"}, ON_HOST),
        (QWEN35, ON_HOST),
    ],
    ids=["gpt2", "gemma2", "gemma3", "phi", "qwen3_5"],
)
def test_neither_the_cache_nor_the_batch_changes_a_logit(sizes, devices):
    # The last row reaches the last position, and the others go on.
    assert_as_whole(*model(sizes, devices), PROMPTS, [20, 3, 13])


@pytest.mark.slow(tiny=True)
@pytest.mark.parametrize("devices", [ON_HOST, ONE_PROGRAM])
def test_each_row_of_phi3_is_short_until_it_is_long_and_then_all_long(devices):
    architecture, weights = model(LLAMA | LONGROPE, devices)
    found = greedy(Generator(CachedDecoder(architecture, weights)), PROMPTS, [9] * 3)
    for prompt, new, logits in zip(PROMPTS, *found, strict=True):
        short = whole(architecture, weights, (prompt + new)[:7], length=7)
        long = whole(architecture, weights, prompt + new)
        assert np.abs(short - long[:7]).max() > 1e-3
        expected = np.concatenate([short, long[7:]])[len(prompt) - 1 : -1]
        np.testing.assert_allclose(logits, expected, atol=3e-5)


@pytest.mark.slow(tiny=True)
def test_dynamic_scaling_follows_each_rows_own_length():
    architecture, weights = model(LLAMA | DYNAMIC)
    generator = Generator(CachedDecoder(architecture, weights))
    _, together = greedy(generator, PROMPTS, [5] * 3)
    # The second prompt starts as the first does, whose keys have other angles and can't be reused.
    for prompt, logits in [(IDS[:3], None), *zip(PROMPTS, together, strict=True)]:
        _, (alone,) = greedy(generator, [prompt], [5])
        if logits is not None:
            np.testing.assert_allclose(logits, alone, atol=3e-5)
    expected = whole(architecture, weights, PROMPTS[2], length=len(PROMPTS[2]))[-1]
    np.testing.assert_allclose(together[2][0], expected, atol=3e-5)


@pytest.mark.slow(tiny=True)
def test_the_cache_grows_and_a_later_prompt_reads_only_what_is_new(monkeypatch):
    monkeypatch.setattr(generation, "_MIN_SLOTS", 16)
    monkeypatch.setattr(generation, "_MAX_RESERVED", 2)
    architecture, weights = model(LLAMA)
    decoder = CachedDecoder(architecture, weights)
    generator = Generator(decoder)
    (first,), _ = greedy(generator, [IDS[:5]], [14])
    # The last of these parts from the one before, as when a template rewrites an earlier turn.
    for prompt, known in [(IDS[:5] + first + IDS[:3], 18), (IDS[:5] + first[:13] + [39, 39], 18)]:
        with mock.patch.object(decoder, "extend", wraps=decoder.extend) as extend:
            (new,), (logits,) = greedy(generator, [prompt], [4])
        assert extend.call_args_list[0].args[0].start == known
        expected = whole(architecture, weights, prompt + new)[len(prompt) - 1 : -1]
        np.testing.assert_allclose(logits, expected, atol=3e-5)


@pytest.mark.slow(tiny=True)
def test_a_recurrent_state_is_reused_only_if_the_prompt_has_all_of_its_tokens():
    architecture, weights = model(QWEN35, ONE_PROGRAM)
    decoder = CachedDecoder(architecture, weights)
    generator = Generator(decoder)
    (reply,), _ = greedy(generator, [IDS[:5]], [6])
    stop = next(token for token in reply[1:] if token != reply[0])
    # An accelerator has read the stop token by the time that the host sees it.
    stopped = [token for _, token in generator.generate([IDS[:5]], [9], Sampling(), 0, [stop])]
    chat = IDS[:5] + stopped
    for prompt, known in [(chat + IDS[:3], len(chat)), (chat + IDS[5:9], 0)]:
        with mock.patch.object(decoder, "extend", wraps=decoder.extend) as extend:
            (new,), (logits,) = greedy(generator, [prompt], [2])
        assert extend.call_args_list[0].args[0].start == known
        expected = whole(architecture, weights, prompt + new)[len(prompt) - 1 : -1]
        np.testing.assert_allclose(logits, expected, atol=3e-5)


@pytest.mark.slow(tiny=True)
def test_bfloat16_weights_stay_as_and_where_they_are():
    architecture, weights = model(LLAMA | {"hidden_size": 32}, dtype=jnp.bfloat16)
    decoder = CachedDecoder(architecture, weights)
    assert {x.dtype.name for x in jax.tree.leaves(decoder.empty_caches(1, 16))} == {"bfloat16"}
    stacked = np.asarray(weights["blocks.mlp.up.weight"].array)
    for index, layer in enumerate(decoder._layers):
        assert any(np.shares_memory(stacked[index], np.asarray(x)) for x in layer.arrays)
    assert_as_whole(architecture, weights, PROMPTS[:1], [6], precision="float32")
    assert_as_whole(architecture, weights, PROMPTS[:1], [6], atol=0.2)
    with pytest.raises(AssertionError):
        assert_as_whole(architecture, weights, PROMPTS[:1], [6], atol=1e-3)


def test_weights_that_are_not_finite():
    architecture, weights = model(LLAMA)
    weights["final_norm.weight"] *= np.inf
    with pytest.raises(JaxproofError, match="not finite"):
        greedy(Generator(CachedDecoder(architecture, weights)), PROMPTS[:1], [2])


def test_draws_follow_the_distribution_and_tokens_count_as_seen():
    logits = np.log(np.tile(np.float32([0.5, 0.05, 0.3, 0.15]), (4000, 1)))
    keys = np.stack([np.zeros(4000), np.arange(4000)], axis=1).astype(np.uint32)
    state = generation._SamplerState(np.zeros(logits.shape, bool), keys)
    sampling = Sampling(temperature=1, top_k=3, top_p=0.8)
    first, state = generation._sample(sampling, logits, state)
    np.testing.assert_array_equal(state.seen, np.arange(4) == first)
    second, _ = generation._sample(sampling, logits, state)
    np.testing.assert_allclose(np.bincount(first[:, 0]) / 4000, [0.625, 0, 0.375], atol=0.025)
    assert np.mean(first == second) == pytest.approx(0.625**2 + 0.375**2, abs=0.025)


@pytest.mark.parametrize(
    "settings", [{"temperature": 1e-60}, {"top_p": 1e-60}, {"temperature": 1e60, "top_k": 1}]
)
def test_extreme_settings_leave_the_likeliest_token(settings):
    choose = jax.jit(Sampling(**{"temperature": 1} | settings).choose)
    assert choose(np.float32([-3, 1, 2, 0]), np.zeros(4, bool), jax.random.key(0)) == 2
