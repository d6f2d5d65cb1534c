"""Which supported family is nearest to one that is not, for the error that refuses it."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any


def nearest_family(name: str, config: Mapping[str, Any], known: Collection[str]) -> str | None:
    """By its text model, by its name, or else by its settings. None if nothing is near."""
    text = config.get("text_config")
    text_family = text.get("model_type") if isinstance(text, dict) else None
    if isinstance(text_family, str) and text_family in known:
        return text_family
    series = {_series(family) for family in known}
    near = [each for each in series if name.startswith(each)]
    near = near or difflib.get_close_matches(_series(name), series, n=1, cutoff=0.8)
    if not near:
        return "llama" if "rms_norm_eps" in config else None
    versions = sorted(family for family in known if _series(family) == near[0])
    # The newest that is no newer than the one asked for: qwen2 for qwen2_moe.
    asked = near[0] + name.removeprefix(_series(name))
    older = (family for family in versions if family.removesuffix("_text") <= asked)
    return max(older, default=versions[0])


def _series(name: str) -> str:
    """The name without its version or variant: "qwen" for "qwen3_moe"."""
    return re.split(r"[\d_]", name)[0]
