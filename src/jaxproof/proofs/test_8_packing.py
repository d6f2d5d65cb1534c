"""Proof 8. Conversations that share a row have the loss that they have in rows of their own."""

import zlib

import numpy as np
import pytest

from jaxproof.convert.loading import open_source
from jaxproof.data.cache import Tokens
from jaxproof.data.packing import Batch, PackedExamples, Selection
from jaxproof.distributed.sharding import Sharding
from jaxproof.proofs.cases import FLOAT32_TOLERANCE, Case
from jaxproof.proofs.strategies import POSITIONS
from jaxproof.proofs.support import MESH_SIZES, devices
from jaxproof.training.evaluation import forward_step, summed_loss

EXAMPLES = 12


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2", "qwen3_5_text"])
def test_packing_changes_no_loss(family: str, pytestconfig: pytest.Config) -> None:
    random = np.random.RandomState(zlib.crc32(family.encode()))
    source = open_source(str(Case(pytestconfig.getoption("corpus") / f"{family}-0").model))
    architecture = source.assets.architecture
    sharding = Sharding.over(devices(random.choice(MESH_SIZES)))
    weights = sharding.place_weights(architecture, source.weights(), np.float32)

    lengths = random.randint(2, POSITIONS * 2 // 3, EXAMPLES)
    places = np.arange(POSITIONS)
    is_real = places < lengths[:, None]
    alone = Batch(
        (random.randint(architecture.vocab_size, size=is_real.shape) * is_real).astype(np.int32),
        is_real & (places >= random.randint(1, lengths)[:, None]),
    )
    tokens = Tokens(alone.tokens[is_real], lengths, "", alone.supervised[is_real])
    examples = PackedExamples(Selection.whole(tokens), POSITIONS)
    assert len(examples) < EXAMPLES
    packed = examples.take(range(len(examples))).padded(EXAMPLES)

    step = forward_step(architecture, sharding)
    found, expected = (summed_loss(step, weights, batch) for batch in (packed, alone))
    np.testing.assert_allclose(found, expected, FLOAT32_TOLERANCE)
