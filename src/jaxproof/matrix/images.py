"""Builds a cell's Docker image, with its software bill of materials (SBOM).

The build has no network: the host fetches the wheels and checks their hashes, and sends them to
the engine unpacked. An image's tag ends in a digest of everything that went into it.
"""

import json
import logging
import os
import re
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from docker.errors import BuildError
from packaging.utils import canonicalize_name

from jaxproof import __version__
from jaxproof.io import files
from jaxproof.io.errors import JaxproofError, UnavailableError
from jaxproof.matrix import contents, uv_tool
from jaxproof.matrix.bases import Base, base_image, debian_packages, local_image
from jaxproof.matrix.cells import Cell, slug
from jaxproof.matrix.distributions import metadata_of
from jaxproof.matrix.evidence import Image
from jaxproof.matrix.locks import Pins
from jaxproof.matrix.project import Project

log = logging.getLogger(__name__)

BuildContext = Mapping[str, Path | bytes]
"""Files for the engine, by their path in the context."""

_PREFIX = "/opt/jaxproof"
_PYTHON = f"{_PREFIX}/bin/python"
_SBOM = "sbom.cdx.json"
_CHUNK_BYTES = 2**22

_FOR_NVIDIA = {
    # Enroot and NVIDIA's runtime give a container no GPU, or no CUDA, unless it asks.
    "NVIDIA_VISIBLE_DEVICES": "all",
    "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
    # Where Google's Kubernetes Engine mounts the driver.
    "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64",
}


@dataclass(frozen=True)
class ImageRecipe:
    """The two builds that make a cell's image: its packages, and the project on top of them.

    They are apart so that an edit to the source doesn't send gigabytes of packages again.
    """

    client: Any
    project: Project
    cell: Cell
    base: Base
    installed: Mapping[str, bytes]  # The project's own files.
    repository: str
    versions: tuple[str, str]  # The two images' tags without their repository, the top one first.

    @classmethod
    def of(cls, client: Any, project: Project, cell: Cell) -> Self:
        base = base_image(client, project, cell.python)
        lock = project.lock(cell.name)
        cudnn = lock.cudnn(cell.accelerator)
        short_cudnn = f"-cudnn{'.'.join(cudnn.split('.')[:2])}" if cudnn else ""
        prefix = f"{cell.accelerator}-jax{cell.jax}{short_cudnn}-py{cell.python}"
        dockerfile = files.file_digest(project.containers / "Dockerfile")
        packages = files.digest(base.digest, lock.digest, dockerfile, cell.installed_last)

        machine = client.info()["Architecture"]
        installed = contents.installed_files(
            project, cell.python, interpreter=_PYTHON, machine=machine
        )
        top = files.digest(packages, files.content_digests(installed), _variables(cell))
        versions = (f"{prefix}-{top[:12]}", f"{prefix}-{packages[:12]}")
        return cls(client, project, cell, base, installed, slug(project.name), versions)

    @property
    def tag(self) -> str:
        return f"{self.repository}:{self.versions[0]}"

    @property
    def packages_tag(self) -> str:
        return f"{self.repository}-packages:{self.versions[1]}"

    @property
    def tags(self) -> tuple[str, str]:
        return self.tag, self.packages_tag

    def missing(self) -> list[str]:
        """The tags that a build would add to the engine, the top one first."""
        return list(takewhile(lambda tag: local_image(self.client, tag) is None, self.tags))

    def require_disk_space(self) -> None:
        engine_folder = self.client.info().get("DockerRootDir", "/")
        uv_tool.require_disk_space(self.cell.name, self.project.lock(self.cell.name), engine_folder)

    def build(self, *, use_cache: bool = True) -> Image:
        """Build whichever of the two layers the engine lacks."""
        missing = self.missing()
        log.info("%s %s.", "Building" if missing else "Reusing", self.tag)
        if self.packages_tag in missing:
            self._build_packages(use_cache)
        if missing:
            self._build_top()
        return Image(tag=self.tag, id=self.client.images.get(self.tag).id, base=self.base.digest)

    def _build_packages(self, use_cache: bool) -> None:
        cell = self.cell
        lock = self.project.lock(cell.name)
        machine = self.client.info()["Architecture"]
        self.require_disk_space()
        arguments = {"BASE": self.base.id, "PYTHON": cell.python, "ACCELERATOR": cell.accelerator}
        log.info("Fetching the lock's wheels.")
        with uv_tool.unpacked_wheels(lock, cell, machine, _PYTHON) as wheels:
            log.info("Adding them to the image. That takes some minutes, and is done once.")
            context = {
                "Dockerfile": self.project.containers / "Dockerfile",
                "packages/constraints.txt": _constraints(lock.pins()),
                **self._in_the_venv("packages", wheels),
            }
            _send_build(self.client, self.packages_tag, context, use_cache=use_cache, **arguments)

    def _build_top(self) -> None:
        project = self.project
        wheels = contents.wheels(project, self.cell.python).items()
        local = {name: metadata_of(wheel)["Version"] for name, wheel in wheels}
        local |= {"jaxproof": __version__} if project.is_jaxproof else {}
        instructions = [
            f"FROM {self.packages_tag}",
            # One instruction for all, because some storage drivers take seconds over each.
            f"LABEL {_assignments(self._labels(local.get(canonicalize_name(project.name))))}",
            f"ENV {_assignments(_variables(self.cell))}",
            *(['CMD ["jaxproof", "--help"]'] if project.is_jaxproof else []),
        ]
        pins = {**project.lock(self.cell.name).pins(), **local}
        context: BuildContext = {
            "Dockerfile": "\n".join(instructions).encode(),
            f"top/{_SBOM}": bill_of_materials(self, pins),
            **self._in_the_venv("top", self.installed),
        }
        _send_build(self.client, self.tag, context)

    def _in_the_venv(self, folder: str, content: BuildContext) -> BuildContext:
        """Files that were named from site-packages, named from the venv in `folder`."""
        packages = f"{folder}/lib/python{self.cell.python}/site-packages"
        return {
            f"{folder if name.startswith('bin/') else packages}/{name}": source
            for name, source in content.items()
        }

    def _labels(self, version: str | None) -> dict[str, str]:
        project, cell, lock = self.project, self.cell, self.project.lock(self.cell.name)
        declared = project.pyproject().get("project", {})
        licence = declared.get("license")  # Only the newer form, a string, is an SPDX expression.
        labels = {
            "org.opencontainers.image.title": project.name,
            "org.opencontainers.image.description": f"{project.name}, in {cell.name}",
            "org.opencontainers.image.licenses": licence if isinstance(licence, str) else None,
            "org.opencontainers.image.source": _source_url(declared.get("urls", {})),
            "org.opencontainers.image.version": version or declared.get("version"),
            "org.opencontainers.image.revision": project.source_digest(),
            "org.opencontainers.image.base.digest": self.base.digest.rpartition("@")[2],
            "jaxproof.cell": cell.name,
            "jaxproof.accelerator": cell.accelerator,
            "jaxproof.jax": cell.jax,
            "jaxproof.cudnn": lock.cudnn(cell.accelerator),
            "jaxproof.lock": lock.digest,
            "jaxproof.sbom": f"{_PREFIX}/{_SBOM}",
        }
        return {key: value for key, value in labels.items() if value}


def _variables(cell: Cell) -> dict[str, str]:
    """JAXPROOF_CELL is for a run's provenance."""
    return {"JAXPROOF_CELL": cell.name} | (_FOR_NVIDIA if "cuda" in cell.accelerator else {})


def _assignments(values: Mapping[str, str]) -> str:
    """For LABEL and ENV. Each value stays text, whatever it holds."""
    escaped = {
        key: re.sub(r'([\\"$])', r"\\\1", " ".join(text.split())) for key, text in values.items()
    }
    return " ".join(f'{key}="{text}"' for key, text in escaped.items())


def _constraints(pins: Pins) -> bytes:
    return "".join(f"{name}=={version}\n" for name, version in pins.items()).encode()


def _source_url(urls: Mapping[str, str]) -> str | None:
    """The project's own word for where its source is, or the repository of a GitHub workflow."""
    named = {re.sub(r"\W|_", "", key.lower()): url for key, url in urls.items()}
    for key in ("source", "sourcecode", "repository", "github"):
        if key in named:
            return named[key]
    workflow = [os.environ.get(name, "") for name in ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY")]
    return "/".join(workflow) if all(workflow) else None


def bill_of_materials(recipe: ImageRecipe, pins: Pins) -> bytes:
    """Lists the distributions in `pins`, and the Debian packages of the base."""
    python = [_component("pypi", *pin) for pin in pins.items()]
    debian = [
        _component("deb/debian", name, version, f"?arch={architecture}")
        for name, version, architecture in debian_packages(recipe.client, recipe.base)
    ]
    image = {"type": "container", "name": slug(recipe.project.name), "version": recipe.versions[0]}
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"component": image},
        "components": [*python, *debian],
    }
    return json.dumps(document, indent=1).encode() + b"\n"


def _component(kind: str, name: str, version: str, qualifiers: str = "") -> dict[str, str]:
    url = f"pkg:{kind}/{quote(name)}@{quote(version, safe=':')}{qualifiers}"
    return {"type": "library", "bom-ref": url, "name": name, "version": version, "purl": url}


def _send_build(
    client: Any, tag: str, context: BuildContext, *, use_cache: bool = True, **arguments: str
) -> None:
    """`context` holds a Dockerfile, and `arguments` are for its ARGs."""
    try:
        client.images.build(
            fileobj=_tar_stream(context),
            custom_context=True,
            tag=tag,
            buildargs=arguments,
            nocache=not use_cache,
            network_mode="none",
            use_config_proxy=False,
            rm=True,
            forcerm=True,
        )
    except BuildError as error:
        output = "".join(entry.get("stream", "") for entry in error.build_log).splitlines()
        lines = [f"Building {tag} failed: {error.msg}", *output[-8:]]
        # A full disk is this machine's fault, and no evidence against the cell.
        is_full = "no space left on device" in " ".join([*lines, *output]).lower()
        raise (UnavailableError if is_full else JaxproofError)("\n".join(lines)) from error


def _tar_stream(content: BuildContext) -> Iterator[bytes]:
    """A tar file as a stream, since a CUDA cell's is 6 GB. Owners and dates are left out."""
    pending = bytearray()
    for name, source in content.items():
        for chunk in _tar_entry(name, source):
            pending += chunk
            if len(pending) >= _CHUNK_BYTES:
                yield bytes(pending)
                pending.clear()
    yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)  # Two empty blocks end an archive.


def _tar_entry(name: str, source: Path | bytes) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    if isinstance(source, bytes):
        header.size = len(source)
        header.mode = 0o755 if name.split("/")[1:2] == ["bin"] else 0o644
        yield header.tobuf() + source
    else:
        status = source.stat()
        header.size = status.st_size
        header.mode = 0o755 if status.st_mode & 0o100 else 0o644  # Whatever the host's umask is.
        yield header.tobuf()
        with source.open("rb") as file:
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
    yield bytes(-header.size % tarfile.BLOCKSIZE)
