"""Translates Levanter's `trainer` and `optimizer` sections."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from jaxproof.config.schema import Reference
from jaxproof.io.validation import Count, Integer, Number, Rate
from jaxproof.levanter.keys import Keys, Name
from jaxproof.levanter.models import METADATA

_HOSTS = {"coordinator_address": "coordinator", "num_processes": "count", "process_id": "index"}
_NO_EFFECT = (
    *("axis_resources", "parameter_axis_resources", "batch_axis", "batch_axis_name", "fsdp_axis"),
    *("tensor_parallel_axes", "replica_ici_axis_size", "replica_dcn_axis_size"),
    *("use_explicit_mesh_axes", "allow_nondivisible_batch_size"),
    *("per_device_eval_parallelism", "max_eval_batches", "crash_on_nan", "crash_on_inf"),
    *("profiler", "profiler_start_step", "profiler_num_steps", "profiler_perfetto_link"),
    *("log_dir", "run_base_dir", "log_jaxprs", "log_xla_hlo", "watch"),
    *("jax_config", "jax_compilation_cache_dir", "ray", "require_accelerator", "shutdown_at_exit"),
)
_REFUSED = {
    "allow_partial_checkpoint": "a checkpoint must hold every weight",
    "fp8": "training is in float32 or bfloat16",
    "quantization": "training is in float32 or bfloat16",
    "model_averaging": "no average of the weights is kept",
}
_DTYPES = {
    **dict.fromkeys(("f32", "float32", "full"), "float32"),
    **dict.fromkeys(("bf16", "bfloat16"), "bfloat16"),
}
_ROLES = {"p": "p", "params": "p", "c": "c", "compute": "c", "o": "o", "output": "o"}
_DURATION_PART = re.compile(
    r"(\d+(?:\.\d+)?) *(w|d|h|m|s)(?:eeks?|ays?|ours?|rs?|in\w*|ec\w*)?[ ,]*"
)
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}

_ONE_CYCLE = "a schedule has one warmup and one decay"
_PLAIN = "the optimizer has no such variant here"
_REFUSED_OPTIMIZER_KEYS = {
    **dict.fromkeys(("cooldown", "cycle_length", "cycles", "haps", "rewarmup"), _ONE_CYCLE),
    **dict.fromkeys(("adamc_weight_decay", "clip_update_norm", "nesterov"), _PLAIN),
    "update_rms_clipping": _PLAIN,
    "skip_bad_steps": "only steps that are not finite are skipped",
    "stable": "give the length of the decay instead, as optimizer.decay",
    "weight_decay_modules": "delete it, and choose with --optimizer.weight_decay_on",
}
_DECAYED = {"all": "every weight", "projections": "all but norms, embeddings and biases"}
_Schedule = Literal["constant", "linear", "cosine"]


def _policy(text: Any) -> dict[str, str]:
    """The dtypes in a mixed precision policy such as p=f32,c=bfloat16."""
    written = str(text).replace(" ", "")
    parts = written.split(",") if "=" in written else [f"p={written}", f"c={written}"]
    pairs = [part.partition("=")[::2] for part in parts]
    if not all(role in _ROLES and kind in _DTYPES for role, kind in pairs):
        raise ValueError(
            f"should be f32, bfloat16 or a policy such as p=f32,c=bfloat16, got {text!r}"
        )
    return {_ROLES[role]: _DTYPES[kind] for role, kind in pairs}


def _duration(text: Any) -> str:
    written = f"{text}s" if type(text) in (int, float) else str(text).strip().lower()
    if not written or _DURATION_PART.sub("", written):
        raise ValueError(f"should be a duration such as 90s, 15m or 1h30m, got {text!r}")
    seconds = round(
        sum(float(count) * _SECONDS[unit] for count, unit in _DURATION_PART.findall(written))
    )
    return f"{seconds}s" if seconds % 60 else f"{seconds // 60}m"


_Policy = Annotated[dict[str, str], BeforeValidator(_policy)]
_Duration = Annotated[str, BeforeValidator(_duration)]


def translate_trainer(trainer: Keys) -> None:
    result = trainer.translation
    trainer.ignore(*_NO_EFFECT)
    trainer.refuse_if_on(_REFUSED)
    # The defaults here and below are Levanter's, which an absent key has to mean.
    trainer.copy("seed", "train.seed", 0)
    trainer.copy("steps_per_eval", "train.validate_every", 1000)
    trainer.copy("model_axis_size", "mesh.tensor")
    trainer.copy("num_train_steps", "train.steps", 400_000, Count)
    size = trainer.content.get("train_batch_size")
    if size == -1 or isinstance(size, list):
        trainer.refuse("train_batch_size", "should be one number, for all devices and all steps")
    else:
        trainer.copy("train_batch_size", "train.batch_size", 512)
    if trainer.take("per_device_parallelism", Integer, -1) != -1:
        trainer.copy("per_device_parallelism", "train.micro_batch_size")

    policy = trainer.take("mp", _Policy, {})
    result.put("train.precision", policy.get("c", "float32"))
    if policy.get("p") == "bfloat16":
        result.notes.append("trainer.mp sets the compute dtype. The weights stay float32.")

    mesh, hosts = trainer.section("mesh"), trainer.section("distributed")
    mesh.section("axes").copy("model", "mesh.tensor")
    for key, ours in _HOSTS.items():
        hosts.copy(key, f"hosts.{ours}")
    result.names["hosts"] = hosts.path
    for section in (mesh.section("axes"), mesh, hosts):
        section.ignore_the_rest()

    for tracker in (*trainer.sections("wandb"), *trainer.sections("tracker")):
        _tracker(tracker)
    _saving(trainer.section("checkpointer"))


def translate_folders(trainer: Keys, default_id: str) -> None:
    """The run folder, and the checkpoint that a new run carries on from."""
    result, saving = trainer.translation, trainer.section("checkpointer")
    output = saving.take("base_path", Reference, "checkpoints").rstrip("/")
    if saving.take("append_run_id_to_base_path", bool, default=True):
        output += "/" + trainer.take("id", Name, default_id)
    else:
        trainer.ignore("id")

    starts = {
        key: trainer.take(key, Reference) for key in ("load_checkpoint_path", "initialize_from")
    }
    loads = trainer.take("load_checkpoint", bool) is not False
    if not loads:  # A run of ours resumes all the same.
        trainer.ignore("load_checkpoint", "load_checkpoint_path")
    own_is_meant = (starts["load_checkpoint_path"] or output).rstrip("/") == output
    if own_is_meant or not loads:
        del starts["load_checkpoint_path"]
    # Levanter would resume its own run there. We carry on from it, but write to another folder.
    if any(Path(output).glob(f"step-*/{METADATA}")):
        starts = ({"id": output} if loads and own_is_meant else {}) | starts
        result.notes.append(f"{output} holds Levanter's own checkpoints, and is left as it is.")
        output += "-jaxproof"
    given = [key for key, path in starts.items() if path]
    if given:
        result.put("train.init_from", starts[given[0]], trainer.name(given[0]))
        trainer.ignore(*given[1:])
    result.put("output", output)


def _saving(saving: Keys) -> None:
    saving.ignore("delete_old_temp_checkpoints", "temporary_base_path")
    saving.copy("save_interval", "checkpoint.every", "15m", _Duration)
    if "keep" not in saving.content:
        saving.translation.put("checkpoint.keep_every", 10_000)
    rules = saving.sections("keep")
    for rule in rules[-1:]:  # It covers the most steps.
        rule.copy("every", "checkpoint.keep_every")
        rule.ignore("until")
    for rule in rules[:-1]:
        rule.ignore("every", "until")


def _tracker(tracker: Keys) -> None:
    result = tracker.translation
    kind = tracker.take("type", Name, "wandb")
    if kind == "tensorboard":
        result.put("trackers.tensorboard", value=True)
    elif kind == "wandb":
        mode = tracker.take("mode", Literal["online", "offline", "disabled"])
        given = {key: tracker.take(key, Name) for key in ("entity", "name", "group")}
        given |= {"project": tracker.take("project", Name, "levanter"), "mode": mode}
        given |= {"tags": tracker.take("tags", list[Name])}
        if mode != "disabled":
            result.put("trackers.wandb", {key: each for key, each in given.items() if each})
    elif kind != "noop":
        tracker.ignore("type")
    tracker.ignore_the_rest()


def _is_whole_above_one(length: float) -> float:
    if length > 1 and length % 1:
        raise ValueError(f"should be a fraction of the run or a number of steps, got {length}")
    return length


_Length = Annotated[Number, Field(ge=0), AfterValidator(_is_whole_above_one)]


def translate_optimizer(optimizer: Keys, trainer: Keys, steps: int) -> None:
    result, era = optimizer.translation, optimizer.translation.era

    def section_with(key: str) -> Keys:
        """In 2023 these keys were under `trainer`. Where both have one, `optimizer` wins."""
        if key in optimizer:
            trainer.ignore(key)
        return trainer if key in trainer.content and key not in optimizer else optimizer

    optimizer.refuse_if_on(_REFUSED_OPTIMIZER_KEYS)
    is_lion = optimizer.take("type", Literal["adam", "lion"]) == "lion"
    result.put("optimizer.name", "lion" if is_lion else "adamw")
    section_with("learning_rate").copy("learning_rate", "optimizer.learning_rate", 6e-4)
    if is_lion:
        optimizer.ignore("epsilon")
    else:
        section_with("epsilon").copy("epsilon", "optimizer.eps", 1e-8)
    clipping = section_with("max_grad_norm")  # A null turns it off.
    absent = 0.0 if "max_grad_norm" in clipping.content else 1.0
    clipping.copy("max_grad_norm", "optimizer.max_grad_norm", absent)

    # These defaults changed between versions, so the user is told which were taken.
    era_defaults = {
        "beta2": 0.95 if is_lion else era.beta2,
        "weight_decay": era.weight_decay,
        "min_lr_ratio": era.min_lr_ratio,
    }
    sections = {key: section_with(key) for key in era_defaults}
    if unset := [
        f"{key} is {value}" for key, value in era_defaults.items() if key not in sections[key]
    ]:
        result.notes.append(f"By default, {', '.join(unset)}.")
    beta2 = sections["beta2"].take("beta2", Rate, era_defaults.pop("beta2"))
    result.put("optimizer.betas", [section_with("beta1").take("beta1", Rate, 0.9), beta2])
    for key, default in era_defaults.items():
        sections[key].copy(key, f"optimizer.{key}", default)

    masked = optimizer.take("default_weight_decay_mask", bool)
    decayed = era.weight_decay_on if masked is None else "projections" if masked else "all"
    result.put("optimizer.weight_decay_on", decayed)
    if masked is None and result.settings["optimizer"]["weight_decay"]:
        result.notes.append(f"Weight decay applies to {_DECAYED[decayed]}.")

    warmup = _steps(optimizer, "warmup", steps, 0.01) or 0
    if (ratio := section_with("warmup_ratio").take("warmup_ratio", Rate)) is not None:
        optimizer.ignore("warmup")
        warmup = int(ratio * steps)
    result.put("optimizer.warmup_steps", warmup)
    _schedule(section_with("lr_schedule"), optimizer, steps, steps - warmup)


def _schedule(section: Keys, optimizer: Keys, steps: int, after_warmup: int) -> None:
    result = optimizer.translation
    if isinstance(section.content.get("lr_schedule"), dict):
        shape = section.section("lr_schedule").take("type", _Schedule, "cosine")
        section.section("lr_schedule").take("exponent", Literal[1])
    else:
        shape = section.take("lr_schedule", _Schedule, "cosine")
    result.put("optimizer.schedule", shape)
    if shape == "constant":
        optimizer.ignore("decay")
    elif (decay := _steps(optimizer, "decay", steps, None)) is None or decay == after_warmup:
        return
    elif decay == 0:
        result.put("optimizer.schedule", "constant")
    elif shape == "linear" and decay < after_warmup:
        fraction = decay / steps  # Our schedule rounds up.
        exact = math.ceil(fraction * steps) == decay
        result.put("optimizer.decay_fraction", fraction if exact else math.nextafter(fraction, 0))
        result.put("optimizer.schedule", "wsd")
    else:
        optimizer.refuse("decay", "only a linear decay can follow a phase at the peak rate")


def _steps(optimizer: Keys, key: str, steps: int, default: float | None) -> int | None:
    """A length below 1 is a fraction of the run, and one above it a number of steps."""
    length = optimizer.take(key, _Length, default)
    if length != 1:
        return None if length is None else int(length * steps if length < 1 else length)
    is_whole = optimizer.translation.era.one_is_the_whole_run
    meaning = "the whole run" if is_whole else "one step"
    optimizer.translation.notes.append(f"{optimizer.name(key)}: 1 is {meaning}.")
    return steps if is_whole else 1
