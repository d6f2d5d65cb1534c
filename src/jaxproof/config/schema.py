"""Every setting of a training run.

A field's docstring is Markdown, from which `./nox -s docs` writes docs/configuration.md.
"""

import os
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_serializer,
    model_validator,
)

from jaxproof.io.redaction import without_signatures
from jaxproof.io.validation import Count, Integer, Number, Positive, Rate, Record

PASSTHROUGH = "passthrough"
DATA_VERSION = 2

DataFormat = Literal["auto", "text", "chat"]
TextUnit = Literal["auto", "line", "paragraph", "file"]

_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?([smh])")
_ADDRESS = re.compile(r"([\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})")
_SECONDS = {"s": 1, "m": 60, "h": 3600}


def _as_text(value: Any) -> Any:
    if isinstance(value, os.PathLike | str):
        return os.path.expanduser(value)  # noqa: PTH111 (Path would drop a leading "./")
    return value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _unquoted(value: Any) -> Any:
    return int(value) if isinstance(value, str) and re.fullmatch("[0-9]{1,18}", value) else value


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 1


def _or_data_itself(value: Any, check: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    """A config that is built in Python, and so has no context, may hold records or a table.

    They are left as they are, for `jaxproof.train` to store and give a name.
    """
    if info.context is None and not isinstance(value, str | dict | int | float):
        try:
            check(value[:1] if isinstance(value, list) else value)  # There may be millions.
        except ValidationError:
            return value
    return check(value)


def is_loaded_model(model: Any) -> bool:
    """Whether `model` is a result of `jaxproof.load`, whose class needs JAX to import."""
    return hasattr(model, "assets") and hasattr(model, "logits")


TokenId = Annotated[Integer, Field(ge=0)]
Reference = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Patterns = Annotated[list[Reference], Field(min_length=1), BeforeValidator(_as_list)]

_OR_IN_MEMORY = WrapValidator(_or_data_itself)


class DataSource(Record):
    """One part of a mixture. What it leaves unset is as in its `data` section."""

    path: Annotated[Patterns, _OR_IN_MEMORY]
    """A path, glob, folder or URL, or a list of them."""

    weight: Positive = 1.0
    """Its share of the rows that are drawn, relative to the other sources' weights."""

    text_key: str | None = None
    """The key or column of its text."""

    format: DataFormat | None = None
    """How to read its records, if they hold both text and a conversation."""

    text_unit: TextUnit | None = None
    """What a document is in its files of plain text."""

    columns: dict[str, str | None] | None = None
    """Its own names for the parts of a record."""


def _patterns_or_sources(value: Any) -> Any:
    """Parsed here, since a union would report each mistake once for each of its sides."""
    if isinstance(value, dict) and value and not value.keys() & DataSource.model_fields.keys():
        value = [{"path": path, "weight": weight} for path, weight in value.items()]
    items = _as_list(value)
    if not any(isinstance(item, dict | DataSource) for item in items):
        return TypeAdapter(Patterns).validate_python(items)
    sources = [item if isinstance(item, dict | DataSource) else {"path": item} for item in items]
    return TypeAdapter(list[DataSource]).validate_python(sources)


Data = Annotated[list[str] | list[DataSource], BeforeValidator(_patterns_or_sources), _OR_IN_MEMORY]


def _share_or_data(value: Any) -> Any:
    if type(value) not in (int, float):
        return None if value is None else _patterns_or_sources(value)
    if not 0 < value < 1:
        raise ValueError(f"as a share of the training documents, is between 0 and 1, got {value}")
    return value


Validation = Annotated[
    float | list[str] | list[DataSource] | None, BeforeValidator(_share_or_data), _OR_IN_MEMORY
]


def is_template_text(chat_template: str) -> bool:
    """Whether `data.chat_template` is Jinja itself, and not a file's name."""
    return "{{" in chat_template or "{%" in chat_template


def sources_in(data: Validation) -> list[DataSource]:
    """Plain paths are one source together. A share of other data names none."""
    if isinstance(data, float):
        return []
    sources = [each for each in data or [] if isinstance(each, DataSource)]
    return sources if sources or not data else [DataSource.model_construct(path=data)]


class DataConfig(Record):
    train: Data
    """A [path, glob, folder or URL](data.md#sources), a list of them, or [weighted
    sources](data.md#mixtures). In Python, also [the data itself](data.md#data-in-memory)."""

    validation: Validation = None
    """[Data to measure the loss on](data.md#validation), in the same forms, or a share of the
    training documents to hold out, such as 0.05."""

    tokenizer: Reference | None = None
    """`passthrough` for token ids, or another MODEL, whose tokenizer and special token ids are then
    exported. If unset, the model's."""

    grow_embedding: bool = False
    """Add a row to the embeddings for each id of the tokenizer that the model lacks. A new row is
    the mean of the old."""

    text_key: str = "text"
    """The key or column of the text."""

    format: DataFormat = "auto"
    """How to read records that hold both text and a conversation. `auto` reads the conversation."""

    text_unit: TextUnit = "auto"
    """What a document is in a file of [plain text](formats.md#plain-text). `auto` goes by the
    file's content."""

    columns: dict[str, str | None] = Field(default_factory=dict)
    """The files' names for the [parts of a record](data.md#other-column-names), as in `{prompt:
    question, completion: answer}`. `{label: null}` leaves a column out."""

    chat_template: Reference | None = None
    """A Jinja file, or Jinja itself, that renders [conversations](data.md#chat-templates). If
    unset, the model's."""

    add_eos: bool = True
    """End each document of text with EOS."""

    seq_len: Annotated[Integer, Field(ge=2)] | None = None
    """The sequence length: tokens in a row. If unset, the model's length up to 1024, or for
    conversations [what they need](data.md#row-length)."""

    pack: bool = True
    """[Sequence packing](data.md#sequence-packing). `false` starts a row with each document or
    conversation."""

    shuffle: bool = True
    """`false` keeps file order."""

    version: Literal[1, 2] | None = None
    """The [rules for reading data](data.md#runs-stored-by-01) that a run keeps to. If unset, the
    resumed run's, or else the newest."""

    def patterns(self) -> list[str]:
        """Every path, glob and URL, for training and for validation."""
        sources = [*sources_in(self.train), *sources_in(self.validation)]
        return [pattern for source in sources for pattern in source.path]


class TrainConfig(Record):
    steps: Count | None = None
    """Optimizer steps in the whole run."""

    epochs: Positive | None = None
    """Epochs over the data, rounded up to a whole step. Set this or `steps`. With neither, it is
    1, and for [a few conversations](data.md#order-and-epochs) up to 3."""

    batch_size: Count = 8
    """Sequences in a step, over all devices and micro-batches: the global batch size."""

    micro_batch_size: int | Literal["auto"] = "auto"
    """The most sequences on each device at once. Gradient accumulation makes up the batch, which
    this need not divide. `auto` [follows from the memory](scaling.md#what-auto-chooses)."""

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`bfloat16` is mixed precision, with float32 master weights. `auto` chooses it on a TPU, on a
    GPU from compute capability 8 (Ampere), and on [some CPUs](status.md#on-a-cpu)."""

    activations: Literal["auto", "float32", "bfloat16"] = "auto"
    """The dtype of the residual stream, and of what layers hand one another. `auto` is the
    `precision`. Norms, softmax and sums are [float32 either way](scaling.md#mixed-precision)."""

    attention: Literal["auto", "cudnn", "splash", "blocked", "plain"] = "auto"
    """The [attention kernel](scaling.md#attention). `blocked` is flash attention in portable JAX.
    `auto` is the fastest that supports the job and passes a trial."""

    rematerialize: bool | Literal["auto", "selective"] = "auto"
    """Activation checkpointing: `true` recomputes each block in the backward pass, to save memory.
    `selective` recomputes all but the matmuls and attention. `auto` does the least that fits."""

    unroll: bool | Literal["auto"] = "auto"
    """Compile each layer by itself, instead of a loop over them. Steps are faster, and the first
    takes longer to compile. `auto` does so [where that pays](scaling.md#unrolled-layers)."""

    deterministic: bool = True
    """On a GPU, use only kernels that [repeat to the bit](training.md#when-a-run-repeats). A CPU
    and a TPU always do."""

    dropout: Rate | None = None
    """One rate for embeddings, attention and residual branches. It is not exported. If unset, the
    model's rates, or for preference pairs 0."""

    seed: Annotated[Integer, Field(ge=0, lt=2**32)] = 0
    """For the order of the data, dropout, and weights from scratch."""

    validate_every: Count | None = None
    """Steps between validations. If unset, a fifth of the run, and at most 100."""

    early_stopping: Count | None = None
    """End the run after this many validations in a row that don't improve on the best."""

    max_skipped_steps: Annotated[Integer, Field(ge=0)] = 5
    """How many of any 100 steps may be [skipped](training.md#how-a-step-is-computed) because their
    loss or gradient is not finite."""

    init_from: Reference | None = None
    """A run or checkpoint to [continue from](training.md#starting-from-another-run)."""

    reset_optimizer: bool = Field(default=False, validate_default=True)
    """With `init_from`, keep only the weights."""

    # Rules that span fields are field validators, because pydantic skips a model validator when
    # any field is wrong, and the user should hear of every problem at once.

    @field_validator("epochs")
    @classmethod
    def _one_length(cls, epochs: float | None, info: ValidationInfo) -> float | None:
        if epochs is not None and info.data.get("steps") is not None:
            raise ValueError("can't be set together with train.steps; remove one")
        return epochs

    @field_validator("micro_batch_size", mode="before")
    @classmethod
    def _count_or_auto(cls, size: Any) -> Any:
        if size != "auto" and not _is_count(size := _unquoted(size)):
            raise ValueError(f"should be auto or a whole number from 1, got {size!r}")
        return size

    @field_validator("rematerialize", "unroll", mode="before")
    @classmethod
    def _switch_or_word(cls, choice: Any, info: ValidationInfo) -> Any:
        words = ("auto", "selective") if info.field_name == "rematerialize" else ("auto",)
        try:
            return choice if choice in words else TypeAdapter(bool).validate_python(choice)
        except ValueError:
            allowed = ", ".join(words)
            raise ValueError(f"should be {allowed}, true or false, got {choice!r}") from None

    @field_validator("reset_optimizer")
    @classmethod
    def _needs_a_start(cls, reset: bool, info: ValidationInfo) -> bool:
        if reset and info.data.get("init_from", "invalid") is None:
            raise ValueError("needs train.init_from, the run whose weights to keep")
        if not reset and info.data.get("init_from") and info.data.get("steps", "invalid") is None:
            raise ValueError(
                "is false, so init_from counts on from that run's step; set train.steps to the "
                "step to end at, or set this to true"
            )
        return reset


def _or_function_itself(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    if callable(value):  # `jaxproof.train` gives it a name.
        return value
    name = check(value)
    if name is not None and not all(name.rpartition(":")):
        raise ValueError(f"should be FILE.py:NAME or MODULE:NAME, got {name!r}")
    return name


class ObjectiveConfig(Record):
    name: Literal["sft", "dpo", "orpo"] = "sft"
    """`sft` is next-token cross-entropy. [`dpo` and `orpo`](training.md#objectives) train on
    [preference pairs](data.md#preference-pairs). `objective: dpo` is short for this setting."""

    beta: Positive | None = None
    """For `dpo`, how closely to keep to the reference. For `orpo`, the weight of the odds ratio. If
    unset, 0.1."""

    function: Annotated[Reference | None, WrapValidator(_or_function_itself)] = None
    """[A loss of your own](training.md#your-own-objective) in place of `name`'s, as `FILE.py:NAME`
    or `MODULE:NAME`. In Python, also the function itself."""

    balancing: Annotated[Number, Field(ge=0)] | None = None
    """The weight of the experts' [load-balancing loss](models.md#the-balancing-loss). If unset, the
    model's `router_aux_loss_coef` if it has `output_router_logits: true`, and otherwise 0."""

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """An unset `balancing` is left out, to keep the digest that earlier runs recorded."""
        return {key: each for key, each in dump(self).items() if (key, each) != ("balancing", None)}

    @property
    def needs_pairs(self) -> bool:
        return self.name != "sft"

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, settings: Any) -> Any:
        return {"name": settings} if isinstance(settings, str) else settings

    @field_validator("beta")
    @classmethod
    def _only_for_pairs(cls, beta: float | None, info: ValidationInfo) -> float | None:
        if beta is not None and info.data.get("name") == "sft":
            raise ValueError("has no meaning for sft; remove it, or set objective.name to dpo")
        return beta


class OptimizerConfig(Record):
    name: Literal["adamw", "lion", "adafactor", "muon"] = "adamw"
    """The defaults here are AdamW's. [The others](training.md#optimizers) have their own for the
    learning rate, `betas` and `eps`."""

    learning_rate: Annotated[Number, Field(ge=0)] | None = None
    """The peak learning rate. If unset, 3e-5, or for preference pairs 1e-6, and with `lora` ten
    times that."""

    schedule: Literal["constant", "linear", "cosine", "wsd"] = "cosine"
    """What follows the warmup. `wsd` is constant, then a linear decay."""

    warmup_steps: Annotated[Integer, Field(ge=0)] = 0
    """A linear rise. As in transformers, its first step has a rate of zero."""

    warmup_ratio: Rate = 0.0
    """The warmup as a share of the run's steps, rounded up. Set this or `warmup_steps`."""

    decay_fraction: Annotated[Number, Field(gt=0, le=1)] = 0.1
    """The share of the run over which `wsd` decays."""

    min_lr_ratio: Annotated[Number, Field(ge=0, le=1)] = 0.0
    """Where a decay ends, as a share of the peak."""

    weight_decay: Annotated[Number, Field(ge=0)] = 0.0
    """Decoupled, and [scaled by the rate](training.md#weight-decay)."""

    weight_decay_on: Literal["matrices", "projections", "all"] = "matrices"
    """`matrices` spares biases and norms, `projections` the embeddings too, and `all` nothing."""

    betas: tuple[Rate, Rate] = (0.9, 0.999)
    """For AdamW, the decay rates of the first and second moments."""

    eps: Positive = 1e-8
    """Added to the update's denominator."""

    max_grad_norm: Annotated[Number, Field(ge=0)] | None = 1.0
    """Gradient clipping, by the global norm. 0 or `null` turns it off."""

    @field_validator("warmup_ratio")
    @classmethod
    def _one_warmup(cls, ratio: float, info: ValidationInfo) -> float:
        if ratio and info.data.get("warmup_steps"):
            raise ValueError("can't be set together with optimizer.warmup_steps; remove one")
        return ratio

    @model_validator(mode="wrap")
    @classmethod
    def _own_defaults(cls, settings: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        """The fields' defaults are AdamW's."""
        if not isinstance(settings, dict):
            return handler(settings)
        defaults: dict[str, dict[str, Any]] = {
            "lion": {"betas": (0.9, 0.99)},
            "adafactor": {"betas": (0.0, 0.8), "eps": 1e-30},
            "muon": {"betas": (0.95, 0.999)},
        }
        optimizer = handler(defaults.get(str(settings.get("name")), {}) | settings)
        optimizer.model_fields_set.intersection_update(settings)  # An override may change `name`.
        return optimizer


class LoraConfig(Record):
    rank: Count = 16
    """The rank of each adapter, which PEFT calls `r`."""

    alpha: Positive | None = None
    """An adapter is scaled by alpha / rank. If unset, twice the rank."""

    targets: Annotated[list[str], Field(min_length=1), BeforeValidator(_as_list)] | None = None
    """PEFT's names for modules, such as `[q_proj, v_proj]` or `[c_attn, mlp.c_proj]`. If unset,
    every linear layer of the blocks but a router. The experts of gpt-oss and Gemma 4 can't be
    targets."""

    dropout: Rate = 0.0
    """Dropout on each adapter's input."""

    quantize: Literal["nf4"] | None = None
    """`nf4` holds the base's projections in 4 bits, which is [QLoRA](training.md#qlora). If unset,
    that is done only for a pre-quantized model, or an adapter that was trained so."""

    modules_to_save: Annotated[list[str], BeforeValidator(_as_list)] = Field(default_factory=list)
    """Embeddings and norms to train in full, by PEFT's names, such as `[embed_tokens, lm_head]`."""

    trainable_token_indices: list[TokenId] | None = None
    """Tokens whose rows of the embeddings are trained. If unset, [those that the base never
    learned](models.md#a-new-template)."""

    final_token: TokenId | Literal["auto"] | None = "auto"
    """A token to train on after each conversation's last reply. `auto` is the base's EOS, if [the
    template ends replies with another](models.md#a-new-template)."""


class CheckpointConfig(Record):
    every: int | str = "15m"
    """Steps, or a duration in `s`, `m` or `h`. The last step is always saved."""

    keep: Count = 3
    """How many of the newest to keep."""

    keep_every: Count | None = None
    """Also save at each multiple of this many steps, and keep those for good."""

    @field_validator("every", mode="before")
    @classmethod
    def _steps_or_duration(cls, every: Any) -> Any:
        every = _unquoted(every)
        if not _is_count(every) and not (isinstance(every, str) and _DURATION.fullmatch(every)):
            raise ValueError(
                f"should be a number of steps or a duration such as 90s, 15m or 2h, got {every!r}"
            )
        return every

    def is_kept(self, step: int) -> bool:
        return self.keep_every is not None and step % self.keep_every == 0

    def is_due(self, step: int, since_last: timedelta) -> bool:
        if self.is_kept(step):
            return True
        if isinstance(self.every, int):
            return step % self.every == 0
        return since_last.total_seconds() >= float(self.every[:-1]) * _SECONDS[self.every[-1]]


class WandbConfig(Record):
    project: str = "jaxproof"
    """The project that the run is filed under."""

    entity: str | None = None
    """The user or team. If unset, wandb's own choice."""

    name: str | None = None
    """If unset, `WANDB_NAME`, or else the name of the run's folder."""

    group: str | None = None
    """A group of runs. If unset, wandb's own choice."""

    tags: Annotated[list[str], BeforeValidator(_as_list)] = Field(default_factory=list)
    """The run's tags. If empty, wandb's own choice."""

    mode: Literal["online", "offline"] = "online"
    """`offline` only writes files, for `wandb sync` to upload. `online` yields to `WANDB_MODE`."""


class TrackersConfig(Record):
    tensorboard: bool = False
    """Write [TensorBoard's events](training.md#trackers)."""

    wandb: WandbConfig | None = None
    """`true`, or any of the keys below, turns on [Weights & Biases](training.md#trackers)."""

    @field_validator("wandb", mode="before")
    @classmethod
    def _on_or_off(cls, wandb: Any) -> Any:
        return ({} if wandb else None) if isinstance(wandb, bool) else wandb


class MeshConfig(Record):
    """The sizes multiply to the number of devices. The one that is None takes what is left."""

    data: Count | None = None
    """Data parallelism: copies of the state. If unset, what the other axes leave."""

    fsdp: Count | None = None
    """FSDP: ways that the state is sharded along the model's width. If unset, what the other axes
    leave, or if `data` is unset too, the most that divide the width."""

    tensor: Count = 1
    """Tensor parallelism: ways that the heads and the MLP are split."""

    expert: Count = 1
    """Expert parallelism: ways that a layer's [experts](models.md#mixtures-of-experts) are split
    among devices. For the other weights and the batch, it acts as more `fsdp`."""

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """`expert: 1` is left out, so that the mesh equals what earlier runs recorded."""
        return {key: size for key, size in dump(self).items() if (key, size) != ("expert", 1)}


class HostsConfig(Record):
    """How this process finds the others. It differs from host to host, so no run records it."""

    launcher: Literal["auto", "none", "slurm", "tpu"] = "auto"
    """What tells this process of the others. `none` keeps it alone."""

    coordinator: str | None = None
    """Host 0's address and a free port, as in `node0:1234`. If unset, the launcher's."""

    count: Count | None = None
    """The number of processes. If unset, the launcher's."""

    index: Annotated[Integer, Field(ge=0)] | None = None
    """This one's number, from 0. If unset, the launcher's."""

    bind: str | None = None
    """The address and port that the coordinator listens on, if [its
    own](scaling.md#where-the-coordinator-listens) won't do, as behind NAT."""

    timeout: Annotated[Integer, Field(ge=5)] = 100
    """Seconds of silence after which a host counts as dead."""

    join_timeout: Count = 1800
    """Seconds to wait for the other hosts to start. One may first build its image or fetch the
    model."""

    @field_validator("coordinator", "bind")
    @classmethod
    def _has_a_port(cls, address: str | None) -> str | None:
        parts = _ADDRESS.fullmatch(address or "")
        if address is not None and not (parts and 0 < int(parts[2]) < 2**16):
            raise ValueError(f"should be an address and a port, as in node0:1234, got {address!r}")
        return address

    @field_validator("index")
    @classmethod
    def _among_the_hosts(cls, index: int | None, info: ValidationInfo) -> int | None:
        if index is not None and (count := info.data.get("count")) and index >= count:
            raise ValueError(f"counts from 0, so it should be less than hosts.count, {count}")
        return index

    @model_validator(mode="after")
    def _says_where(self) -> Self:
        given = [self.coordinator, self.count, self.index]
        if self.launcher == "auto" and None in given and given != [None] * 3:
            raise ValueError("coordinator, count and index go together, unless a launcher is named")
        return self

    def launcher_here(self) -> Literal["addresses", "slurm", "tpu"] | None:
        """What tells this process of the others. None for a run on one host."""
        if self.launcher != "auto":
            return None if self.launcher == "none" else self.launcher
        if self.coordinator is not None:
            return "addresses"
        if os.environ.get("SLURM_STEP_NUM_TASKS", "1") not in ("", "1"):
            return "slurm"
        return "tpu" if "," in os.environ.get("TPU_WORKER_HOSTNAMES", "") else None


class Config(Record):
    """A run's settings, with the sections and keys of a YAML config.

        Config(model="distilbert/distilgpt2", output="runs/a", data=DataConfig(train="a.txt"))

    A section may also be given as a dict.
    """

    output: Reference
    """The run folder, on a disk or in a [bucket](scaling.md#buckets)."""

    export_to: Reference | None = None
    """A further folder or bucket URL for the final export."""

    data: DataConfig
    """[What to train on](data.md), and how it becomes rows."""

    train: TrainConfig = TrainConfig()
    """The run's length, its batches, and how a step is computed."""

    model: str | dict[str, Any] | None = Field(default=None, validate_default=True)
    """A [MODEL](models.md), or sizes to [start from scratch](configuration.md#from-scratch). In
    Python, also [a loaded model](models.md#a-model-in-memory). It is required, unless
    `train.init_from` is set."""

    model_overrides: dict[str, Any] = Field(default_factory=dict)
    """Settings of `config.json` that change no shape, such as `rope_scaling`. They reach the
    export."""

    levanter: dict[str, Any] | None = None
    """The `model` and `data` sections of a [Levanter
    YAML](migrating.md#starting-from-levanters-checkpoint). The weights must agree with what they
    state."""

    objective: ObjectiveConfig = ObjectiveConfig()
    """[What the run minimizes](training.md#objectives)."""

    optimizer: OptimizerConfig = OptimizerConfig()
    """The optimizer and its learning-rate schedule."""

    lora: LoraConfig | None = None
    """With this section, even an empty `{}`, only [LoRA adapters](models.md#lora) are trained."""

    checkpoint: CheckpointConfig = CheckpointConfig()
    """When to [save](training.md#saving), and what to keep."""

    trackers: TrackersConfig = TrackersConfig()
    """Where else [the metrics](training.md#watching-a-run) go."""

    mesh: MeshConfig = MeshConfig()
    """How the devices of all hosts [share the work](scaling.md#the-mesh)."""

    hosts: HostsConfig = HostsConfig()
    """How [a run's processes](scaling.md#hosts) find one another. No run records these."""

    def changed(self, settings: Mapping[str, Any]) -> Self:
        """With these values of `section.key`. They are not validated."""
        config = self
        for field, value in settings.items():
            name, _, key = field.partition(".")
            section = getattr(config, name).model_copy(update={key: value}) if key else value
            config = config.model_copy(update={name: section})
        return config

    def recorded(self) -> dict[str, Any]:
        """As a run stores them. Plain SFT has no `objective`, and plain LoRA no `quantize`."""
        implied = {"objective"} if self.objective == ObjectiveConfig() else set()
        settings = self.model_dump(mode="json", exclude={"hosts", *implied})
        if self.lora and not self.lora.quantize:
            del settings["lora"]["quantize"]
        return without_credentials(settings)

    @field_validator("objective")
    @classmethod
    def _can_read_pairs(cls, objective: ObjectiveConfig, info: ValidationInfo) -> ObjectiveConfig:
        data = info.data.get("data")
        for key, value in {"format": "text", "tokenizer": PASSTHROUGH, "version": 1}.items():
            if objective.needs_pairs and getattr(data, key, None) == value:
                raise ValueError(
                    f"{objective.name} needs preference pairs, which data.{key}: {value} can't "
                    "read; remove that setting"
                )
        return objective

    @field_validator("lora")
    @classmethod
    def _leaves_the_base_alone(
        cls, lora: LoraConfig | None, info: ValidationInfo
    ) -> LoraConfig | None:
        overrides = info.data.get("model_overrides", {})
        changes = [f"model_overrides.{key}" for key in overrides if not key.endswith("_token_id")]
        if lora is not None and changes:
            raise ValueError(
                f"an adapter can't carry {' or '.join(changes)}; name a model that has that "
                "change already, or train without lora"
            )
        return lora

    @field_validator("model", mode="wrap")
    @classmethod
    def _reference_or_sizes(
        cls, model: Any, handler: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        if is_loaded_model(model):  # `jaxproof.train` gives it a name.
            return model
        if model is None:
            if "train" in info.data and info.data["train"].init_from is None:
                raise ValueError("is required, unless train.init_from is set")
        elif isinstance(model, dict):
            if "family" not in model or not all(isinstance(key, str) for key in model):
                raise ValueError("as a mapping, needs `family:` and the sizes by name")
        elif not isinstance(model, str | Path) or model == "":
            raise ValueError(f"should be a hub id, a folder or a mapping of sizes, got {model!r}")
        return handler(_as_text(model))


def without_credentials(settings: dict[str, Any]) -> dict[str, Any]:
    """A config as a run stores it.

    A replay needs the URLs, so only signed ones are redacted, and only where data is named. A URL
    in a chat template is part of what was trained.
    """
    data = settings["data"]
    sources = {key: without_signatures(data[key]) for key in ("train", "validation")}
    return settings | {"data": data | sources, "levanter": without_signatures(settings["levanter"])}
