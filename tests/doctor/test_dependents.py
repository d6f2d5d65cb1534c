"""Packages that the doctor has never heard of, beside a real JAX or only read."""

import textwrap
from pathlib import Path

import pytest

from jaxproof.doctor import live
from jaxproof.doctor.dependents import dependents, only_for_haliax, softened
from jaxproof.doctor.findings import Problem, Remedy
from jaxproof.doctor.installation import Installation
from jaxproof.doctor.jax_uses import unguarded_uses
from jaxproof.doctor.probing import Prober
from jaxproof.doctor.versions import Versions
from jaxproof.io import files


def gone(source, **others):
    content = {"__init__": f"import jax\n{textwrap.dedent(source)}", **others}
    files.write_files(Path("lib"), {f"{name}.py": text.encode() for name, text in content.items()})
    return [use.name for use in unguarded_uses([Path("lib")]) if "gone" in use.name]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("def f(x): return jax.gone(x).shape", "jax.gone"),
        ("import jax.numpy as jnp\nf = lambda: jnp.gone.a", "jax.numpy.gone.a"),
        ("from jax import lax as l\nclass A:\n  def f(self): l.gone", "jax.lax.gone"),
        ("def f():\n  from jax.experimental import gone", "jax.experimental.gone"),
        ("def f(x):\n  if isinstance(x, jax.Array): jax.gone", "jax.gone"),
        ("def f(x: jax.gone): ...", "jax.gone"),
    ],
)
def test_a_use_is_found(source, name):
    assert gone(source) == [name]


@pytest.mark.parametrize(
    "source",
    [
        "try: f = jax.gone\nexcept AttributeError: f = jax.also_gone",
        "f = jax.gone if hasattr(jax, 'gone') else None",
        "if jax.__version_info__ >= (0, 4): pass\nelse: jax.gone",
        "old = getattr(jax, 'gone', None)\ndef f():\n  if old: jax.gone",
        "try:\n  import jax.tree; new = True\nexcept ImportError: new = False\nnew or jax.gone",
        "def f():\n  if hasattr(jax, 'tree'): return 1\n  return jax.gone",
        "def old(): jax.gone\nf = len if hasattr(jax, 'tree') else old",
        "with contextlib.suppress(AttributeError): jax.gone",
        "if typing.TYPE_CHECKING: from jax import gone",
        "def f():\n  x: jax.gone = 1",
        "jax.gone = len\ndef f(): jax.gone.a",
        "from jax import tree\ndef f(tree): tree.gone",
        "'jax.gone'  # jax.gone",
    ],
)
def test_a_guarded_use_is_not(source):
    assert gone(source) == []


def test_nor_is_one_in_a_test_a_fallback_module_or_a_file_that_does_not_parse():
    source = "try: from . import new\nexcept ImportError: from . import old"
    others = dict.fromkeys(["old", "tests/a", "a_test"], "import jax; jax.gone")
    assert gone(source, **others, broken="import jax; jax.gone(") == []


def test_each_dependent_has_its_module_and_no_script_is_taken_for_one(bare):
    bare.install("dm-sonnet", "1", {"sonnet/__init__.py": "", "tests/__init__.py": ""}, ["jax"])
    bare.install("far", "1", {"space/other/__init__.py": ""}, ["DM_sonnet>0"])
    bare.install("scripts", "1", {"train.py": ""}, ["jaxlib"])
    bare.install("optional", "1", {"optional/__init__.py": ""}, ["jax; extra == 'jax'"])
    found = dependents(Installation.of(Prober(str(bare.python))))
    assert found == {"dm-sonnet": "sonnet", "far": "space.other", "scripts": None}


@pytest.mark.parametrize(
    ("also", "severity"),
    [
        ("nothing", "warning"),
        ("uv", "warning"),
        ("pip", "error"),
        ("a library on Flax", "error"),
        ("a library on Haliax", "error"),
        ("no jaxproof", "error"),
        ("a cell", "warning"),
    ],
)
def test_a_broken_flax_is_a_warning_if_only_our_haliax_brought_it(bare, also, severity):
    needs = {"jax": [], "flax": ["jax"], "aqtp": ["flax"], "haliax": ["aqtp", "jax"]}
    if also != "a cell":
        needs["mine" if also == "no jaxproof" else "jaxproof"] = ["haliax", "jax"]
    if also.startswith("a library on"):
        needs["library"] = [also.split()[-1]]
    for name, requires in needs.items():
        bare.install(name, "1", requires=requires)
    if also in ("pip", "uv"):
        files.write_files(
            bare.folder / "flax-1.dist-info", {"INSTALLER": also.encode(), "REQUESTED": b""}
        )
    installation = Installation.of(Prober(str(bare.python)))
    unused = only_for_haliax(installation, runs_jaxproof=also == "a cell")
    found = [
        softened(Problem("missing-name", "error", (name,), "", Remedy()), unused).severity
        for name in ("flax", "haliax", "jax")
    ]
    assert found == [severity, "error", "error"]


@pytest.mark.slow(tiny=True)
def test_one_that_cant_be_imported_is_an_error_and_a_later_line_a_warning(overlay):
    later = "import jax\ndef f():\n  jax.numpy.zeros, jax.config.any\n  jax.core.gone.a"
    overlay.install("early", "1", {"early/__init__.py": "from jax.core import gone"}, ["jax"])
    overlay.install("later", "1", {"later/__init__.py": later}, ["jax"])
    parts = {"__init__": "", "nn/__init__": "from jax import gone"}
    overlay.install("part", "1", {f"part/{name}.py": text for name, text in parts.items()}, ["jax"])
    installation = Installation.of(Prober())
    versions = Versions(
        {name: installation.versions[name] for name in ("jax", "early", "later", "part")}
    )
    check = live.LiveCheck(Prober(), installation, versions, has_gpu=False)
    check.run()
    found = [(each.id, each.severity, each.packages) for each in check.problems]
    assert found == [
        ("missing-name", "error", ("early",)),
        ("uses-missing-name", "warning", ("later",)),
        ("missing-name", "error", ("part",)),
    ]
    assert "later uses jax.core.gone (later/__init__.py:4), which" in check.problems[1].text


@pytest.mark.slow(tiny=True)
def test_one_that_only_came_along_may_lack_what_it_does_not_require(overlay):
    for name in ("extra", "chosen"):
        overlay.install(name, "1", {f"{name}/__init__.py": "import not_installed"}, ["jax"])
    overlay.install("main", "1", {"main/__init__.py": ""}, ["extra"])
    installation = Installation.of(Prober())
    names = ("jax", "extra", "chosen", "main")
    versions = Versions({name: installation.versions[name] for name in names})
    check = live.LiveCheck(Prober(), installation, versions, has_gpu=False)
    check.run()
    assert [each.packages for each in check.problems] == [("chosen",)]
    assert "import extra (it needs not_installed)" in check.not_run
