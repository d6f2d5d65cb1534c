"""Proof 2. Logits, loss and gradients match those of transformers on torch."""

import zlib
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pytest

import jaxproof
from jaxproof.config.schema import OptimizerConfig
from jaxproof.convert.export.writing import to_tensors
from jaxproof.convert.loading import open_source
from jaxproof.convert.model import Model
from jaxproof.data.packing import Batch
from jaxproof.distributed.sharding import Sharding
from jaxproof.models.context import Precision, Rematerialization
from jaxproof.models.specs import Dropout
from jaxproof.proofs.cases import FLOAT32_TOLERANCE, GRADIENT_PREFIX, Case, relative_error
from jaxproof.proofs.strategies import TRAINED
from jaxproof.proofs.support import MESH_SIZES, devices
from jaxproof.training.optimizer import Optimizer
from jaxproof.training.step import Step

GRADIENT_TOLERANCE = 1e-4  # torch's own float32 gradients are up to 2e-5 from its float64 ones.
# bfloat16 keeps 8 bits, and the errors of a few layers add up.
BFLOAT16_LOSS_TOLERANCE = 5e-3
BFLOAT16_GRADIENT_TOLERANCE = 0.1

_REMATERIALIZATIONS: tuple[Rematerialization, ...] = (False, "selective", True)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "gradient_case" in metafunc.fixturenames:
        cases = [c for c in Case.all_in(metafunc.config.getoption("corpus")) if c.has_gradients]
        metafunc.parametrize("gradient_case", cases, ids=[case.name for case in cases])


def test_logits(case: Case) -> None:
    answers = case.answers()
    logits = jaxproof.load(case.model).logits(answers["tokens"])
    assert relative_error(logits, answers["logits"]) <= FLOAT32_TOLERANCE


def test_loss_and_gradients(gradient_case: Case) -> None:
    expected, found = _both_sides(gradient_case, "float32")
    # A gradient that is zero in exact arithmetic is all rounding, so it has no scale of its own.
    sizes = {name: np.abs(value).max() for name, value in expected.items()}
    floor = 0.1 * max(size for name, size in sizes.items() if name != "loss")
    errors = {
        name: relative_error(found[name], value, max(floor, sizes[name]))
        for name, value in expected.items()
    }
    assert errors.pop("loss") <= FLOAT32_TOLERANCE
    worst = max(errors, key=errors.__getitem__)
    assert errors[worst] <= GRADIENT_TOLERANCE, f"{worst} is off by {errors[worst]:.1e}"


@pytest.mark.parametrize("family", TRAINED)
def test_bfloat16_is_rounded_and_still_close(family: str, pytestconfig: pytest.Config) -> None:
    expected, found = _both_sides(
        Case(pytestconfig.getoption("corpus") / f"{family}-0"), "bfloat16"
    )
    assert relative_error(found.pop("loss"), expected.pop("loss")) <= BFLOAT16_LOSS_TOLERANCE
    exact = np.concatenate([expected[name].ravel() for name in expected])
    rounded = np.concatenate([found[name].ravel() for name in expected])
    error = np.linalg.norm(rounded - exact) / np.linalg.norm(exact)
    assert GRADIENT_TOLERANCE < error <= BFLOAT16_GRADIENT_TOLERANCE


def _both_sides(case: Case, precision: Precision) -> tuple[dict[str, Any], dict[str, Any]]:
    """The loss and each gradient: torch's, and those of the train step's own code."""
    answers = case.answers()
    expected = {
        name.removeprefix(GRADIENT_PREFIX): value
        for name, value in answers.items()
        if name == "loss" or name.startswith(GRADIENT_PREFIX)
    }
    found = _ours(case, Batch(answers["tokens"], answers["supervised"]), precision)
    assert found.keys() == expected.keys()
    return expected, found


def _ours(case: Case, batch: Batch, precision: Precision) -> dict[str, Any]:
    random = np.random.RandomState(zlib.crc32(f"{case.name} {precision}".encode()))
    sharding = Sharding.over(devices(random.choice(MESH_SIZES)))
    source = open_source(str(case.model))
    step = Step(
        architecture=replace(source.assets.architecture, dropout=Dropout()),
        optimizer=Optimizer.from_config(OptimizerConfig()),
        sharding=sharding,
        precision=precision,
        activations=precision,  # What `auto` gives.
        rematerialize=_REMATERIALIZATIONS[random.randint(3)],
        unroll=bool(random.randint(2)),
        micro_batch_size=random.randint(1, 3),
    )
    weights = sharding.place_weights(step.architecture, source.weights(), np.float32)
    compiled = jax.jit(step.gradients, compiler_options=step.compiler_options)
    (loss, _), gradients = compiled(weights, step.split(batch), np.uint32(0))
    return {"loss": loss, **to_tensors(Model(source.assets, gradients))}
