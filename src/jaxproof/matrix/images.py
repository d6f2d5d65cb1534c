"""Builds a cell's image, offline. Its tag ends in a hash of the base, the lock and the source."""

import io
import logging
import sys
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from docker.errors import BuildError

from jaxproof import files
from jaxproof.cells.cell import Cell
from jaxproof.cells.evidence import Image
from jaxproof.cells.project import Project
from jaxproof.errors import JaxproofError
from jaxproof.matrix.base_images import base_image, local_image
from jaxproof.matrix.uv_tool import INSTALL_FROM_LOCK, linux_target, uv

log = logging.getLogger(__name__)


def build_image(client: Any, project: Project, cell: Cell) -> Image:
    """Build whichever of the two layers the engine lacks."""
    base, lock = base_image(client, project, cell.python), project.lock(cell.name)
    below = files.digest(base.id, lock.digest, files.file_digest(project.dockerfile))
    packages = f"jaxproof-packages:{cell.name}-{below[:12]}"
    tag = f"jaxproof:{cell.name}-{files.digest(below, project.source_digest())[:12]}"

    if local_image(client, tag):
        log.info("Reusing %s.", tag)
    else:
        log.info("Building %s.", tag)
        if not local_image(client, packages):
            with tempfile.TemporaryDirectory() as folder:
                wheels = _unpack_wheels(
                    lock.path, cell, client.info()["Architecture"], Path(folder)
                )
                recipe = project.dockerfile.read_bytes()
                _build(
                    client, packages, recipe, "packages", wheels, BASE=base.id, PYTHON=cell.python
                )
        _build(client, tag, f"FROM {packages}\n".encode(), "source", project.source_files())
    origin = next(iter(base.attrs.get("RepoDigests") or []), base.id)
    return Image(tag=tag, id=client.images.get(tag).id, base=origin)


def _unpack_wheels(lock: Path, cell: Cell, machine: str, folder: Path) -> dict[str, Path]:
    target = ["--target", str(folder), "--python", sys.executable]
    uv(*INSTALL_FROM_LOCK, *target, *linux_target(cell.python, machine), "-r", lock)
    unpacked = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    # The scripts in bin/ would point at the host's Python.
    return {
        name: path
        for name, path in unpacked.items()
        if path.is_file() and not name.startswith(("bin/", "."))
    }


def _build(
    client: Any, tag: str, recipe: bytes, folder: str, content: Mapping[str, Path], **arguments: str
) -> None:
    """Build from a context that holds `recipe`, and `content` in `folder`."""
    dockerfile = tarfile.TarInfo("Dockerfile")
    dockerfile.size = len(recipe)
    with tempfile.TemporaryFile() as context:
        with tarfile.open(fileobj=context, mode="w", dereference=True) as archive:
            archive.addfile(dockerfile, io.BytesIO(recipe))
            for name, path in content.items():
                archive.add(path, f"{folder}/{name}", filter=_without_host_traits)
        context.seek(0)
        try:
            client.images.build(
                fileobj=context,
                custom_context=True,
                tag=tag,
                buildargs=arguments,
                network_mode="none",
                use_config_proxy=False,
                rm=True,
                forcerm=True,
            )
        except BuildError as error:
            output = "".join(entry.get("stream", "") for entry in error.build_log).splitlines()
            raise JaxproofError("\n".join([f"Building {tag} failed:", *output[-8:]])) from error


def _without_host_traits(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Neither the builder's identity, clock nor umask belongs in the image."""
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry
