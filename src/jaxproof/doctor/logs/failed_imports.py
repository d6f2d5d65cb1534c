"""Names the library whose import failed, when the error itself is not known."""

import re

from jaxproof.doctor.findings import Problem, Remedy, same_jax
from jaxproof.doctor.logs.frames import JAX, Frame, Tracebacks, is_built_on_jax
from jaxproof.doctor.logs.text import one_line
from jaxproof.doctor.old_pythons import on_a_newer_python
from jaxproof.io.errors import last_exception

_NOT_THE_ENVIRONMENT = re.compile(r"KeyboardInterrupt|SystemExit|MemoryError|RESOURCE_EXHAUSTED")
_NEEDS_NEWER_PYTHON = re.compile(
    r"SyntaxError|unsupported operand type\(s\) for \||'(type|ABCMeta)' object is not subscriptable"
)
_END_OF_FIRST_CAUSE = re.compile(r"The above exception was the direct cause")


def failed_import(tracebacks: Tracebacks) -> Problem | None:
    """No mistake of the user's can break a library's import, so the fault is the environment's."""
    # An importer that wraps the error adds a traceback that no longer reaches the library.
    ends = [each.start() for each in _END_OF_FIRST_CAUSE.finditer(tracebacks.text)][:3]
    for end in (*ends, None):
        error = last_exception(tracebacks.text[:end])
        if not error or _NOT_THE_ENVIRONMENT.search(error):
            continue
        stack = tracebacks.stack(tracebacks.text.rfind(error, 0, end))
        if package := _being_imported(stack, error):
            return _problem(package, stack[-1].package, one_line(error))
    return None


def _being_imported(stack: list[Frame], error: str) -> str | None:
    """The deepest package that depends on JAX, or else JAX itself."""
    for index, frame in reversed(list(enumerate(stack))):
        # A program's own top level is a module too, and runs the user's job.
        is_program = frame.path.endswith("/__main__.py") or (
            index == 0 and not frame.path.endswith("/__init__.py")
        )
        if not frame.package or not frame.is_module_level or is_program:
            continue
        deeper = {each.package for each in stack[index:]}
        if None in deeper:  # It went on to run the user's code.
            return None
        uses_jax = not deeper.isdisjoint(JAX) or re.search(r"\b(jax|jnp)\b", frame.text + error)
        if is_built_on_jax(frame.package) or uses_jax:
            return frame.package
    return None


def _problem(package: str, deepest: str | None, seen: str) -> Problem:
    inside = f", and fails inside {deepest}" if deepest and deepest != package else ""
    text = f"{package} can't be imported{inside}."
    involved = tuple(dict.fromkeys(filter(None, [deepest, "jax"])))
    if _NEEDS_NEWER_PYTHON.search(seen):
        text = f"{text} This release seems to need a newer Python than it declares."
        remedy = on_a_newer_python(package)
        return Problem("import-failed", "error", (package,), text, remedy, ("python",), seen)
    if package in JAX:  # Asking for it again brings the NumPy and the rest that it needs.
        remedy = Remedy(install=(same_jax(),), reinstall=JAX)
    else:
        remedy = Remedy.newer(package)
    return Problem("import-failed", "error", (package,), text, remedy, involved, seen)
