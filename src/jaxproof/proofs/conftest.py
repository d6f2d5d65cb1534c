"""Options and fixtures. Settings that JAX reads at import are made here, before it is imported."""

import os
from pathlib import Path

import hypothesis
import pytest

os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["TRANSFORMERS_VERBOSITY"] = "error"

hypothesis.settings.register_profile(
    "proofs",
    derandomize=True,
    database=None,
    deadline=None,
    report_multiple_bugs=False,
    suppress_health_check=list(hypothesis.HealthCheck),
    # An example costs up to a second, and shrinking one would take hundreds more.
    phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate],
)
hypothesis.settings.load_profile("proofs")


def pytest_addoption(parser: pytest.Parser) -> None:
    shipped = Path(__file__).parent / "reference"
    parser.addoption("--corpus", type=Path, default=shipped, help="the oracle's reference cases")
    parser.addoption("--exports", type=Path, help="leave exports here, for the oracle to load")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "case" in metafunc.fixturenames:
        from jaxproof.proofs.cases import Case

        corpus = metafunc.config.getoption("corpus")
        cases = Case.all_in(corpus)
        if not cases:
            raise pytest.UsageError(f"There are no reference cases in {corpus}.")
        metafunc.parametrize("case", cases, ids=[case.name for case in cases])


@pytest.fixture(scope="session")
def exports(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    return request.config.getoption("exports") or tmp_path_factory.mktemp("exports")


@pytest.fixture(scope="session", autouse=True)
def _private_token_cache(tmp_path_factory: pytest.TempPathFactory) -> None:
    os.environ["JAXPROOF_CACHE"] = str(tmp_path_factory.mktemp("cache"))
