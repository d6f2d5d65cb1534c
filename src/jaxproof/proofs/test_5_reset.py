"""Proof 5. An optimizer reset keeps the weights, and equals a fresh optimizer on them."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxproof.proofs.runs import Recipe, recipes
from jaxproof.proofs.support import assert_identical, scratch

each_recipe = pytest.mark.parametrize("recipe", recipes(), ids=str)


@each_recipe
@settings(max_examples=2)
@given(st.integers(2, 6), st.integers(1, 2**32 - 1))
def test_a_reset_equals_a_new_run_on_the_export(recipe: Recipe, steps: int, seed: int) -> None:
    with scratch() as folder:
        earlier = recipe.train(recipe.config(folder, "earlier", train={"steps": steps})).folder
        reset = {"seed": seed, "init_from": str(earlier), "reset_optimizer": True}
        found = recipe.train(recipe.config(folder, "reset", train=reset))
        expected = recipe.train(
            recipe.config(folder, "fresh", train={"seed": seed}, model=str(earlier / "hf"))
        )
        assert_identical(expected.state(), found.state())
        assert found.metrics() == expected.metrics()


@each_recipe
def test_a_reset_keeps_the_weights(recipe: Recipe, tmp_path: Path) -> None:
    earlier = recipe.train(recipe.config(tmp_path, "earlier"))
    # The schedule starts over too, and the first step of a warm-up has a rate of zero.
    reset = {"steps": 1, "init_from": str(earlier.folder), "reset_optimizer": True}
    later = recipe.train(recipe.config(tmp_path, "later", train=reset))
    assert_identical(earlier.export(), later.export())
    assert later.state()["step"] == later.state()["optimizer/count"] == 1


@each_recipe
def test_without_a_reset_the_whole_state_carries_on(recipe: Recipe, tmp_path: Path) -> None:
    unbroken = recipe.train(recipe.config(tmp_path, "unbroken", checkpoint={"every": 3, "keep": 2}))
    start = {"init_from": str(unbroken.folder / "checkpoints" / "step-3")}
    later = recipe.train(recipe.config(tmp_path, "later", train=start))
    assert_identical(unbroken.state(), later.state())
    assert later.metrics() == unbroken.metrics()[3:]
