"""Text that is tokenized in pieces has the ids that it would have whole."""

import functools
import json
import random
from pathlib import Path

import pytest
from chat_helpers import cached_tokens
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from jaxproof.data import documents, tokenizers
from jaxproof.data.documents import Document, ReadOptions
from jaxproof.data.formats import source, text
from jaxproof.data.tokenizers import PretrainedTokenizer, encode_in_windows
from jaxproof.io.errors import InputError

WORDS = ["the", "cat", "sat.", "It's", "12345", "é", "漢字", "😀", "\n", "\n\n", "    ", "<s>"]
RUNS = ["a", "ab", " ", "\n", " \n", "1", "-", "漢", "😀"]
# Digits go in threes from the start of their run, and spaces by the last newline in theirs.
SPLIT = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
KINDS = ["byte-level", "split digits", "prefix space", "no pre-tokenizer", "unigram"]


def sample(draw, parts):
    def part():
        if draw.random() < 0.6:
            return " ".join(draw.choices(WORDS, k=draw.randrange(200)))
        return draw.choice(RUNS) * draw.choice([2, 15, 301, 1999])

    return "".join(part() for _ in range(parts))


@functools.cache
def trained(kind):
    is_unigram = kind == "unigram"
    backend = Tokenizer(models.Unigram() if is_unigram else models.BPE(unk_token="<unk>"))
    if kind == "byte-level":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    elif kind == "split digits":
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        split = pre_tokenizers.Split(Regex(SPLIT), "isolated")
        backend.pre_tokenizer = pre_tokenizers.Sequence([split, as_bytes])
    elif kind == "no pre-tokenizer":
        spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        backend.normalizer = normalizers.Sequence(spaces)
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=is_unigram)
    draw = random.Random(0)
    corpus = [sample(draw, 2)[:60] for _ in range(200)] + ["\n" + " " * 9 + "\n"] * 50
    options = {
        "vocab_size": 150,
        "special_tokens": ["<unk>", "<s>", "</s>"],
        "show_progress": False,
    }
    if is_unigram:
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **options)
    else:
        trainer = trainers.BpeTrainer(max_token_length=12, **options)
    backend.train_from_iterator(corpus, trainer)
    return backend


def pretrained(template="<s> $A", **options):
    backend = Tokenizer.from_str(trained("prefix space").to_str())
    special = [("<s>", 1), ("</s>", 2)]
    backend.post_processor = processors.TemplateProcessing(template, special_tokens=special)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    contents = {"tokenizer.json": backend.to_str(), "tokenizer_config.json": json.dumps(config)}
    return PretrainedTokenizer({name: each.encode() for name, each in contents.items()}, **options)


@pytest.fixture(autouse=True)
def _small_windows(monkeypatch):
    monkeypatch.setattr(tokenizers, "_STEP", 509)
    monkeypatch.setattr(tokenizers, "_OVERLAP", 256)
    monkeypatch.setattr(source, "CHUNK", 333)
    for module in (documents, text):
        monkeypatch.setattr(module, "LONG_TEXT", 1000)


@pytest.mark.parametrize("kind", KINDS)
def test_pieces_give_the_ids_of_the_whole(kind):
    backend, draw = trained(kind), random.Random(kind)
    spaces = "a\n" + " " * 1500 + "\n" * 1500 + " \nb"
    for whole in [spaces, *(sample(draw, draw.randrange(12)) for _ in range(25))]:
        cuts = [0, *sorted(draw.choices(range(len(whole) + 1), k=3)), len(whole)]
        parts = encode_in_windows(backend, map(whole.__getitem__, map(slice, cuts, cuts[1:])))
        assert [token for part in parts for token in part] == backend.encode(whole).ids


@pytest.mark.parametrize("kind", KINDS[:-1])
@pytest.mark.parametrize("run", ["a", "1", " ", "the cat "])
def test_a_long_run_is_never_tokenized_whole(kind, run, monkeypatch):
    monkeypatch.delattr(tokenizers, "_extended")
    backend, whole = trained(kind), "So " + run * 3000
    parts = list(encode_in_windows(backend, [whole]))
    assert len(parts) > 4
    assert [token for part in parts for token in part] == backend.encode(whole).ids


@pytest.mark.parametrize("template", ["$A", "<s> $A", "<s> $A </s>"])
def test_a_long_document_has_special_tokens_only_at_its_ends(template):
    tokenizer, line = pretrained(template), "the cat sat. " * 300
    for name, content, texts in [
        ("a.md", f"{line}\n\n{line}\n", [f"{line}\n\n{line}\n"]),
        ("a.txt", f"the\n{line}\ncat\n", ["the", line, "cat"]),
        ("a.csv", f"text,id\n{line},1\nthe,2\n", [line, "the"]),
    ]:
        Path(name).write_text(content)
        tokens = cached_tokens([Path(name)], tokenizer, ReadOptions(), 150)
        whole = tokenizer.encode([Document(Path(name), 1, each) for each in texts])
        assert tokens.ids.tolist() == [token for ids in whole for token in ids]
        assert tokens.lengths.tolist() == list(map(len, whole))
        assert tokens.ids.tolist().count(2) == len(texts)


def test_a_long_line_reaches_the_tokenizer_only_in_pieces(monkeypatch):
    monkeypatch.delattr(PretrainedTokenizer, "encode")
    Path("a.jsonl").write_text(json.dumps({"text": "the cat " * 500}))
    assert len(cached_tokens([Path("a.jsonl")], pretrained(), ReadOptions(), 150).lengths) == 1


@pytest.mark.parametrize("repeats", [1, 300])
def test_text_that_has_its_own_bos_or_eos_gets_no_second(repeats):
    Path("a.jsonl").write_text(json.dumps({"text": f"<s>{'the cat' * repeats}</s>"}))
    for version, count in ((2, 1), (1, 2)):
        tokenizer = pretrained("<s> $A </s>", version=version)
        ids = cached_tokens([Path("a.jsonl")], tokenizer, ReadOptions(), 150).ids.tolist()
        assert (ids.count(1), ids.count(2)) == (count, count)
        assert tokenizer.prompt("<s>the").count(1) == count


def test_a_word_that_never_ends_is_refused(monkeypatch):
    monkeypatch.setattr(tokenizers, "MAX_LENGTH", 2000)
    tokenizer = pretrained()
    tokenizer._backend = trained("unigram")
    with pytest.raises(InputError, match=r"a, line 1: .*no break within 2,000 characters"):
        list(tokenizer.encode_long(Document(Path("a"), 1, "a" * 9000)))
