"""A config's data as rows, and the settings and special tokens that follow from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxproof.config.schema import DATA_VERSION, PASSTHROUGH, Config, DataConfig
from jaxproof.convert.assets import ModelAssets
from jaxproof.convert.loading import ModelSource
from jaxproof.data import dataset
from jaxproof.data.cache import Tokens
from jaxproof.data.dataset import DatasetBuilder, SourceRows, SourceTokens
from jaxproof.data.packing import Rows, is_packed
from jaxproof.data.tokenizers import PassthroughTokenizer, PretrainedTokenizer
from jaxproof.distributed.hosts import ALONE, Hosts
from jaxproof.io import hub
from jaxproof.io.errors import InputError
from jaxproof.io.validation import refuse_problems
from jaxproof.models.architecture import Architecture
from jaxproof.planning import workload
from jaxproof.planning.workload import Workload
from jaxproof.training import model_init
from jaxproof.training.configure import seq_len_problems

_Ids = NDArray[np.int32]
_Mask = NDArray[np.bool_]

_CHUNK = 1 << 24  # Tokens that are scanned together, which bounds the memory for a large data set.


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    train: list[SourceRows]
    validation: list[SourceRows]
    tokenizer: PassthroughTokenizer | PretrainedTokenizer
    assets: ModelAssets  # With stop ids for where the replies end.
    choices: dict[str, Any]  # The settings that follow from the data, by dotted name.

    @cached_property
    def rows(self) -> Rows:
        """What training draws from."""
        rows = dataset.mix_sources(self.train)
        assert rows is not None
        return rows


def fit_to_data(
    job: Workload,
    source: ModelSource,
    assets: ModelAssets,
    hosts: Hosts = ALONE,
    *,
    validates: bool = True,
) -> tuple[Workload, TrainingData]:
    """Let the data decide the row length, LoRA's trained tokens, and whether rows are packed.

    A run and its plan both come through here, and so choose the same step.
    """
    data = build_data(job.config, source, assets, hosts, fits=job.fits, validates=validates)
    return replace(job.changed(data.choices), packed=is_packed(data.rows)), data


def build_data(
    config: Config,
    source: ModelSource,
    assets: ModelAssets,
    hosts: Hosts = ALONE,
    *,
    fits: Callable[[int], bool] = lambda seq_len: True,
    validates: bool = True,
) -> TrainingData:
    """Tokenize the config's data, and arrange it in rows.

    `assets` are the source's, as the config changes them. `fits` judges a row length by memory.
    """
    builder = dataset_builder(assets, config.data, hosts, pairs=config.objective.needs_pairs)
    train = builder.train()
    if not train:
        raise InputError("data.train names no files.")
    validation = builder.validation() if validates else []

    base = source.base_assets() if config.lora else source.assets
    special = None
    # Token ids with labels are not conversations: their supervised spans may end anywhere.
    chats = [each.documents.tokens for each in train if each.documents.tokens.are_conversations]
    if chats and isinstance(builder.tokenizer, PretrainedTokenizer):
        special = SpecialTokens(base, assets, builder.tokenizer, chats)
        assets = assets.with_stop_ids(special.reply_ends)
    choices = _lora_tokens(config, source, base, assets, special)
    final_token = choices.get("lora.final_token")

    seq_len = config.data.seq_len
    if seq_len is None:
        tokens = sum(each.documents.size for each in train)
        shortest = workload.shortest_seq_len(assets.architecture, tokens, config.train.batch_size)
        sources = [*train, *validation]
        seq_len = default_seq_len(assets.architecture, sources, shortest, final_token, fits)
    return TrainingData(
        train=[builder.arrange(each, seq_len, final_token) for each in train],
        validation=[builder.arrange(each, seq_len, final_token) for each in validation],
        tokenizer=builder.tokenizer,
        assets=assets,
        choices=choices | {"data.seq_len": seq_len},
    )


def preview(config: Config) -> dataset.Preview:
    """What the config's data comes to, as the trainer would read it. No weights are read."""
    data = build_data(config, *model_init.starting_point(config))
    return dataset.summarize(data.tokenizer, data.train, data.validation, config.train.batch_size)


def dataset_builder(
    assets: ModelAssets,
    data: DataConfig,
    hosts: Hosts = ALONE,
    *,
    pairs: bool = False,
    origin: str = "The config",
    field_names: tuple[str, str] = ("data.seq_len", "data.tokenizer"),
) -> DatasetBuilder:
    """Raises if this model can't read data this way, under the user's names for the settings."""
    seq_len_field, tokenizer_field = field_names
    architecture = assets.architecture
    problems = list(seq_len_problems(seq_len_field, data.seq_len or 0, architecture))
    if data.tokenizer != PASSTHROUGH and not assets.has_tokenizer:
        problems.append(
            f"{tokenizer_field}: the model has no tokenizer; name a hub id or folder that has "
            f"one, or {PASSTHROUGH} if the files hold token ids"
        )
    refuse_problems(origin, problems)

    tokenizer: PassthroughTokenizer | PretrainedTokenizer = PassthroughTokenizer()
    if data.tokenizer != PASSTHROUGH:
        version = data.version or DATA_VERSION
        tokenizer = PretrainedTokenizer(
            assets.tokenizer_files(), add_eos=data.add_eos, version=version
        )
    limits = architecture.vocab_size, architecture.max_positions
    return DatasetBuilder(data, tokenizer, *limits, hosts, pairs)


def default_seq_len(
    architecture: Architecture,
    sources: Sequence[SourceTokens],
    shortest: int = 0,
    final_token: int | None = None,
    fits: Callable[[int], bool] = lambda seq_len: True,
) -> int:
    """Text takes the usual length. Conversations and pairs take what the longest needs."""
    needed = [
        int(each.lengths(added=final_token is not None).max())
        if each.has_loss_mask
        else workload.default_text_seq_len(architecture)
        for each in sources
    ]
    return workload.seq_len_for(architecture, max(shortest, *needed), fits)


class SpecialTokens:
    """What conversations ask of a model's special tokens: where to stop, and which to train.

    `base` is the model as it came, and `tuned` has the run's tokenizer and template.
    """

    def __init__(
        self,
        base: ModelAssets,
        tuned: ModelAssets,
        tokenizer: PretrainedTokenizer,
        chats: Sequence[Tokens],
    ):
        self._base, self._tuned, self._tokenizer, self._chats = base, tuned, tokenizer, chats

    @cached_property
    def reply_ends(self) -> list[int]:
        """The special tokens that end replies, the commonest first."""
        counts = self._count(_last_of_each_reply)
        ends = [token for token in np.argsort(-counts, kind="stable").tolist() if counts[token]]
        if set(ends) <= set(self._base.stop_ids()):  # The usual case loads no tokenizer.
            return ends
        return [token for token in ends if token in self._added]

    def final_token(self) -> int | None:
        """The base's EOS, if replies end with a token that the base doesn't stop at.

        PEFT and transformers generate with the base's stop ids, and ignore an adapter's. So an
        adapter stops by itself only if it goes on from the end of its turn to the base's EOS.
        """
        stops = self._base.stop_ids()
        if not stops or not self.reply_ends or self._stops_at_replies:
            return None
        # Under another tokenizer, that id may be a word.
        return stops[0] if stops[0] in self._added else None

    def untrained(self) -> list[int]:
        """The special tokens in the conversations that the base shows no sign of having learned.

        A chat model has learned those of its own template. A base model may ship a template too,
        but then it doesn't stop where that template's replies end.
        """
        base, tuned = self._base, self._tuned
        learned = base.chat_template() if self._stops_at_replies or self._ends_at_eos else ""
        if learned and (learned, base.vocabulary()) == (tuned.chat_template(), tuned.vocabulary()):
            return []
        pretrained = (*base.stop_ids()[:1], base.hf_config.to_config().get("bos_token_id"))
        used = np.flatnonzero(self._count(lambda ids, _: ids)).tolist()
        new = [token for token in used if token in self._added and token not in pretrained]
        return [token for token in new if self._added[token] not in learned]

    @property
    def _stops_at_replies(self) -> bool:
        return not set(self.reply_ends).isdisjoint(self._base.stop_ids())

    @property
    def _ends_at_eos(self) -> bool:
        """Whether replies end at the EOS of a base with no generation_config.json, like Qwen3.5."""
        base = self._base
        if hub.GENERATION_CONFIG in base.companions or not base.has_tokenizer:
            return False
        files = base.tokenizer_files()
        is_loaded = files == self._tuned.tokenizer_files()
        tokenizer = self._tokenizer if is_loaded else PretrainedTokenizer(files)
        return tokenizer.special_ids()["eos_token_id"] in self.reply_ends

    @cached_property
    def _added(self) -> dict[int, str]:
        """Some tokenizers add runs of spaces, which are ordinary text."""
        return {token: text for text, token in self._tokenizer.added().items() if text.strip()}

    def _count(self, pick: Callable[[_Ids, _Mask], _Ids]) -> NDArray[np.int64]:
        """How often each token is among those that `pick` takes, from ids and their mask."""
        counts = np.zeros(self._tuned.architecture.vocab_size, np.int64)
        for tokens in self._chats:
            assert tokens.supervised is not None
            for start in range(0, len(tokens.ids), _CHUNK):
                ids = tokens.ids[start : start + _CHUNK]
                mask = tokens.supervised[start : start + _CHUNK + 1]  # And the next token's.
                counts += np.bincount(pick(ids, mask), minlength=len(counts))
        return counts


def _last_of_each_reply(ids: _Ids, mask: _Mask) -> _Ids:
    following = np.append(mask[1:], False)[: len(ids)]
    return ids[mask[: len(ids)] & ~following]


def _lora_tokens(
    config: Config,
    source: ModelSource,
    base: ModelAssets,
    assets: ModelAssets,
    special: SpecialTokens | None,
) -> dict[str, Any]:
    """Resolve `lora.trainable_token_indices` and `lora.final_token`."""
    lora = config.lora
    if lora is None:
        return {}
    size = assets.architecture.vocab_size
    tokens, final = lora.trainable_token_indices, lora.final_token
    if tokens is None:
        tokens = list(source.adapter.lora.tokens) if source.adapter else []
        tokens += special.untrained() if special else []
    # The base has no rows for these, so the adapter has to bring them.
    added = range(base.architecture.vocab_size, size)
    tokens = list(dict.fromkeys([*tokens, *added]))
    if final == "auto":
        final = special.final_token() if special else None

    asked = {"trainable_token_indices": max(tokens, default=0), "final_token": final or 0}
    outside = [
        f"lora.{key}: {token} is outside the vocabulary of {size}"
        for key, token in asked.items()
        if token >= size
    ]
    refuse_problems("The config", outside)
    return {"lora.trainable_token_indices": tokens, "lora.final_token": final}
