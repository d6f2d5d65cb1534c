"""What a trainer in a container needs to reach buckets and other hosts. Others get none of it."""

import os
from pathlib import Path

from jaxproof.buckets import PATIENCE, is_url
from jaxproof.config.schema import Config

_VARIABLES = {
    "s3": ("AWS_", "TENSORSTORE_", PATIENCE),
    "gs": ("GOOGLE_", "GCE_", "TENSORSTORE_", PATIENCE),
    "slurm": ("SLURM_",),
    "tpu": ("TPU_", "MEGASCALE_"),
}
_FILES = {
    "s3": (
        "~/.aws",
        "$AWS_CONFIG_FILE",
        "$AWS_SHARED_CREDENTIALS_FILE",
        "$AWS_WEB_IDENTITY_TOKEN_FILE",
    ),
    "gs": ("~/.config/gcloud", "$GOOGLE_APPLICATION_CREDENTIALS"),
}
_CERTIFICATES = ("$TENSORSTORE_CA_BUNDLE",)


def urls(config: Config) -> list[str]:
    data = config.data
    places = [config.output, config.model, config.train.init_from, data.tokenizer]
    return [str(each) for each in (*places, *data.train, *(data.validation or [])) if is_url(each)]


def variables(config: Config) -> dict[str, str]:
    needs = [*_schemes(config), config.hosts.launcher_here() or ""]
    prefixes = tuple(prefix for need in needs for prefix in _VARIABLES.get(need, ()))
    return {name: value for name, value in os.environ.items() if name.startswith(prefixes)}


def credential_files(config: Config) -> list[Path]:
    """Some may not exist."""
    names = [name for scheme in _schemes(config) for name in (*_FILES[scheme], *_CERTIFICATES)]
    return [Path(os.path.expandvars(name)).expanduser() for name in names]


def _schemes(config: Config) -> set[str]:
    return {url.partition(":")[0] for url in urls(config)}
