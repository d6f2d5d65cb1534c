"""`jaxproof plan`: whether a job fits on a device, before renting one."""

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxproof.cli.output import AsJson, print_json
from jaxproof.errors import listing

if TYPE_CHECKING:
    from jaxproof.training.planning.plan import Plan

_DEVICE = "Such as RTX-3090, 8xH100 or v5e-8; cpu; or local, for what a run would find here."
_PARTS = {
    "activations": "activations and scratch",
    "runtime": "Python and libraries",
    "saving": "a copy, while saving",
}


def plan(
    context: typer.Context,
    config: Annotated[Path, typer.Argument(help="A YAML file.")],
    device: Annotated[str, typer.Option(metavar="NAME", help=_DEVICE)] = "local",
    estimate: Annotated[bool, typer.Option("--estimate", help="Don't compile.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a job's memory on a device, and what to change if it doesn't fit.

    It takes the overrides of `train`, and needs no weights, data or device.
    """
    from jaxproof import accelerators
    from jaxproof.config import devices
    from jaxproof.config.unread import stand_ins
    from jaxproof.convert.config_checks import load_checked

    machine = devices.parse(device)
    with stand_ins() as words:
        settings = load_checked(config, [*context.args, *words], quiet=True)
    if device.strip().lower() != "local" and "jax" not in sys.modules:
        os.environ |= devices.WITHOUT_A_DEVICE | {accelerators.REQUIRED: "cpu"}

    from jaxproof.training.planning import plan as planning

    found = planning.plan(settings, machine, compiles=not estimate)
    if as_json:
        print_json(asdict(found))
    else:
        _print(found)


def _print(found: "Plan") -> None:
    from jaxproof.training.planning.remedies import gibibytes

    passes = (
        f"{found.micro_batch_size} a pass, {'' if found.rematerialize else 'not '}rematerialised"
    )
    print(f"{found.device}: {found.batch_size} x {found.seq_len} tokens, {passes}")
    mesh = ", ".join(f"{axis} {size}" for axis, size in found.mesh.items() if size > 1)
    print(f"In {found.precision}, with {found.attention} attention{mesh and f', on {mesh}'}\n")
    rows = {_PARTS.get(name, name): size for name, size in found.parts.items() if size}
    each = " on each device" if found.devices > 1 and not found.parts["runtime"] else ""
    for name, size in (rows | {f"peak{each}": found.peak_bytes}).items():
        print(f"  {name:24}{gibibytes(size):>11}")
    print(f"  {'available':24}{gibibytes(found.capacity_bytes):>11}\n")
    if found.why_estimated is None:
        print("Compiled for the device, and not run.")
        if found.compiled_attention != found.attention:
            print("Blocked attention stood in for cuDNN's, which may need a GPU to compile.")
    else:
        print(f"Estimated, since {found.why_estimated.rstrip('.')}.")
        if found.why_estimated.endswith("not installed"):
            print(f"To compile in a cell: ./nox -s plan -- CONFIG --device {found.device}")
    verdict, largest = (
        "It fits." if found.fits else "It doesn't fit.",
        found.largest_micro_batch_size,
    )
    print(f"{verdict} The largest micro-batch is {largest}." if largest else verdict)
    if found.remedies:
        print(listing("Each of these would fit:", [str(each) for each in found.remedies]))
    elif not found.fits:
        print("No one change is enough. Try several, or a smaller model.")
