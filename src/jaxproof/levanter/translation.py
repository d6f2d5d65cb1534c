"""Translates Levanter's YAML to a `Config`. Its top level, `model` and `lora` are handled here."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxproof.config.overrides import apply_overrides
from jaxproof.config.schema import Config, Reference
from jaxproof.io.errors import InputError
from jaxproof.io.validation import Count, ProblemsError, Rate
from jaxproof.levanter import models
from jaxproof.levanter.data import translate_data
from jaxproof.levanter.keys import Era, Keys, Name, Translation, era_of, is_ours
from jaxproof.levanter.trainer import translate_folders, translate_optimizer, translate_trainer

_NO_EFFECT = (
    *("hf_save_steps", "hf_save_dtype", "data_seed", "trust_remote_code"),
    *("eval_harness", "eval_harness_steps", "log_entropy"),
)
_PUSH = "a run uploads nothing; use `jaxproof export --push` afterwards"
_REFUSED = {
    **dict.fromkeys(("hf_upload", "peft_hf_upload", "merged_hf_upload"), _PUSH),
    "merged_hf_save_path": "a run exports the adapter; use `jaxproof export --merge` afterwards",
    "epoch": "set trainer.num_train_steps instead",
    "z_loss_weight": "the loss is plain cross-entropy",
    "supervised_data": "give the files as validation_urls of `data`",
    "initialize_from_checkpoint_path": (
        "use trainer.initialize_from, with --train.reset_optimizer true for the weights alone"
    ),
}
_TRAIN_SEQ_LEN_KEYS = ("max_train_length", "train_length", "train_seq_len")
_DROPOUT = {"embed_pdrop": "embd_pdrop", "resid_pdrop": "resid_pdrop", "attn_pdrop": "attn_pdrop"}
# What `initialize_from_hf: true` means with no `reference_checkpoint`.
_USUAL_MODELS = {"gpt2": "openai-community/gpt2", "llama": "NousResearch/Llama-2-7b-hf"}
_ALWAYS_TRAINED = {"gpt2": "use_bias", "llama": "use_layer_norm_weight"}


def load(
    document: dict[str, Any],
    overrides: Mapping[str, Any],
    origin: str,
    default_id: str,
    validate: Callable[[dict[str, Any], Mapping[tuple[str, str], str]], Config],
) -> tuple[Config, str]:
    """A config from Levanter's YAML, and a summary of how it was read.

    `overrides` may be in either spelling. `validate` takes the translated settings, and the user's
    own field for each path in them.
    """
    era = era_of(document)  # Before the overrides, so that none changes what the file means.
    ours = {field: value for field, value in overrides.items() if is_ours(field, value)}
    apply_overrides(document, {f: value for f, value in overrides.items() if f not in ours})
    translation = _translate(document, era, default_id, ours)
    apply_overrides(translation.settings, ours)
    for field in ours:
        translation.names.pop(field, None)
    try:
        config = validate(translation.settings, translation.path_names)
    except ProblemsError as error:
        translation.problems += map(translation.renamed, error.problems)
    if translation.problems:
        raise ProblemsError(f"{origin}, read as Levanter's,", translation.problems)
    return config, translation.summary(origin)


def _translate(
    document: Mapping[str, Any], era: Era, default_id: str, ours: Mapping[str, Any]
) -> Translation:
    """`ours` are the overrides in our spelling. They are not applied, but others depend on them."""
    result = Translation(era)
    top = Keys(document, "", result)
    trainer = top.section("trainer")
    top.ignore(*_NO_EFFECT)
    top.refuse_if_on(_REFUSED)
    result.put("levanter", {})  # Even empty, it marks the config as translated.
    translate_trainer(trainer)
    translate_folders(trainer, default_id)
    steps = ours.get("train.steps")  # Warmup and decay may be fractions of this.
    if type(steps) is not int or steps < 1:
        steps = result.settings["train"]["steps"]
    translate_optimizer(top.section("optimizer"), trainer, steps)

    starts = [top.content.get("initialize_from_hf"), result.settings["train"].get("init_from")]
    has_weights = any([*starts, ours.get("model"), ours.get("train.init_from")])
    translate_data(top.section("data"), has_weights=has_weights)
    _lora(top)
    _model(top, has_weights)
    for key in _TRAIN_SEQ_LEN_KEYS:
        top.copy(key, "data.seq_len")
    if "seq_len" not in result.settings["data"] and "data.seq_len" not in ours:
        result.notes.append(
            "With no model.seq_len, the sequence length is the model's, up to 1024."
        )
    for key in ("hf_save_path", "peft_save_path"):
        top.copy(key, "export_to")
    result.problems += top.unknown()
    return result


def _lora(top: Keys) -> None:
    """Levanter's LoRA script has an adapter even where its YAML has no such section."""
    lora = top.section("lora")
    if "lora" not in top.content and "peft_save_path" not in top:
        return
    lora.copy("r", "lora.rank", 8)
    lora.copy("alpha", "lora.alpha", 8.0)
    lora.copy("dropout", "lora.dropout", kind=Rate)
    if isinstance(lora.content.get("target_modules"), str):
        lora.refuse("target_modules", "should be a list of names, not a regular expression")
    else:
        lora.copy("target_modules", "lora.targets")


def _model(top: Keys, has_weights: bool) -> None:
    """From scratch, `model` gives the sizes. With weights, it is kept to check them against."""
    result, model = top.translation, top.section("model")
    is_nested = "gpt2" in model.content
    if is_nested:
        model = model.section("gpt2")
    kind = model.take("type", Name) or models.implied_type(model.content, result.era.model_type)
    _pretrained(top, kind)
    remat = model.take("gradient_checkpointing", default=True)
    result.put("train.rematerialize", remat is not False)
    for key in models.SEQ_LEN_KEYS:
        model.copy(key, "data.seq_len", kind=Count)
    if top.take("use_hf_model_config", bool) and "model" in result.settings:
        model.ignore_the_rest()
        return

    inert = {*models.RUNTIME_KEYS, "upcast_attn"}  # Our attention scores are always float32.
    if top.content.get("initialize_from_hf") is True:
        inert.remove("reference_checkpoint")
    model.ignore(*inert, *(["initializer_range"] if has_weights else []))
    stated = {
        str(key): model.take(key)
        for key in model.content
        if key not in (*inert, "gradient_checkpointing")
    }
    switch = _ALWAYS_TRAINED.get(kind, "")
    if stated.get(switch) is False:
        model.refuse(switch, "a Hugging Face model always has these weights, and they'd be trained")
    parsed = _parsed(model, stated if has_weights else stated | {"type": kind}, has_weights)
    if has_weights:
        result.put(
            "levanter.model", ({"gpt2": stated} if is_nested else stated) if parsed else None
        )
        if model.content or "lora" not in result.settings:  # LoRA's script takes the model's rates.
            _dropout(model, parsed)
        return
    if "type" not in model and not is_nested:
        result.notes.append(f"model.type is {kind}.")
    # After a problem, default sizes stand in, so that the other sections are still checked.
    sizes = (parsed or models.parse_model({}, "model")).to_config()
    size = result.settings["levanter"].pop("data", {}).get("vocab_size", "auto")
    result.put("model", {"family": sizes.pop("model_type"), **sizes, "vocab_size": size}, "model")
    if parsed and "seq_len" not in result.settings["data"]:
        result.put("data.seq_len", parsed.seq_len)


def _pretrained(top: Keys, kind: str) -> None:
    named = top.take("initialize_from_hf", Any)
    if named is True:
        named = top.section("model").take("reference_checkpoint", Name, _USUAL_MODELS.get(kind))
        if named is None:
            top.refuse("initialize_from_hf", "should name the model")
    elif named:
        named = top.take("initialize_from_hf", Reference)
    top.translation.put("model", _USUAL_MODELS["gpt2"] if named == "gpt2" else named or None)


def _parsed(
    model: Keys, stated: Mapping[str, Any], has_weights: bool
) -> models.Gpt2Model | models.LlamaModel | None:
    result = model.translation
    try:
        if has_weights:
            return models.parse_stated(stated, "model")
        return models.parse_model(stated, "model")
    except ProblemsError as error:
        # A wrong sequence length has been reported already, as it was copied.
        found = [
            each for each in error.problems if each.partition(":")[0] not in models.SEQ_LEN_KEYS
        ]
        result.problems += [model.name(problem) for problem in found]
    except InputError as error:
        result.problems.append(str(error).removeprefix("model: "))
    return None


def _dropout(model: Keys, parsed: object) -> None:
    """Levanter takes the rates from its YAML, where they default to 0, and not from the model."""
    result = model.translation
    rates = {ours: getattr(parsed, theirs, 0.0) for theirs, ours in _DROPOUT.items()}
    if len(set(rates.values())) == 1:
        result.put("train.dropout", rates["attn_pdrop"])
    elif "lora" in result.settings:
        fields = ", ".join(map(model.name, _DROPOUT))
        result.problems.append(f"{fields}: with lora, the three rates should be equal")
    else:
        result.put("model_overrides", rates)
