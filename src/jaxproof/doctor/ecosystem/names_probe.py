"""Lists the names of the installed JAX, as JSON in the file that its argument names.

`measuring_names.py` runs it in a venv that holds only JAX. `names.py` explains the notation.
"""

import dis
import inspect
import json
import pkgutil
import re
import symtable
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

# Programs, generated code and the insides of the kernel compilers, which few libraries import.
_SKIPPED = re.compile(
    r"\.(tests?|examples|tools|include|collect_profile|internal_test_util|__main__|setup)\b"
    r"|_(gen|test)$|\.mlir\.\w+\.|\.pallas\.ops\.\w+\.\w+\.|_src\.pallas\.|\.mosaic\.\w+\."
    r"|\.array_api\.|^jaxlib\.(triton|mosaic)\.|\.(export|jax2tf|sparse|debugger|state)\.\w+\."
)
# Where the classes are whose instances JAX hands to a library, such as tracers and shardings.
_HANDED_OUT = re.compile(
    r"jax(lib\.(xla_extension|_jax)|\.sharding|\.core"
    r"|\._src\.(core|array|config|prng|mesh|\w*sharding\w*|stages|interpreters\.\w+))?"
)
_WITH_KEYWORDS = re.compile(
    r"jax(\.(numpy(\.linalg)?|lax|nn|random|tree|tree_util|core|debug|sharding|distributed|ffi)"
    r"|\.(api_util|linear_util|extend\.linear_util|interpreters\.\w+)"
    r"|\.experimental(\.(shard_map|pjit|pallas|mesh_utils))?)?"
)
_ABSENT = object()


def survey() -> Iterator[str]:
    """Every module, attribute, member of a class, keyword argument and option."""
    jax = import_module("jax")
    import_module("jax.numpy")
    loaded_with_jax = set(sys.modules)
    config = jax.config  # Importing the old module of that name replaces it.
    folders = {each: Path(import_module(each).__path__[0]) for each in ("jax", "jaxlib")}
    for name, source in [*_modules("jax", folders["jax"]), *_modules("jaxlib", folders["jaxlib"])]:
        try:
            module = import_module(name)
        except Exception:  # It needs an optional package, so its source has to tell.
            yield name
            yield from (f"{name}:{each}" for each in _assigned_in(source) if each[0] != "_")
            continue
        yield name
        for attribute, value in _attributes(module):
            is_submodule = getattr(value, "__name__", None) == f"{name}.{attribute}"
            if is_submodule and f"{name}.{attribute}" not in loaded_with_jax:
                continue  # It is an attribute only because this survey imported it.
            yield f"{name}:{attribute}"
            if inspect.isclass(value):
                yield from _members(value)
            elif _WITH_KEYWORDS.fullmatch(name):
                yield from _keywords(value)
    yield from (f"config={option}" for option in config.values)
    # Up to 0.4.24 it also passed on some of its module's functions, which `dir` does not show.
    functions = dir(import_module("jax._src.config"))
    yield from (f"Config#{each}" for each in functions if each[0] != "_" and hasattr(config, each))


def _modules(package: str, folder: Path) -> Iterator[tuple[str, Path]]:
    yield package, folder / "__init__.py"
    for found in pkgutil.iter_modules([str(folder)]):
        name = f"{package}.{found.name}"
        if _SKIPPED.search(name) or re.match("lib(?!$)", found.name):
            continue
        if found.ispkg:
            yield from _modules(name, folder / found.name)
        else:
            yield name, folder / f"{found.name}.py"


def _assigned_in(source: Path) -> list[str]:
    if not source.exists():
        return []
    table = symtable.symtable(source.read_text(encoding="utf-8"), str(source), "exec")
    return [each.get_name() for each in table.get_symbols() if each.is_local()]


def _attributes(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """A deprecated name counts until reading it raises. What JAX only imports does not."""
    deprecated = vars(module).get("_deprecations")
    for name in {*dir(module), *(deprecated if isinstance(deprecated, dict) else ())}:
        value = _ABSENT
        with suppress(Exception):
            value = getattr(module, name)
        if value is not _ABSENT and not _is_incidental(module.__name__, name, value):
            yield name, value


def _is_incidental(module: str, name: str, value: Any) -> bool:
    """Whether it is private, or is there only because the module's own code imports it."""
    if not inspect.ismodule(value):
        home = str(getattr(value, "__module__", None)).partition(".")[0]
        is_borrowed = home in sys.stdlib_module_names and getattr(value, "__name__", None) == name
        return is_borrowed or name[0] == "_" or name == "annotations"
    if value.__name__ == f"{module}.{name}":
        return False
    is_private = name[0] == "_" or ("._src" in module and module != "jax._src.lib")
    return is_private or not value.__name__.startswith(("jax.", "jaxlib"))


def _members(value: type) -> Iterator[str]:
    """With the keywords that make an instance."""
    if not _HANDED_OUT.fullmatch(getattr(value, "__module__", "")):
        return
    members = {*dir(value), *getattr(value, "__dataclass_fields__", ())}
    for base in value.__mro__:
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            steps = dis.get_instructions(constructor)
            members |= {each.argval for each in steps if each.opname == "STORE_ATTR"}
    for base in value.__mro__[1:]:
        if base.__name__ in ("Trace", "Tracer"):  # Listed once, for their dozens of subclasses.
            members -= set(dir(base))
    own = (each for each in members if not each.startswith(("_", "jax_")))  # Or an option.
    yield from (f"{value.__name__}#{each}" for each in own)
    for name in ("__init__", "__new__", "update"):
        if inspect.isfunction(method := getattr(value, name, None)):
            yield from _keywords(method)


def _keywords(function: Any) -> Iterator[str]:
    with suppress(AttributeError, TypeError, ValueError):  # It is no function, or is compiled.
        name = re.sub(r"\.__(init|new)__", "", function.__qualname__)
        # Callers pass the first argument by position.
        parameters = list(inspect.signature(function).parameters.values())[1:]
        if not function.__module__.startswith("jax") or "<" in name:
            return
        for each in parameters:
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                yield f"{name}({each.name}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    Path(sys.argv[1]).write_text(json.dumps(sorted(set(survey()))), encoding="utf-8")
