"""What follows from a config's data: validation, the length of rows and runs, special tokens."""

import json
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer

import jaxproof
from helpers import LLAMA, add_tokenizer, edit_json, scratch_model, tiny_config, write_ids
from jaxproof.convert.assets import ModelAssets
from jaxproof.data.cache import Tokens
from jaxproof.data.packing import hold_out
from jaxproof.distributed.sharding import Sharding
from jaxproof.inference.prompts import PromptCodec
from jaxproof.io import files
from jaxproof.io.errors import InputError
from jaxproof.training import job as jobs
from jaxproof.training.configure import load_config
from jaxproof.training.optimizer import learning_rate
from jaxproof.training.replay import replay_run

EOS, START, END = 1, 12, 13
TEMPLATE = (
    "{% for m in messages %}<start> {{ m.role }} {{ m.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}<start> assistant {% endif %}"
)


def prepare(config):
    return jobs.prepare(load_config(config), Sharding.over())


def first_ids(rows):
    return sorted(rows.take(range(len(rows))).tokens[:, 0].tolist())


def with_markers(folder, *markers):
    add_tokenizer(folder, ["user", "assistant", *"abcdefgh"])
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.add_special_tokens(["<start>", "<end>", *markers])
    tokenizer.save(f"{folder}/tokenizer.json")
    return folder


def chat_config(replies=("b", "c d"), sizes=None, **sections):
    """On a base model whose tokenizer has the template's markers."""
    with_markers(scratch_model("model", LLAMA | {"eos_token_id": EOS} | (sizes or {})))
    records = [{"prompt": "a", "completion": reply} for reply in replies]
    Path("chats.jsonl").write_text("\n".join(map(json.dumps, records)))
    data = {"train": "chats.jsonl", "chat_template": TEMPLATE} | sections.pop("data", {})
    return {"model": "model", "output": "run", "data": data, **sections}


@pytest.mark.parametrize(
    ("train", "validation", "trained", "validated"),
    [
        ("data", "data/3.txt", [1, 2], [3]),
        ("data/*.txt", "./data/../data/[3].txt", [1, 2], [3]),
        ("data/*.txt", "link.txt", [1, 2], [3]),
        ("data/[12].txt", "data", [1, 2], [3]),
        ({"data/[13].txt": 1, "data/[23].txt": 1}, "data/3.txt", [1, 2], [3]),
        (["data/1.txt", "data/3.txt"], "data/3.txt", [1, 3], [3]),
        ("data", "data", [1, 2, 3], [1, 2, 3]),
    ],
)
def test_a_file_is_not_on_both_sides_by_accident(tmp_path, train, validation, trained, validated):
    Path("data").mkdir()
    for number in (1, 2, 3):
        write_ids(f"data/{number}.txt", [[number] * 8])
    Path("link.txt").symlink_to("data/3.txt")
    job = prepare(tiny_config(tmp_path, data={"train": train, "validation": validation}))
    assert (first_ids(job.data), first_ids(job.validation)) == (trained, validated)


def test_a_share_is_held_out_whatever_the_seed(tmp_path):
    data = {"train": write_ids("all.txt", [[n] * 8 for n in range(40)]), "validation": 0.1}
    one, other = (prepare(tiny_config(tmp_path, data=data, train={"seed": n})) for n in (0, 1))
    assert first_ids(one.validation) == first_ids(other.validation) == [13, 27, 38, 39]
    assert sorted(first_ids(one.data) + first_ids(one.validation)) == list(range(40))


def test_a_share_keeps_a_split_conversation_together_and_takes_the_ends_of_long_texts():
    ids, continues = np.arange(60, dtype=np.int32), np.arange(30) % 3 > 0
    _, held = hold_out(Tokens(ids, np.full(30, 2), "", ids > 0, continues), 0.2)
    assert np.bincount(held.read(0, held.size) // 6).tolist().count(6) == 2 == held.size / 6
    train, held = hold_out(Tokens(ids, np.array([60]), ""), 0.1)
    assert (train.size, held.read(0, held.size).tolist()) == (54, list(range(54, 60)))
    books = Tokens(np.arange(3100, dtype=np.int32), np.array([100, 3000]), "")
    train, held = hold_out(books, 0.125)
    assert held.read(0, held.size).tolist() == [*range(87, 100), *range(2725, 3100)]
    assert train.lengths.tolist() == [87, 2625]


@pytest.mark.parametrize("validation", [0.25, "data/held.txt"])
def test_a_run_that_holds_data_out_is_evaluated_and_replayed(tmp_path, validation):
    config = tiny_config(tmp_path, data={"train": "data", "validation": validation})
    Path("data").mkdir()
    Path("train.txt").rename("data/train.txt")
    Path("validation.txt").rename("data/held.txt")
    result = jaxproof.train(config)
    with chdir("data"):
        assert jaxproof.evaluate("../run").loss == pytest.approx(result.validation_after, rel=1e-6)
    assert replay_run("run").equal
    with pytest.raises(InputError, match="holds other tokens"):
        jaxproof.train(config | {"data": config["data"] | {"validation": 0.5}})


def test_a_bad_share_is_named(tmp_path):
    with pytest.raises(InputError, match=r"data\.validation: .* between 0 and 1, got 5"):
        prepare(tiny_config(tmp_path, data={"validation": 5}))
    with pytest.raises(InputError, match=r"chats\.jsonl has only one"):
        prepare(chat_config(["b"], data={"validation": 0.5}))


@pytest.mark.parametrize(
    ("replies", "positions", "seq_len", "steps"),
    [
        (["b " * 1500, "c"], 4096, 1536, 1),
        (["b " * 1500, "c"], 1300, 1300, 1),
        (["b c"] * 320, 4096, 16, 120),  # In rows of 1024, they would make one step.
        (["b " * 1017] * 801, 4096, 1024, 101),
    ],
    ids=["long", "longer than the model", "few", "many"],
)
def test_rows_and_epochs_suit_the_conversations(replies, positions, seq_len, steps):
    job = prepare(chat_config(replies, {"max_position_embeddings": positions}))
    assert (job.data.seq_len, job.config.data.seq_len, job.steps) == (seq_len, seq_len, steps)
    assert job.data.truncated == (positions == 1300)


def test_rows_grow_only_as_far_as_the_memory_goes(monkeypatch):
    config = chat_config(["b " * 30000], {"max_position_embeddings": 2**15})
    monkeypatch.setattr(jobs, "capacity_of", lambda _: 1100 * 2**20)
    job = prepare(config)
    assert 1024 < job.data.seq_len < 30000
    assert job.workload.fits(job.data.seq_len)
    assert not job.workload.fits(job.data.seq_len + 128)


def test_a_warmup_may_be_a_share_of_the_run(tmp_path):
    optimizer = load_config(tiny_config(tmp_path, optimizer={"warmup_ratio": 0.25})).optimizer
    assert [learning_rate(optimizer, n, 7) for n in range(4)] == [0, 0.005, 0.01, 0.01]
    with pytest.raises(InputError, match=r"together with optimizer\.warmup_steps"):
        load_config(tiny_config(tmp_path, optimizer={"warmup_ratio": 0.1, "warmup_steps": 1}))


def test_the_export_stops_where_its_replies_end():
    written = prepare(chat_config()).assets.files("float32")
    for name in ("config.json", "generation_config.json"):
        assert json.loads(written[name])["eos_token_id"] == [END, EOS]


def test_a_tokenizer_with_the_same_vocabulary_brings_its_eos():
    edit_json(Path(with_markers("instruct"), "tokenizer_config.json"), eos_token="<end>")
    job = prepare(chat_config(data={"tokenizer": "instruct"}))
    assert job.assets.hf_config.to_config()["eos_token_id"] == END


@pytest.mark.parametrize(
    ("has_template", "stops", "rows", "final"),
    [
        (False, EOS, [START, END], EOS),
        (True, EOS, [START, END], EOS),  # As Qwen's base models do, it only ships the template.
        (True, [EOS, END], [], None),
    ],
)
def test_an_adapter_trains_the_tokens_that_its_base_never_learned(has_template, stops, rows, final):
    config = chat_config(sizes={"eos_token_id": stops}, lora={})
    if has_template:
        Path("model/chat_template.jinja").write_text(config["data"].pop("chat_template"))
    job = prepare(config)
    assert (job.config.lora.trainable_token_indices, job.config.lora.final_token) == (rows, final)
    batch = job.data.take([0])
    ending = [END] if final is None else [END, EOS]
    assert batch.tokens[batch.supervised].tolist()[-len(ending) :] == ending


def test_a_chat_model_that_only_its_tokenizer_knows_the_end_of_gets_a_plain_adapter():
    """As Qwen3.5 is published, with no generation_config.json."""
    config = chat_config(sizes={"eos_token_id": EOS}, lora={})
    Path("model/chat_template.jinja").write_text(config["data"].pop("chat_template"))
    edit_json(Path("model/tokenizer_config.json"), eos_token="<end>", pad_token="<eos>")
    job = prepare(config)
    assert (job.config.lora.trainable_token_indices, job.config.lora.final_token) == ([], EOS)
    assets = ModelAssets.read(Path("model"))
    assert PromptCodec(assets, None, None, None).stop_ids(assets.stop_ids()) == [EOS, END]


@pytest.mark.slow(tiny=True)
def test_an_adapter_on_a_new_template_with_added_tokens_learns_to_stop(cli):
    config = chat_config(
        ["b c"] * 16,
        {"vocab_size": 14, "initializer_range": 0.2},
        data={
            "validation": 0.1,
            "tokenizer": with_markers("more", "<stop>"),
            "grow_embedding": True,
        },
        lora={},
        train={"steps": 40},
        optimizer={"learning_rate": 0.02},
    )
    config["data"]["chat_template"] = TEMPLATE.replace("<end>", "<stop>")
    result = jaxproof.train(config)
    assert jaxproof.evaluate("run/hf").loss == pytest.approx(result.validation_after, rel=1e-4)
    assert cli("export", "run", "merged", "--merge")[0] == 0
    assert files.read_json(Path("merged/config.json"))["vocab_size"] == 15
    for model in ("run/hf", "merged"):
        reply = json.loads(cli("generate", model, "--prompt", "a", "--json")[1])
        assert (reply["tokens"], reply["stopped_by"]) == ([5, 6, 14], "stop_token")


@pytest.mark.slow(tiny=True)
def test_an_adapter_that_is_trained_further_still_stops_and_takes_new_rows():
    data = {"tokenizer": with_markers("more", "<stop>"), "grow_embedding": True}
    config = chat_config(sizes={"vocab_size": 14}, data=data, train={"steps": 1})
    config["lora"] = {"trainable_token_indices": [END]}
    for _ in range(2):  # The row that was added is no change to the setting.
        first = jaxproof.load(jaxproof.train(config).output).adapter
    job = prepare(config | {"model": "run/hf", "output": "second", "lora": {}})
    lora = job.config.lora
    assert (lora.trainable_token_indices, lora.final_token) == ([END, 14, START], EOS)
    rows = dict(job.source.trained_weights(job.assets, has_lora=True))["token_embedding.rows"]
    assert np.array_equal(rows[:2], first.weights["token_embedding.rows"])
    table = jaxproof.load("model").weights["token_embedding.weight"].array
    assert np.array_equal(rows[2], table[START])


def test_ids_with_labels_change_no_special_token():
    config = chat_config(lora={})
    record = {"input_ids": [4, 5, START, 6], "labels": [-100, 5, START, -100]}
    Path("chats.jsonl").write_text(json.dumps(record))
    job = prepare(config)
    batch = job.data.take([0])
    assert batch.tokens[batch.supervised].tolist() == [5, START]
    assert job.assets.stop_ids() == [EOS]
