import io
import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
import yaml
from filelock import FileLock

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / "src" / "jaxproof" / "proofs" / "reference"
FOR_TINY_MODELS = "--xla_backend_optimization_level=0"  # XLA_FLAGS, as in noxfile.py.

LLAMA = {
    "family": "llama",
    "vocab_size": 40,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 32,
}
QWEN35 = LLAMA | {
    "family": "qwen3_5_text",
    "head_dim": 8,
    "rms_norm_eps": 0.1,
    "full_attention_interval": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 6,
    "linear_value_head_dim": 4,
}
GEMMA4 = LLAMA | {
    "family": "gemma4_text",
    "head_dim": 4,
    "global_head_dim": 8,
    "layer_types": ["full_attention"] * 2,
    "num_kv_shared_layers": 1,
    "hidden_size_per_layer_input": 4,
    "vocab_size_per_layer_input": 40,
}
GPT2 = {
    "family": "gpt2",
    "vocab_size": 40,
    "n_embd": 16,
    "n_layer": 2,
    "n_head": 2,
    "n_positions": 32,
}


def write_ids(path, lines):
    Path(path).write_text("".join(" ".join(map(str, line)) + "\n" for line in lines))
    return str(path)


def tiny_config(folder, **sections):
    """A run in folder/run. Keep its shapes and optimizer, and tests share one compilation."""
    lines = [[(start + 3 * i) % 32 for i in range(8)] for start in range(12)]
    config = {
        "output": str(Path(folder) / "run"),
        "data": {
            "train": write_ids(Path(folder) / "train.txt", lines[:10]),
            "validation": write_ids(Path(folder) / "validation.txt", lines[10:]),
            "tokenizer": "passthrough",
            "seq_len": 8,
        },
        "train": {"steps": 4, "batch_size": 4},
        "optimizer": {"learning_rate": 1e-2, "schedule": "constant"},
        "checkpoint": {"every": 2},
    }
    for key, value in ({"model": LLAMA} | sections).items():
        config[key] = config[key] | value if isinstance(config.get(key), dict) else value
    return config


def write_yaml(path, document):
    Path(path).write_text(yaml.safe_dump(document))
    return Path(path)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def outcome(run):
    """All that a finished run holds, less its timings and dates. Compare runs of one config."""
    from jaxproof.io.files import file_digests

    found = file_digests(Path(run))
    found["metrics.jsonl"] = curve(run)
    dated = ("provenance.json", "report.html", ".lock")
    return {name: each for name, each in found.items() if name not in dated}


def curve(run):
    return [line | {"tokens_per_second": 0} for line in read_lines(Path(run) / "metrics.jsonl")]


def losses(run):
    return [line["loss"] for line in curve(run)]


def saved_names(run):
    return sorted(path.name for path in (Path(run) / "checkpoints").iterdir())


def flip(path):
    path.write_bytes(bytes([path.read_bytes()[0] ^ 1]) + path.read_bytes()[1:])


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def from_conda_forge(package, *others):
    """The `bin` folder of an environment that holds these packages."""
    from jaxproof.io.files import cache_home

    folder = (cache_home() / "venvs" / package).resolve()
    with FileLock(f"{folder}.lock"):  # Tests in other processes may want it too.
        if not (folder / "bin").exists():
            if not shutil.which("micromamba"):
                unavailable(f"This needs {package} on the path, or micromamba to install it.")
            create = ["micromamba", "create", "-y", "-q", "-p", folder, "-c", "conda-forge"]
            subprocess.run([*create, package, *others], check=True)
    return folder / "bin"


def edit_json(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def edit_text(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def add_settings(project, **settings):
    """Set keys of `[tool.jaxproof]`, which must be the last table of its pyproject.toml."""
    path = project.root / "pyproject.toml"
    top, header, table = path.read_text().partition("[tool.jaxproof]\n")
    lines = [line for line in table.splitlines() if line.partition(" =")[0] not in settings]
    lines += [f"{key} = {as_toml(value)}" for key, value in settings.items()]
    path.write_text(top + header + "\n".join([*lines, ""]))


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


def with_only(project, cells=(), known_broken=()):
    """A copy of the project, cut down to these cells: names of its own, or new entries."""
    path = project.root / "envs" / "cells.yaml"
    catalog = yaml.safe_load(path.read_text())
    own = {each["name"]: each for each in catalog["cells"] + catalog["known_broken"]}
    for key, chosen in (("cells", cells), ("known_broken", known_broken)):
        catalog[key] = [own[each] if isinstance(each, str) else each for each in chosen]
    write_yaml(path, catalog)
    for name in own.keys() - {each for each in (*cells, *known_broken) if isinstance(each, str)}:
        project.lock(name).path.unlink()
        (project.evidence / f"{name}.json").unlink(missing_ok=True)
    for path in project.evidence.glob("native-*.json"):
        path.unlink()
    return project


def stub_wheel(name, version, *metadata, source=""):
    """A wheel whose one module has `__version__`, and then `source`."""
    info = f"{name}-{version}.dist-info"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata]
    content = {
        f"{name}.py": f"__version__ = {version!r}\n{source}",
        f"{info}/METADATA": "\n".join(headers) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*content, f"{info}/RECORD"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in content.items():
            archive.writestr(path, text)
    return {f"{name}-{version}-py3-none-any.whl": buffer.getvalue()}


def stand_in_for_the_proofs(project, holds="True"):
    """In a copy of the project, one quick proof of an expression takes the suite's place."""
    (project.package / "proofs" / "__main__.py").write_text(
        f"""
import json, sys
holds = bool({holds})
report = dict(drift={{}}, devices="none", attention="none")
report["counts"] = dict(passed=int(holds), failed=int(not holds), skipped=0)
report["failures"] = [] if holds else ["test_1_stand_in.py::test_it: AssertionError"]
if sys.argv[1].startswith("--report="):
    with open(sys.argv[1].removeprefix("--report="), "w") as file:
        json.dump(report, file)
else:
    assert sys.argv[1:] == ["-x", "-k", "test_it"]
assert holds
"""
    )


def scratch_model(folder, sizes):
    """A Hugging Face folder with random weights."""
    import jaxproof
    from jaxproof.convert.loading import from_scratch
    from jaxproof.distributed.sharding import Sharding

    return jaxproof.save(from_scratch(sizes, seed=0).load(Sharding.over()), folder)


def add_tokenizer(folder, words):
    """A real tokenizer.json over `words`, which follow <unk> (0) and <eos> (1)."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    vocabulary = {word: index for index, word in enumerate(["<unk>", "<eos>", *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    Path(folder).mkdir(exist_ok=True)
    tokenizer.save(str(Path(folder) / "tokenizer.json"))
    options = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<eos>"}
    (Path(folder) / "tokenizer_config.json").write_text(json.dumps(options))
    return Path(folder)
