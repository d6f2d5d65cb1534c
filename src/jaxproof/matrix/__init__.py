"""The harness: it locks, builds and tests pinned environments, and records what happened.

A *cell* is one pinned combination of Python, JAX and an accelerator. Verifying a cell takes it up
a ladder of checks, the *rungs*, and the results are its *evidence*. The *matrix* shows every
cell's evidence, and the *gate* checks that the evidence still describes the checkout.

`jaxproof init`, `verify`, `matrix`, `gate` and the others are thin calls into these functions:

    from jaxproof import matrix

    project = matrix.Project.find()
    result = matrix.verify_cells(project, ["cpu-jax0.12.2-py3.13"], runner="venv")
    print(result.passed, matrix.check_gate(project).problems)
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxproof.matrix.building import Built, build_cells, write_locks
    from jaxproof.matrix.campaign import VerifyResult, verify_cells
    from jaxproof.matrix.evidence import Evidence
    from jaxproof.matrix.gate import GateResult, check_gate
    from jaxproof.matrix.initializing import init
    from jaxproof.matrix.page import write_badge, write_page
    from jaxproof.matrix.project import Project
    from jaxproof.matrix.publishing import publish
    from jaxproof.matrix.report import add_evidence, write_matrix
    from jaxproof.matrix.rows import MatrixRow, read_matrix
    from jaxproof.matrix.upgrade import UpgradeResult, try_upgrade

__all__ = [
    "Built",
    "Evidence",
    "GateResult",
    "MatrixRow",
    "Project",
    "UpgradeResult",
    "VerifyResult",
    "add_evidence",
    "build_cells",
    "check_gate",
    "init",
    "publish",
    "read_matrix",
    "try_upgrade",
    "verify_cells",
    "write_badge",
    "write_locks",
    "write_matrix",
    "write_page",
]

# Imported on first use, so that importing one module of this package doesn't load Docker's client.
_EXPORTS = {
    "building": ("Built", "build_cells", "write_locks"),
    "campaign": ("VerifyResult", "verify_cells"),
    "evidence": ("Evidence",),
    "gate": ("GateResult", "check_gate"),
    "initializing": ("init",),
    "page": ("write_badge", "write_page"),
    "project": ("Project",),
    "publishing": ("publish",),
    "report": ("add_evidence", "write_matrix"),
    "rows": ("MatrixRow", "read_matrix"),
    "upgrade": ("UpgradeResult", "try_upgrade"),
}


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
