"""Explains an error that says a name is missing: who used it, and which JAX has it."""

import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from jaxproof.doctor.findings import Problem, Remedy, same_jax
from jaxproof.doctor.logs.frames import JAX, Frame, Tracebacks, is_built_on_jax
from jaxproof.doctor.logs.jax_history import REMOVED_IN, History, history_of, in_no_release
from jaxproof.doctor.logs.text import one_line, quote, wrappable
from jaxproof.doctor.versions import FOUNDATIONS, LIBRARIES, STEPS, Versions
from jaxproof.matrix.ecosystem import shipped_table

Kind = Literal["module", "import", "attribute", "option", "member", "keyword"]

_DOTTED = r"`?(?P<owner>\w+(\.\w+)*)\.(?P<name>\w+)(\(\))?`?"
_WORDINGS: list[tuple[Kind, re.Pattern[str]]] = [
    ("module", wrappable(r"No module named '(?P<owner>[\w.]+?)(\.(?P<name>\w+))?'")),
    ("import", wrappable(r"cannot import name '(?P<name>\w+)' from '(?P<owner>[\w.]+)'")),
    (
        "attribute",
        wrappable(
            r"(?<!initialized\s)module '?(?P<owner>[\w.]+)'? has no attribute '?(?P<name>\w+)"
        ),
    ),
    ("attribute", wrappable(rf"Error: {_DOTTED} (was|has been) .{{0,60}}?removed")),
    ("attribute", wrappable(rf"(?<![\w.`])(?=`?jax\.){_DOTTED} was removed in JAX")),
    # JAX's wording varies from name to name, and stays that of the warning that came before.
    (
        "attribute",
        wrappable(
            rf"AttributeError: (Accessing )?(?=`?(jax|jaxlib|jnp|lax|pl|pltpu|plgpu)\.){_DOTTED} "
            r".{0,40}?(deprecated|moved|renamed|no longer)"
        ),
    ),
    ("attribute", wrappable(r"AttributeError: `?(?P<name>\w+)`? .{0,60}?removed in JAX")),
    ("option", wrappable(r"Unrecognized config option: (?P<name>\w+)")),
    (
        "member",
        wrappable(r"'([\w.]+\.)?(?P<owner>\w+)' (object )?has no attribute '(?P<name>\w+)'"),
    ),
    ("member", wrappable(r"Error: (?P<owner>\w+Tracer) has no attribute (?P<name>\w+)")),
    (
        "keyword",
        wrappable(
            r"TypeError: (?P<owner>[\w.]+)\(\) got an unexpected keyword argument '(?P<name>\w+)'"
        ),
    ),
    (
        "keyword",
        wrappable(r"The '(?P<name>\w+)' argument of jax[\w.]*\.(?P<owner>\w+) was removed in JAX"),
    ),
]
_ALIASES = {
    "jnp": "jax.numpy",
    "lax": "jax.lax",
    "pl": "jax.experimental.pallas",
    "pltpu": "jax.experimental.pallas.tpu",
    "plgpu": "jax.experimental.pallas.mosaic_gpu",
}
# JAX raises these errors for others' mistakes. Anywhere else in it, the mistake is its own.
_RAISES_FOR_OTHERS = re.compile(r"/jax/(_src/(deprecations|config)|[\w/]*__init__)\.py")
_PLUGIN = re.compile(r"jax-((cuda|rocm)\d*)-(plugin|pjrt)|jax-metal")
_JAX_CLASS = re.compile(r"Trace|Jaxpr|ArrayImpl|ShapedArray|Primitive")
_WITHDRAWN = re.compile(
    r"(Attribute|NotImplemented|Type|Value)Error: .{0,150}?"
    r"((has been|was|is|are) (now )?(deprecated|removed)|no longer (supported|accept|allowed))"
)
_MOST_ERRORS = 20


@dataclass(frozen=True)
class MissingName:
    """What one error says is missing."""

    kind: Kind
    owner: str  # A module, a class or a function. Empty if the error names none.
    name: str  # Empty if a whole package is missing.
    match: re.Match[str]

    def __str__(self) -> str:
        if self.kind == "option":
            return f"the option {self.name}"
        if self.kind == "keyword":
            return f"the argument {self.name} of {self.owner}()"
        return ".".join(filter(None, [self.owner, self.name]))

    @property
    def is_in_a_module(self) -> bool:
        return self.kind in ("module", "import", "attribute")


def missing_name(
    tracebacks: Tracebacks, versions: Versions, default_user: str | None = None
) -> Problem | None:
    """One package asks another for something that it has dropped, or does not have yet.

    `default_user` is blamed if the traceback points to no installed package.
    """
    errors = sorted(_errors_in(tracebacks.text), key=lambda each: each.match.start())
    last_of_each = list(dict.fromkeys(map(str, reversed(errors))))
    for name in last_of_each[:_MOST_ERRORS]:
        # A lazy importer repeats the error that it wraps, under frames of its own.
        repeats = [each for each in errors if str(each) == name][:_MOST_ERRORS]
        traced = (each for each in repeats if tracebacks.stack(each.match.start()))
        error = next(traced, repeats[0])
        if problem := _explain(error, tracebacks, versions, default_user):
            return problem
    return _withdrawn_use(tracebacks)


def _errors_in(text: str) -> Iterator[MissingName]:
    for kind, pattern in _WORDINGS:
        for match in pattern.finditer(text):
            line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
            if "Warning: " not in line:  # Whoever warned has carried on.
                first, dot, rest = (match.groupdict().get("owner") or "").partition(".")
                owner = _ALIASES.get(first, first) + dot + rest
                yield MissingName(kind, owner, match["name"] or "", match)


def _explain(
    error: MissingName, tracebacks: Tracebacks, versions: Versions, default_user: str | None
) -> Problem | None:
    position, seen = error.match.start(), quote(error.match)
    provider = tracebacks.owner(error.owner) if error.owner and error.is_in_a_module else "jax"
    # `orbax` is only a namespace, so its submodule is a whole package.
    if not error.name or (error.kind, str(error)) == ("module", "orbax.checkpoint"):
        return _missing_package(str(error), provider, seen, tracebacks)

    stack = tracebacks.stack(position)
    frame = _user_of(error, provider, stack)
    user = (frame.package if frame else None) or default_user
    if not stack and not user and error.is_in_a_module:
        user = _likely_user(error, provider, tracebacks, versions)
    if plugin := _PLUGIN.fullmatch(user or "") or _PLUGIN.fullmatch(provider):
        return _plugin_mismatch(plugin, error, seen)
    if user == provider and error.is_in_a_module:
        text = f"{provider} can't find a part of itself."
        return Problem.damaged("probe-failed", provider, text, seen)
    if provider not in JAX:
        return _outside_jax(error, user, provider, seen)
    if user in JAX and error.is_in_a_module:
        text = f"{user} uses {error}, which {provider} lacks. The two are not of one release."
        remedy = Remedy(install=(same_jax(), "jaxlib>={jax}"))
        return Problem("jaxlib-mismatch", "error", JAX, text, remedy, seen=seen)

    source = frame.text if frame else ""
    history = history_of(error.kind, error.owner, error.name, source, seen, versions)
    if error.kind in ("member", "keyword"):
        # A typo gives the same errors, but not of a name that JAX has had.
        if history is None and error.kind == "keyword" and f"{error.name}=" in source:
            return _between_libraries(error, user, seen)
        if history is None or not _concerns_jax(error, stack, seen):
            return None
        if history.is_in_doubt:  # JAX has two functions named shard_map, for one.
            is_from_a_library = user and error.kind == "keyword"
            return _outside_jax(error, user, "jax", seen) if is_from_a_library else None
    return _in_jax(error, history, user, frame, seen)


def _user_of(error: MissingName, provider: str, stack: list[Frame]) -> Frame | None:
    """The deepest frame, but for those that only pass the request on."""
    for frame in reversed(stack):
        if not error.is_in_a_module:
            passes_on = frame.package in JAX
        elif error.kind == "attribute":  # A module's own __getattr__ raises the error.
            is_getattr = _RAISES_FOR_OTHERS.search(frame.path) and not frame.is_module_level
            passes_on = frame.package == provider or bool(is_getattr and provider in JAX)
        else:
            passes_on = False
        if not passes_on:
            return frame
    return None


def _likely_user(
    error: MissingName, provider: str, tracebacks: Tracebacks, versions: Versions
) -> str | None:
    """For an error that comes with no frames, if the rest points to just one library."""
    libraries = [name for name in STEPS if name not in (provider, *FOUNDATIONS)]
    modules = re.findall(r"\b(?:import|from) (\w+)", tracebacks.text[: error.match.start()])
    imported = [name for name in libraries if name in map(tracebacks.owner, modules)]
    listed = [name for name in libraries if name in versions]
    measured = [name for name in listed if shipped_table().has_failed_on(name, error.name)]
    return next((names[0] for names in (imported, measured, listed) if len(names) == 1), None)


def _between_libraries(error: MissingName, user: str | None, seen: str) -> Problem | None:
    """The library wrote that argument itself, so it is no typo of the user's."""
    if user is None or not is_built_on_jax(user):
        return None
    text = f"{user} uses {error}, which the installed release of that function's package lacks."
    return Problem("missing-name", "error", (user,), text, Remedy(upgrade=(user,)), seen=seen)


def _withdrawn_use(tracebacks: Tracebacks) -> Problem | None:
    """JAX keeps the name, and raises an error which says that this use of it has ended."""
    match = _WITHDRAWN.search(tracebacks.text)
    stack = tracebacks.stack(match.start()) if match else []
    if not match or not stack:
        return None
    seen = quote(match)
    # JAX filters its own frames out of some tracebacks.
    if stack[-1].package not in JAX and not re.search(r"(?i)\b(jax|jnp)\b", seen):
        return None
    user = next((each.package for each in reversed(stack) if each.package not in JAX), None)
    if removal := REMOVED_IN.search(seen):
        remedy = Remedy(install=(f"jax<{removal[1]}",))
    elif user:
        remedy = Remedy.newer(user)
    elif named := re.search(r"\b[a-z]\w*(?:\.(\w+))+", seen.partition(": ")[2]):
        remedy = _search_for(named[1])
    else:
        return None
    text = f"{user or 'Your code'} uses JAX in a way that this release no longer supports."
    return Problem("missing-name", "error", (user or "jax",), text, remedy, ("jax",), seen)


def _search_for(name: str) -> Remedy:
    return Remedy(run=shlex.join(["grep", "-rnw", "--include=*.py", name, "."]))


def _concerns_jax(error: MissingName, stack: list[Frame], seen: str) -> bool:
    """NumPy and others have functions and classes of the same names."""
    is_distinctive = error.kind == "member" and "_" in error.name
    if is_distinctive or "jax" in seen or _JAX_CLASS.search(error.owner):
        return True
    return any(
        is_built_on_jax(frame.package) or re.search(r"\b(jax|jnp|lax)[._]", frame.text)
        for frame in stack[-2:]
    )


def _in_jax(
    error: MissingName, history: History | None, user: str | None, frame: Frame | None, seen: str
) -> Problem:
    if history is None:
        problem = _outside_jax(error, user, "jax", seen)
        return replace(problem, text=problem.text + in_no_release(error.owner, error.name))
    file = frame.path.rpartition("/")[2] if frame and frame.path.endswith(".py") else ""
    who = user or (
        f"Your code ({one_line(file)})" if file else "Your code" if frame else "Something"
    )
    text = f"{who} uses {history.name or error}, which {history.clause}"
    if frame and re.search(r"\b(pickle|joblib|dill)\.load", frame.text):
        text = f"{text} The name is in a pickle that another JAX wrote."
    remedy = Remedy(install=(f"jax{history.specifier}",))
    return Problem("missing-name", "error", (user or "jax",), text, remedy, ("jax",), seen)


def _outside_jax(error: MissingName, user: str | None, provider: str, seen: str) -> Problem:
    """For a name that the table does not know, so that either side may be the one behind."""
    is_standard = error.owner.partition(".")[0] in sys.stdlib_module_names
    lacking = "this Python" if is_standard else f"the installed {provider}"
    text = f"{user or 'Your code'} uses {error}, which {lacking} does not have."
    blamed: tuple[str, ...]
    if user is None:
        blamed = () if is_standard else (provider,)
        remedy = _search_for(error.name)
    else:
        blamed = (user,)
        is_known = provider in LIBRARIES or (is_built_on_jax(provider) and "jax" not in provider)
        remedy = Remedy(upgrade=tuple(dict.fromkeys([user, provider] if is_known else [user])))
        if not is_standard:
            text = f"{text} If the newest {user} still does, it needs an older {provider}."
    return Problem("missing-name", "error", blamed, text, remedy, (provider,), seen)


def _plugin_mismatch(plugin: re.Match[str], error: MissingName, seen: str) -> Problem:
    name, platform, vendor = plugin[0], plugin[1] or "metal", plugin[2]
    text = f"{name} and jaxlib are not of one release, so {error} is missing."
    if vendor == "cuda":
        remedy = Remedy(install=(same_jax(platform),))
    elif vendor == "rocm":
        remedy = Remedy(install=(f"{name}=={{jaxlib}}", f"jax-{platform}-pjrt=={{jaxlib}}"))
    else:
        remedy = Remedy(uninstall=(name,))
    return Problem(f"{platform}-plugin-mismatch", "error", (name,), text, remedy, ("jaxlib",), seen)


def _missing_package(
    module: str, provider: str, seen: str, tracebacks: Tracebacks
) -> Problem | None:
    if module in tracebacks.modules:
        return Problem.damaged(
            "missing-package", provider, f"The files of {provider} are gone.", seen
        )
    # Anyone may have registered a module's name, so only a library that we know gets a command.
    if provider not in LIBRARIES:
        return None
    remedy = Remedy(install=("jaxlib<={jax}" if provider == "jaxlib" else provider,))
    text = f"{provider} is not installed."
    return Problem("missing-package", "error", (provider,), text, remedy, seen=seen)
