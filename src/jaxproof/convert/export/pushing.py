"""Uploads an export to the Hugging Face hub, with a model card."""

import html
import re
from pathlib import Path
from typing import Any

import yaml

from jaxproof.convert.export.destinations import exported_files
from jaxproof.convert.export.ownership import marks, run_around
from jaxproof.convert.model import ModelOrigin
from jaxproof.io import hub
from jaxproof.io.errors import InputError, JaxproofError
from jaxproof.runs import provenance

CARD = "README.md"
_ENDING = (
    "<!-- jaxproof writes this card again on each push. Delete this line to keep your own. -->"
)

# Left in the repo from an earlier model, these would be loaded in place of ours or mixed with it.
# Qwen3.5's shards are named like model.safetensors-00001-of-00002.safetensors.
_STALE = re.compile(
    r"(adapter_|pytorch_)?model(\.safetensors)?(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?"
)
_ALSO_STALE = (hub.CONFIG, hub.GENERATION_CONFIG, hub.ADAPTER_CONFIG, hub.ADAPTER_NOTES)


class PushError(JaxproofError):
    """The export was written, and did not reach the hub."""


def check_repo(repo: str) -> None:
    """Raise unless `repo` is a well-formed hub id. The hub is not asked."""
    from huggingface_hub import errors
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(repo)
    except errors.HFValidationError:
        raise InputError(f"--push takes a repo such as you/my-model, not {repo!r}.") from None


def push(folder: Path, repo: str, card: str) -> str:
    """Make one commit of what was exported to `folder`, and return the repo's URL.

    A new repo is private. Of the files that the user added to `folder`, only a README.md is pushed.
    `card` never replaces a README.md of theirs, here or in the repo.
    """
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    api = HfApi()
    names = exported_files(folder)
    try:
        url = api.create_repo(repo, private=True, exist_ok=True)
        present = api.list_repo_files(url.repo_id)
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationAdd(name, folder / name) for name in names),
            *(CommitOperationDelete(n) for n in present if n not in names and _is_stale(n)),
        ]
        if (folder / CARD).is_file():
            operations.append(CommitOperationAdd(CARD, folder / CARD))
        elif CARD not in present or _is_our_card(api.hf_hub_download(url.repo_id, CARD)):
            operations.append(CommitOperationAdd(CARD, card.encode()))
        api.create_commit(url.repo_id, operations, commit_message="Upload with jaxproof")
    except Exception as error:  # The client's HTTP library, and so its errors, vary by version.
        raise PushError(
            f"Could not push to {repo}: {hub.explain_error(error, writing=True)}"
        ) from error
    return str(url)


def model_card(origin: ModelOrigin, library: str = "transformers") -> str:
    """The README.md for an export. It names no path, since it may become public."""
    run = run_around(origin.folder) if origin.folder else None
    segments = provenance.read(run.provenance) if run else []
    step = origin.step
    if run and step is None:  # The run may have gone on since it wrote its export.
        step = marks(run).get(origin.run)
    segments = [each for each in segments if not step or each["first_step"] <= step]
    first: dict[str, Any] = segments[0] if segments else {}
    base = (first.get("config") or {}).get("model") if run else origin.hub_id
    from_the_hub = first.get("model_revision") if run else origin.hub_id

    metadata = {"library_name": library, "pipeline_tag": "text-generation", "tags": ["jaxproof"]}
    if from_the_hub:
        metadata["base_model"] = str(base).partition("@")[0]
    facts = {
        "Run": run and run.path.name,
        "Steps": step,
        "Base model": metadata.get("base_model"),
        "Its revision": first.get("model_revision"),
        "Cell": _all_values(segments, "cell", "none; an environment of the user's own"),
        "jaxproof": _all_values(segments, "jaxproof", "unknown"),
    }
    rows = [
        f"<tr><th>{name}</th><td>{html.escape(' '.join(str(value).split()))}</td></tr>"
        for name, value in facts.items()
        if value
    ]
    summary = f"{'Fine-tuned' if run or step else 'Converted'} with jaxproof."
    table = "\n".join(["<table>", *rows, "</table>"])
    return f"---\n{yaml.safe_dump(metadata)}---\n\n{summary}\n\n{table}\n\n{_ENDING}\n"


def _all_values(segments: list[provenance.Segment], fact: str, otherwise: str) -> str:
    """The distinct values that `fact` had over the segments."""
    return ", ".join(dict.fromkeys(each.get(fact) or otherwise for each in segments))


def _is_stale(name: str) -> bool:
    return bool(_STALE.fullmatch(name)) or name in _ALSO_STALE or hub.is_tokenizer_file(name)


def _is_our_card(path: str) -> bool:
    return Path(path).read_text(encoding="utf-8", errors="replace").rstrip().endswith(_ENDING)
