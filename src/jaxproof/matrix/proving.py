"""Runs the property suite in an environment, and decides whether it passed."""

import tempfile
import time
from pathlib import Path

from jaxproof import files
from jaxproof.cells.evidence import Corpus, Proofs, Rung, failed, not_run, passed
from jaxproof.cells.project import Project
from jaxproof.errors import listing
from jaxproof.matrix.oracle import Oracle, shipped_corpus
from jaxproof.matrix.runners.environment import Command, Environment

_HAS_DEVICE = "import sys, jax; sys.exit(jax.default_backend() == 'cpu')"


def prove_on_device(
    project: Project, environment: Environment, oracle: Oracle | None
) -> tuple[Rung, Proofs | None]:
    if environment.run(Command(["-c", _HAS_DEVICE])) != 0:
        return not_run("JAX found no accelerator."), None
    return prove(project, environment, oracle, "--on-device")


def prove(
    project: Project, environment: Environment, oracle: Oracle | None, *options: str
) -> tuple[Rung, Proofs | None]:
    corpus = oracle.corpus() if oracle else shipped_corpus(project)
    with tempfile.TemporaryDirectory() as folder:
        report_file, exports = Path(folder) / "report.json", Path(folder) / "exports"
        arguments = ["-m", "jaxproof.proofs", f"--report={report_file}", f"--exports={exports}"]
        if oracle:
            arguments.append(f"--corpus={corpus}")
        started = time.monotonic()
        code = environment.run(
            Command([*arguments, *options], reads=[corpus] if oracle else [], writes=[Path(folder)])
        )
        seconds = time.monotonic() - started
        if not report_file.exists():
            return failed(f"The proofs exited with {code} before they could report."), None
        report = files.read_json(report_file)
        verdicts = oracle.judge(exports) if oracle else {}

    proofs = Proofs(
        **report["counts"],
        devices=report["devices"],
        attention=report["attention"],
        seconds=round(seconds, 1),
        corpus=Corpus(
            origin="oracle" if oracle else "shipped",
            sha256=files.digest(files.file_digests(corpus)),
            cases=len(list(corpus.iterdir())),
        ),
        exports_loaded_by_oracle=sum(verdict is None for verdict in verdicts.values()),
    )
    problems = report["failures"] + [
        f"export {name}: {why}" for name, why in verdicts.items() if why
    ]
    if not problems and (code != 0 or proofs.passed == 0):
        problems.append(f"pytest exited with {code} after {proofs.passed} tests")
    if not problems and oracle and len(verdicts) < proofs.corpus.cases:
        problems.append(f"the oracle got {len(verdicts)} exports for {proofs.corpus.cases} cases")
    return (
        failed(listing("The proofs failed:", problems, limit=5)) if problems else passed()
    ), proofs
