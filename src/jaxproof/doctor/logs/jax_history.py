"""Tells, from the table of JAX's names, whether a JAX is too new or too old for one of them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.version import Version

from jaxproof.doctor.ecosystem.names import NameTable, Span, known_names
from jaxproof.doctor.old_pythons import last_jax_for
from jaxproof.doctor.versions import Versions

REMOVED_IN = re.compile(r"removed in JAX v?(\d+\.\d+(?:\.\d+)?)")
_SAYS_REMOVED = re.compile(r"deprecated|moved|renamed|no longer")


@dataclass(frozen=True)
class History:
    """Which releases to choose from, so that a name is there."""

    specifier: str
    clause: str  # Ends the sentence "flax uses jax.util, which".
    name: str | None = None  # If the traceback's source gives a fuller one than the error.
    is_in_doubt: bool = False  # By the table, the error should not have happened.


def history_of(
    kind: str, owner: str, name: str, source: str, seen: str, versions: Versions
) -> History | None:
    """`source` is the code that failed, and `seen` the error. None if nothing is known."""
    table = known_names()
    candidates = _candidates(table, kind, owner, name, source, seen)
    fuller, having = next((each for each in candidates if each[1]), (None, set()))
    spans = table.spans(having)
    stated = REMOVED_IN.search(seen)
    if stated and not any(span.removed for span in spans):
        return History(f"<{stated[1]}", f"JAX {stated[1]} removed.")
    if not spans:
        return None
    module, newest = f"{owner}.{name}", table.releases[-1]
    was_removed = bool(_SAYS_REMOVED.search(seen))
    is_later = was_removed or versions.meets("jax", f">{newest}")
    if is_later and not any(span.removed for span in spans):
        return History(f"<={newest}", f"a JAX after {newest} removed.")
    if kind == "attribute" and _needs_its_own_import(table, owner, name):
        return _not_loaded(module, table.spans(table.having(module))[-1], table.releases[0])
    if spans == [(None, None)]:
        return _always_there(table.releases[0], versions)

    installed = versions.exact("jax")
    is_in_doubt = bool(installed) and any(_contains(span, installed or "") for span in spans)
    if installed and not is_in_doubt:
        history = _for_version(spans, installed)
    else:
        history = _for_unknown_version(spans, was_removed, last_jax_for(versions))
    if history.specifier.startswith("<") and kind in ("import", "attribute"):
        history = replace(history, clause=history.clause + _new_location(table, name))
    if is_in_doubt:
        doubt = f"JAX {installed} has it, so the log may come from another environment."
        history = replace(history, clause=f"{history.clause} {doubt}")
    return replace(history, name=fuller)


def in_no_release(module: str, name: str) -> str:
    """A sentence for a name that the table lacks, if the table lists all of that module."""
    table = known_names()
    if name.startswith("_") or "._" in module or not table.having(module):
        return ""
    oldest, newest = table.releases[0], table.releases[-1]
    return f" Nor has any JAX from {oldest} to {newest}, so most likely an earlier one removed it."


def _new_location(table: NameTable, name: str) -> str:
    """Only a lead, since the same name need not be the same thing."""
    newest = table.releases[-1]
    homes = [each for each in table.modules_with(name) if newest in table.having(f"{each}:{name}")]
    homes = [each for each in homes if ".experimental." not in each]  # Those only import it.
    return f" JAX {newest} has a {min(homes, key=len)}.{name}." if homes else ""


def _candidates(
    table: NameTable, kind: str, owner: str, name: str, source: str, seen: str
) -> Iterator[tuple[str | None, set[str]]]:
    """What the error may be about, likeliest first, with the releases that have it."""
    if kind == "option":
        yield None, table.having(f"config={name}")
    elif kind == "keyword":
        function = re.sub(r"\.?__(init|new)__", "", owner)
        # Before 3.10, Python does not name a constructor's class.
        for called in [function] if function else re.findall(r"(\w+)\(", source):
            yield None, table.having(f"{called}({name}")
    elif kind == "member":
        yield None, table.having(f"{owner}#{name}")
        if owner == "Config":  # Its attributes are the options.
            yield None, table.having(f"config={name}")
        if owner.endswith(("Trace", "Tracer")):  # The table has it under the base class.
            yield None, table.having(f"{owner[owner.rindex('Trace') :]}#{name}")
        if owner.endswith("Tracer"):  # It stands for an array.
            yield None, table.having(f"ArrayImpl#{name}")
    elif owner:
        # What is taken from a module can go before the module does.
        for part in re.findall(rf"\b{name}(?:\.| import \(?)(\w+)", source):
            if having := table.having(f"{owner}.{name}:{part}"):
                yield f"{owner}.{name}.{part}", having & _having(table, kind, owner, name)
        yield None, _having(table, kind, owner, name)
    else:  # Of the modules that had it, the one that lost it when the message says.
        stated = REMOVED_IN.search(seen)
        for module in table.modules_with(name):
            having = table.having(f"{module}:{name}")
            is_named = re.search(rf"\b{module.rpartition('.')[2]}\.{name}\b", source)
            if is_named or (stated and table.spans(having)[-1].removed == stated[1]):
                yield f"{module}.{name}", having


def _having(table: NameTable, kind: str, owner: str, name: str) -> set[str]:
    as_module = table.having_module(f"{owner}.{name}")
    as_attribute = table.having(f"{owner}:{name}")
    if kind == "module":
        return as_module
    return as_module | as_attribute if kind == "import" else as_attribute or as_module


def _contains(span: Span, version: str) -> bool:
    release = Version(Version(version).base_version)
    is_added = span.added is None or release >= Version(span.added)
    return is_added and (span.removed is None or release < Version(span.removed))


def _for_version(spans: list[Span], installed: str) -> History:
    """`installed` is in none of the spans."""
    release = Version(Version(installed).base_version)
    earlier = [span for span in spans if span.removed and Version(span.removed) <= release]
    later = [span for span in spans if span not in earlier]
    return _too_old(later[0]) if later else _too_new(earlier[-1])


def _for_unknown_version(
    spans: list[Span], was_removed: bool, newest_possible: str | None
) -> History:
    """For a JAX of unknown version."""
    span = spans[-1]
    if was_removed or span.added is None:
        return _too_new(next((each for each in reversed(spans) if each.removed), span))
    if span.removed is None or (
        newest_possible and _contains(span._replace(added=None), newest_possible)
    ):
        return _too_old(span)
    clause = f"came in JAX {span.added}, and which JAX {span.removed} removed."
    return History(f">={span.added},<{span.removed}", clause)


def _too_new(span: Span) -> History:
    return History(f"<{span.removed}", f"JAX {span.removed} removed.")


def _too_old(span: Span) -> History:
    limit = f",<{span.removed}" if span.removed else ""
    return History(f">={span.added}{limit}", f"came in JAX {span.added}.")


def _needs_its_own_import(table: NameTable, owner: str, name: str) -> bool:
    newest = table.releases[-1]
    is_module = newest in table.having_module(f"{owner}.{name}")
    return is_module and newest not in table.having(f"{owner}:{name}")


def _not_loaded(module: str, span: Span, oldest: str) -> History:
    first = span.added or oldest
    clause = f"is a module that needs its own `import {module}`. JAX {first} and later have it."
    return History(f">={first}", clause)


def _always_there(oldest: str, versions: Versions) -> History:
    if versions.meets("jax", f"<{oldest}"):
        return History(f">={oldest}", f"this JAX is too old for. JAX {oldest} and later have it.")
    clause = (
        f"every JAX from {oldest} has. This JAX is older, or is damaged, or a file or folder "
        "named jax hides it."
    )
    return History(f">={oldest}", clause, is_in_doubt=True)
