"""Finds the names of JAX's that a package's source uses, without running any of it.

Libraries support several releases of JAX by testing for a name before they use it. Such a guarded
use is left out. In doubt a use counts as guarded, since a false alarm costs more than a miss.
"""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_NEVER_IMPORTED = re.compile(r"(tests?|examples?|benchmarks?|docs?|conftest|test_\w+|\w+_tests?)$")
_GUARD_WORD = re.compile(
    r"version|^(hasattr|getattr|dir|find_spec|type_checking)$|jax_|_jax|^_?(has|have)_", re.I
)
_LARGEST_FILE = 2**20  # In bytes. A larger one is generated.


@dataclass(frozen=True, order=True)
class Use:
    name: str  # Such as jax.numpy.zeros.
    file: str  # From site-packages.
    line: int
    is_at_import: bool  # It is in no function or class, so importing its file runs it.


@dataclass
class _Module:
    """What one file does, with each name that it mentions under a guard or in the open."""

    uses: list[tuple[Use, tuple[str, ...]]] = field(default_factory=list)  # With its functions.
    defines: set[str] = field(default_factory=set)  # Names that it sets on JAX's modules.
    guarded: set[str] = field(default_factory=set)
    unguarded: set[str] = field(default_factory=set)


def unguarded_uses(packages: Iterable[Path]) -> list[Use]:
    """In one distribution's outermost packages: each use at import, and the first of any other."""
    modules = {name: _Reader(name, tree).module for name, tree in _parsed(packages)}
    patched = {name for module in modules.values() for name in module.defines}
    # A function or a module that is only ever mentioned under a guard is itself guarded.
    fallbacks = {name for module in modules.values() for name in module.guarded}
    fallbacks -= {name for module in modules.values() for name in module.unguarded}
    first: dict[tuple[str, str], Use] = {}
    for file, module in modules.items():
        for use, functions in module.uses:
            is_patched = any(f"{use.name}.".startswith(f"{name}.") for name in patched)
            is_fallback = fallbacks & {*Path(file).with_suffix("").parts[1:], *functions}
            if not is_patched and not is_fallback:
                first.setdefault((use.name, file if use.is_at_import else ""), use)
    return sorted(first.values())


def _parsed(packages: Iterable[Path]) -> Iterator[tuple[str, ast.Module]]:
    for package in packages:
        for path in sorted(package.rglob("*.py")) if package.is_dir() else [package]:
            name = path.relative_to(package.parent)
            if any(map(_NEVER_IMPORTED.match, name.with_suffix("").parts)):
                continue
            try:
                source = path.read_bytes() if path.stat().st_size < _LARGEST_FILE else b""
                with warnings.catch_warnings(action="ignore"):
                    tree = ast.parse(source) if b"jax" in source else None
            except (OSError, SyntaxError, ValueError, RecursionError):  # An import would say so.
                continue
            if tree:
                yield name.as_posix(), tree


class _Reader:
    def __init__(self, file: str, tree: ast.Module):
        self.module = _Module()
        self._file = file
        nodes = list(ast.walk(tree))
        self._aliases = _aliases(nodes)
        self._flags: set[str] = set()  # None are known while they are being looked for.
        self._flags = self._find_flags(nodes)
        self._has_lazy_annotations = any(
            isinstance(node, ast.ImportFrom) and node.module == "__future__" for node in tree.body
        )
        with suppress(RecursionError):
            self._block(tree.body, False, ())

    def _find_flags(self, nodes: list[ast.AST]) -> set[str]:
        """Variables that hold the answer to a guard, such as `is_new = hasattr(jax, "tree")`."""
        found: set[str] = set()
        for node in nodes:
            is_answer = isinstance(node, ast.Assign | ast.AnnAssign) and self._is_guard(node)
            if is_answer or isinstance(node, ast.Try):
                names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
                found |= {each.id for each in names if isinstance(each.ctx, ast.Store)}
        return found

    def _is_guard(self, test: ast.AST) -> bool:
        words = (getattr(n, "id", None) or getattr(n, "attr", "") for n in ast.walk(test))
        return any(word in self._flags or _GUARD_WORD.search(word) for word in words)

    def _block(self, nodes: Iterable[object], guarded: bool, functions: tuple[str, ...]) -> None:
        for node in nodes:
            if isinstance(node, ast.AST):
                self._visit(node, guarded, functions)
            # What follows `if hasattr(...): return ...` is its `else`.
            if isinstance(node, ast.Try) or (
                isinstance(node, ast.If) and self._is_guard(node.test)
            ):
                is_exit = (isinstance(each, ast.Return) for each in ast.walk(node))
                guarded = guarded or (bool(functions) and any(is_exit))

    def _visit(self, node: ast.AST, guarded: bool, functions: tuple[str, ...]) -> None:
        for word in _mentions(node):
            (self.module.guarded if guarded else self.module.unguarded).add(word)
        for name in self._jax_names(node):
            if isinstance(getattr(node, "ctx", None), ast.Store):
                self.module.defines.add(name)
            elif not guarded:
                use = Use(name, self._file, getattr(node, "lineno", 0), not functions)
                self.module.uses.append((use, functions))

        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                functions = (*functions, node.name)
            case ast.If() | ast.IfExp():
                guarded = guarded or self._is_guard(node.test)
            case ast.BoolOp():
                guarded = guarded or self._is_guard(node)
            case ast.Try():
                guarded = guarded or bool(node.handlers)
            case ast.With():
                guarded = guarded or any("suppress" in ast.dump(each) for each in node.items)
            case ast.Call(
                func=ast.Name(id="setattr"), args=[owner, ast.Constant(value=str(name)), _]
            ):
                self.module.defines.add(f"{self._dotted(owner)}.{name}")
            case ast.Attribute() if self._dotted(node):
                return  # Its parts are not uses of their own.
        for key, value in ast.iter_fields(node):
            # Python never evaluates the annotation of a local variable.
            is_local = isinstance(node, ast.AnnAssign) and bool(functions)
            if key not in ("annotation", "returns") or not (self._has_lazy_annotations or is_local):
                self._block(value if isinstance(value, list) else [value], guarded, functions)

    def _jax_names(self, node: ast.AST) -> list[str]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            return [name for _, name, _ in _imported(node) if _is_jax(name)]
        name = self._dotted(node) if isinstance(node, ast.Attribute) else None
        return [name] if name else []

    def _dotted(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Attribute):
            owner = self._dotted(node.value)
            return owner and f"{owner}.{node.attr}"
        return self._aliases.get(node.id) if isinstance(node, ast.Name) else None


def _aliases(nodes: list[ast.AST]) -> dict[str, str]:
    """The names that stand for a part of JAX, and for nothing else anywhere in the file."""
    meanings: dict[str, set[str]] = {}
    for node in nodes:
        match node:
            case ast.Import() | ast.ImportFrom():
                bound = [(alias, meaning) for alias, _, meaning in _imported(node)]
            case ast.Name(ctx=ast.Store(), id=name) | ast.arg(arg=name):
                bound = [(name, "")]
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                bound = [(name, "")]
            case _:
                continue
        for alias, meaning in bound:
            meanings.setdefault(alias, set()).add(meaning)
    return {
        alias: min(each)
        for alias, each in meanings.items()
        if len(each) == 1 and _is_jax(min(each))
    }


def _imported(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str, str]]:
    """For each name: what it binds, what it imports, and what that binding stands for."""
    for each in node.names:
        if isinstance(node, ast.ImportFrom):
            name = f"{'.' * node.level}{node.module or ''}.{each.name}".removesuffix(".*")
            yield each.asname or each.name, name, name
        else:
            top = each.name.partition(".")[0]
            yield each.asname or top, each.name, each.name if each.asname else top


def _mentions(node: ast.AST) -> list[str]:
    """The words by which `node` may refer to a function or a module of its own package."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [word for _, name, _ in _imported(node) for word in name.split(".")]
    if isinstance(node, ast.Name):
        return [node.id]
    return [node.attr] if isinstance(node, ast.Attribute) else []


def _is_jax(name: str) -> bool:
    return name.partition(".")[0] in ("jax", "jaxlib")
