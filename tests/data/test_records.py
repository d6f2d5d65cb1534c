import csv
import json
import re
from pathlib import Path

import pytest

from helpers import LLAMA, add_tokenizer, write_yaml
from jaxproof.data.documents import ReadOptions
from jaxproof.data.readers import read_documents
from jaxproof.io.errors import InputError


def user(content="Q", **keys):
    return {"role": "user", "content": content, **keys}


def reply(content="A", **keys):
    return {"role": "assistant", "content": content, **keys}


def system(content="S"):
    return {"role": "system", "content": content}


TALK = [user(), reply()]
PAIR = {"prompt": "Q", "completion": "A"}
FUNCTION = {"name": "tide", "parameters": {"type": "object"}}
TOOL = {"type": "function", "function": FUNCTION}
BARE_CALL = {"name": "tide", "arguments": {"port": "Oban"}}
CALL = {"type": "function", "function": BARE_CALL}
KINDS = ["jsonl", "csv", "parquet"]


def save(records, kind):
    path = Path(f"a.{kind}")
    if isinstance(records, str):
        path.write_text(records)
    elif kind == "parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif kind == "csv":
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, records[0])
            writer.writeheader()
            for record in records:
                nested = {k: json.dumps(v) for k, v in record.items() if isinstance(v, list | dict)}
                writer.writerow(record | nested)
    else:
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read(records, kind="jsonl", columns=(), as_ids=False, **options):
    options = ReadOptions(columns=tuple(dict(columns).items()), **options)
    return list(read_documents(save(records, kind), options, as_ids=as_ids))


def one(record, kind="jsonl", **options):
    [document] = read([record], kind, **options)
    return document


def chat(record, kind="jsonl", **options):
    return one(record, kind, **options).content


def answering(*turns):
    return {"messages": [user(), *turns]}


def refused(message):
    return pytest.raises(InputError, match=re.escape(message))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "record",
    [
        {"question": "Q", "answer": "A"},
        {"input": "Q", "output": "A"},
        {"Question ": "Q", "Response": "A", "system_prompt": ""},
        {"input": [user()], "output": "A", "reasoning": "off"},
        {"prompt": [user()], "completion": TALK},
        {"messages": [user()], "response": "A"},
        {"prompt": "Q", "output": "A", "response": "A", "answer": "B"},
        {"instruction": "Q", "output": "A", "prompt": "### Q ###", "text": "### Q ### A"},
        PAIR | {"label": True, "images": [], "weight": 1},
        {"prompt": "Q", "chosen": TALK, "rejected": [user(), reply("B")], "messages": TALK},
    ],
    ids=lambda record: "+".join(record),
)
def test_every_layout_gives_the_same_conversation(record, kind):
    assert chat(record, kind)[:3] == (TALK, [1], None)


def test_no_part_of_a_request_is_lost():
    record = {"instruction": "Sum", "context": "CTX", "input": "INP", "output": "A"}
    assert chat(record).messages[0] == user("Sum\n\nCTX\n\nINP")
    assert chat(record | {"context": "INP"}).messages[0] == user("Sum\n\nINP")
    assert chat({"context": "CTX", "question": "Q", "answer": "A"}).prompt == "Q\n\nCTX"
    within = record | {"instruction": "100 or 10?", "context": "10"}
    assert chat(within).messages[0] == user("100 or 10?\n\n10\n\nINP")
    assert chat(record | {"prompt": "P"}).messages[0] == user("Sum\n\nP\n\nCTX\n\nINP")
    templated = {"prompt": "Answer: Why?", "question": "Why?", "answer": "A"}
    assert chat(templated).messages[0] == user("Answer: Why?")


def test_a_system_prompt_is_there_already_only_as_a_whole():
    record = {"system_prompt": "French", "instruction": "Say hi in French", "output": "A"}
    assert chat(record).messages[0] == system("French")
    built = record | {"system_prompt": "Be brief.", "instruction": "Be brief. Say hi"}
    assert chat(built).messages == [user("Be brief. Say hi"), reply()]


@pytest.mark.parametrize("kind", KINDS)
def test_the_remedies_for_preference_data_work(kind):
    given = {"messages": [user()], "tools": [TOOL]}
    record = {"input": given, "preferred_output": [reply()], "non_preferred_output": [reply("B")]}
    with refused("{completion: preferred_output}"):
        one(record, kind)
    assert chat(record, kind, columns={"completion": "preferred_output"})[:3] == (TALK, [1], [TOOL])
    texts = {"chosen": "Human: Q Assistant: A", "rejected": "Human: Q Assistant: B"}
    with refused("set data.text_key to chosen"):
        one(texts, kind)
    assert chat(texts, kind, text_key="chosen") == texts["chosen"]


def test_an_answer_may_be_true_or_false():
    record = {"question": "Q", "answer": True, "passage": "It is."}
    with refused("{context: passage}"):
        one(record)
    found = chat(record, columns={"context": "passage"})
    assert found.messages == [user("Q\n\nIt is."), reply("true")]


def test_to_leave_out_the_only_prompt_is_named():
    with refused("data.columns leaves out ['prompt']"):
        one(PAIR, columns={"prompt": None})


def test_a_number_on_the_second_line_of_a_cell_is_no_row():
    found = read([{"id": 1, "text": "Total was\n1,000 dollars"}, {"id": 2, "text": "x"}], "csv")
    assert [each.content for each in found] == ["Total was\n1,000 dollars", "x"]
    for stray in ('1,"Come in.\n2,100 nails.\n3,It was 3"\n', '1,"Come in.\n2,It was 3"\n'):
        with refused("look like rows"):
            read("id,text\n" + stray, "csv")


@pytest.mark.parametrize("kind", ["jsonl", "json"])
@pytest.mark.parametrize("number", ["1.10", "1e3", "42", "0", "0.0", "0.1234567890123456789"])
def test_a_number_is_taught_as_it_is_written(number, kind):
    record = f'{{"prompt": "Q", "completion": {number}}}'
    [document] = read(record if kind == "jsonl" else f"[{record}]", kind)
    assert document.content[:2] == ([user(), reply(number)], [1])


def test_an_answer_that_spells_a_conversation_is_text():
    written = json.dumps([user("Hi"), reply("Hello")])
    assert chat({"prompt": "Q", "completion": written}).messages == [user(), reply(written)]
    for written in (json.dumps([reply("Hi"), user()]), json.dumps(user())):
        for asked in ({"prompt": "Q"}, {"messages": [user()]}):
            assert chat(asked | {"completion": written}).messages == [user(), reply(written)]
    assert chat({"prompt": "Q", "completion": [reply()]}, "csv").messages == TALK


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"prompt": "", "completion": "5"}, "no prompt"),
        ({"prompt": [], "completion": [reply()]}, "no prompt"),
        ({"instruction": " ", "input": None, "output": "5", "system": "S"}, "no prompt"),
        ({"messages": [user(float("nan")), reply()]}, "no prompt"),
        ({"history": [["Q", "A"]], "instruction": "", "output": "5"}, "no prompt"),
        (PAIR | {"weight": 0}, "weight 0"),
        ({"prompt": None, "completion": None}, "no text"),
    ],
)
def test_a_dropped_record_has_its_reason(record, reason):
    document = one(record)
    assert (document.content, document.dropped) == (None, reason)


@pytest.mark.parametrize(
    "flag",
    [
        *({"weight": 0}, {"weight": "0"}, {"Weight": 0.0}, {"loss_weight": 0.0}, {"masked": True}),
        *({"train": False}, {"train": "False"}, {"training": False}, {"loss": False}),
        {"train": False, "weight": 1},
        {"content": [{"type": "text", "text": "B", "train": False}]},
    ],
    ids=str,
)
def test_a_muted_reply_is_only_context(flag):
    record = answering(reply("B") | flag, user(train=False, weight=1), reply(train=True))
    assert chat(record)[:2] == ([user(), reply("B"), user(), reply()], [3])


@pytest.mark.parametrize(
    "record",
    [
        *(answering(reply(**{key: "R"})) for key in ("reasoning_content", "reasoning", "thinking")),
        answering(reply([{"type": "thinking", "thinking": "R"}, {"type": "text", "text": "A"}])),
        answering(reply([{"type": "reasoning", "value": "R"}, {"type": "text", "value": "A"}])),
        answering(reply([{"type": "reasoning", "text": "R"}, {"type": "text", "content": "A"}])),
        answering(reply([{"type": "thinking", "thinking": [{"text": "R"}]}, {"text": "A"}])),
        answering(reply(reasoning_content=[{"type": "text", "text": "R"}])),
    ],
)
def test_reasoning_has_one_key(record):
    found = chat(record)
    assert (found.messages, found.prompt) == ([user(), reply(reasoning_content="R")], None)


@pytest.mark.parametrize("thought", ["It is so", "2+2=4", "因为天是蓝的"])
def test_a_column_of_reasoning_is_taught_once(thought):
    expected, column = reply(reasoning_content=thought), {"reasoning": thought}
    assert chat(PAIR | column | {"thinking": "enabled"}).messages[1] == expected
    assert chat(answering(reply(thinking=thought)) | column).messages[1] == expected
    said = f"<think>{thought}</think>A"
    assert chat(PAIR | column | {"completion": said}).messages[1] == reply(said)


@pytest.mark.parametrize("mode", ["none", "enabled", "multi-hop", True, 3])
@pytest.mark.parametrize("columns", [{}, {"reasoning": "thinking"}])
def test_one_word_of_reasoning_is_a_mode(mode, columns):
    document = one(PAIR | {"thinking": mode}, columns=columns)
    assert (document.content.messages, document.unused) == (TALK, ("thinking",))


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"t": "é"}, '{"t": "é"}'),
        ([{"text": "a", "score": 0.9}, {"text": "b"}], None),
        ([1, "a"], None),
        ([], None),
        (False, None),
        ([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}], "ab"),
    ],
)
def test_a_tool_s_result_that_is_not_text_is_json(result, expected):
    found = chat(answering({"role": "tool", "content": result}, reply()))
    assert found.messages[1]["content"] == (expected or json.dumps(result))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("turn", "tools"),
    [
        (reply(None, tool_calls=[CALL]), {"tools": [TOOL]}),
        (reply(None, tool_calls=json.dumps([BARE_CALL])), {"tools": [json.dumps(TOOL)]}),
        ({"role": "assistant", "function_call": BARE_CALL}, {"functions": [FUNCTION]}),
        (
            {"role": "function_call", "content": json.dumps(BARE_CALL)},
            {"tools": json.dumps([FUNCTION])},
        ),
        (
            reply(None, tool_calls=[{"name": "tide", "args": {"port": "Oban"}}]),
            {"tools": [{"type": "function", "name": "tide", "parameters": '{"type": "object"}'}]},
        ),
    ],
)
def test_calls_and_tools_are_in_openai_s_form(turn, tools, kind):
    asked = dict.fromkeys(turn) | user()  # Arrow takes its keys from every message.
    found = chat({"messages": [asked, turn], **tools}, kind)
    assert found[:3] == ([user(), reply("", tool_calls=[CALL])], [1], [TOOL])
    assert json.dumps(found.tools) == json.dumps([TOOL])  # Templates write the keys in order.


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (json.dumps([BARE_CALL] * 2), reply("", tool_calls=[CALL] * 2)),
        (
            f"<think>\nR\n</think>\n{json.dumps(BARE_CALL)}",
            reply("", tool_calls=[CALL], reasoning_content="R"),
        ),
        (
            "Wait." + f"\n<tool_call>\n{json.dumps(BARE_CALL)}\n</tool_call>" * 2,
            reply("Wait.", tool_calls=[CALL] * 2),
        ),
    ],
)
def test_a_sharegpt_call_is_a_tool_call(value, expected):
    turns = [("human", "Q"), ("function_call", value), ("observation", "3.1"), ("gpt", "A")]
    found = chat({"conversations": [{"from": who, "value": said} for who, said in turns]})
    assert found[:2] == ([user(), expected, {"role": "tool", "content": "3.1"}, reply()], [1, 3])


@pytest.mark.parametrize(
    ("part", "call"),
    [
        ({"type": "tool_call", "value": json.dumps(BARE_CALL)}, CALL),
        (
            {"type": "tool_use", "id": "1", "name": "tide", "input": {"port": "Oban"}},
            CALL | {"id": "1"},
        ),
    ],
)
def test_a_call_may_be_a_part_of_the_content(part, call):
    record = answering(reply([{"type": "text", "text": "A"}, part]))
    assert chat(record).messages[1] == reply(tool_calls=[call])


def test_other_keys_go_on_to_the_template():
    record = answering(reply(None, refusal="No.", Name="Ann", endTurn=False, audio=None))
    found = chat(record | {"chat_template_kwargs": '{"enable_thinking": false}'})
    assert found.messages[1] == reply("No.", name="Ann", endTurn=False)
    assert found.template_kwargs == {"enable_thinking": False}


@pytest.mark.parametrize(
    "record",
    [
        {"system_prompt": "S", "question": "Q", "response": "A"},
        {"system": "S", "system_prompt": "S", "messages": TALK},
        {"system": "S", "messages": [system(), *TALK]},
        {"system": "S", "messages": [system(""), *TALK]},
    ],
)
def test_a_system_column_is_the_first_message(record):
    assert chat(record)[:2] == ([system(), *TALK], [2])


PREFERENCE = "this is preference (DPO) data"
KTO = "unpaired preference (KTO) data"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"prompt": "Q", "chosen": "A", "rejected": "B"}, PREFERENCE),
        ({"text": "Q", "chosen": "A", "rejected": "B"}, PREFERENCE),
        ({"messages": [*TALK, user()], "chosen": reply(), "rejected": reply("B")}, PREFERENCE),
        (PAIR | {"chosen": "B", "rejected": "A"}, PREFERENCE),
        ({"input": "Q", "preferred_output": TALK, "non_preferred_output": TALK}, PREFERENCE),
        (PAIR | {"label": False}, KTO),
        ({"messages": TALK, "kto_tag": 0}, KTO),
        ({"prompt": "Q", "completions": ["A"], "labels": [False]}, "stepwise supervision"),
        ({"segments": [{"label": True, "text": "A"}]}, "template-free 'segments'"),
        ({"prompt": "Q", "id": 1}, "Prompt-only data has no answers"),
        ({"instruction": "Q", "output": "B", "corrected": "A"}, "this is critique data"),
        ({"messages": TALK, "images": ["a.png"]}, "'images', so this is multimodal data"),
        ({"question": "Q", "choices": ["x", "y"], "answer": 1}, "would not see 'choices'"),
        ({"question": "Q", "article": "x", "answer": "A"}, "{context: article}"),
        ({"messages": TALK, "documents": [{"text": "x"}]}, "would not see 'documents'"),
        ({"prompt": [user("x")], "instruction": "Q", "response": "A"}, "would not see 'prompt'"),
        ({"messages": TALK, "context": "It is 7."}, "would not see 'context'"),
        ({"prompt": [user()], "completion": "A", "history": [["x", "y"]]}, "not see 'history'"),
        *((PAIR | {"label": label}, KTO) for label in (-1, "bad", "Undesirable")),
        (PAIR | {"response": "B"}, "'completion' and 'response' both hold the completion"),
        ({"system": "T", "messages": [system(), *TALK]}, "another system message"),
        (PAIR | {"functions": ["main"]}, "{functions: null}"),
        (PAIR | {"weight": 0.5}, "the record has weight 0.5"),
        ({"text": "x A", "question": "Q", "answer": "A"}, "the text lacks the question"),
        ({"text": "x", "input": "Q", "output": "A"}, "the text lacks the input"),
        ({"text": "Q", "response": "A"}, "'response' may be its answer"),
        ({"text": "a b", "input_ids": [1, 2], "labels": [-100, 2]}, "{input_ids: input_ids}"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_what_would_be_taught_wrongly_is_refused_by_name(record, message, kind):
    with refused(message) as raised:
        one(record, kind)
    assert "text_key" not in str(raised.value)  # That would teach the questions alone.


@pytest.mark.parametrize(
    ("turn", "message"),
    [
        (reply(weight=0.5), "a reply has weight 0.5, but only 0"),
        (reply(train="maybe"), "a reply has train 'maybe'"),
        (reply(mask=True), "'mask', which means"),
        (reply(train_detail=[{"begin_offset": 0, "train": False}]), "'train_detail' masks part"),
        (reply([{"text": "B", "train": False}, {"text": "A"}]), "some parts of a reply are masked"),
        (reply(reasoning_content=[{"text": "B", "weight": 0}]), "some parts of a reply are masked"),
        (user(train=True), "a user message has 'train' on"),
        (user([{"type": "image_url", "text": ""}]), "'image_url', so this is multimodal"),
        (user(images=["a.png"]), "'images', so this is multimodal"),
        (user([{"type": "tool_result", "content": "3"}]), "a part of type 'tool_result'"),
        (reply(channel="analysis"), "Harmony's 'analysis' channel"),
        (reply(channel="commentary", recipient="functions.tide"), "'commentary' channel"),
        ({"role": "tool", "content": [{"type": "image"}]}, "so this is multimodal"),
        (reply(tool_responses=[{"name": "tide", "response": "3"}]), "has 'tool_responses'"),
        (reply(value="B"), "both 'content' and 'value'"),
        (reply(reasoning="R", thinking="T"), "both 'reasoning' and 'thinking'"),
        ({"from": "function_call", "value": "tide(Oban)"}, "should be JSON with a name"),
        (reply(tool_calls=[{"arguments": {}}]), "a tool call has no name"),
        (reply(tool_calls=[{"name": "tide", "port": "Oban"}]), "no arguments, only ['port']"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_message_that_can_t_be_honoured_is_refused(turn, message):
    with refused(message) as raised:
        read([PAIR, answering(turn, reply())])
    assert str(raised.value).startswith("a.jsonl, line 2: ")


@pytest.mark.parametrize("answer", [{"text": ["A"]}, ["A", "B"]])
def test_an_answer_that_is_not_text_is_named(answer):
    with refused("the completion should be text or messages, but 'answer' holds"):
        one({"question": "Q", "answer": answer})


def test_preference_data_is_not_prose_under_another_name():
    with refused(PREFERENCE):
        one({"prompt": "Q", "chosen": "A", "rejected": "B"}, "txt")


def test_an_image_in_parquet_is_refused():
    with refused("multimodal data"):
        one({"messages": TALK, "image": {"bytes": b"\xff"}}, "parquet")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("record", "columns", "unused"),
    [
        ({"id": 1, "Ask": "Q", "say": "A"}, {"prompt": "ask", "completion": "say"}, ("id",)),
        ({"dialog": TALK, "text": "x"}, {"messages": "dialog"}, ("text",)),
        ({"text": "Q", "response": "A"}, {"prompt": "text"}, ()),
        ({"prompt": "Q", "output": "B", "response": "A"}, {"completion": "response"}, ("output",)),
        ({"prompt": "Q", "chosen": "A", "rejected": "B"}, {"completion": "chosen"}, ("rejected",)),
        ({"chosen": TALK, "rejected": TALK}, {"messages": "chosen"}, ("rejected",)),
        ({"messages": [user()], "chosen": reply()}, {"completion": "chosen"}, ()),
        (
            {"prompt": "Q", "good": "A", "messages": [user(), reply("B")]},
            {"completion": "good"},
            ("messages",),
        ),
        (PAIR | {"label": 0}, {"label": None}, ("label",)),
        (answering(reply(weight=0.5, thinking="R")), {"weight": None, "thinking": None}, ()),
        ({"messages": TALK, "context": "finance", "history": TALK}, {}, ("context", "history")),
        ({"messages": TALK, "source": "x", "prompt": "Q"}, {}, ("source", "prompt")),
    ],
)
def test_columns_are_named_or_left_out_and_the_rest_are_listed(record, columns, unused, kind):
    document = one(record, kind, columns=columns)
    assert (document.content.messages, document.unused) == (TALK, unused)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"reply": "a"}, "'reply' is no part of a record. The parts are messages, prompt,"),
        ({"q": "prompt"}, "Did you mean {prompt: q}?"),
        ({"prompt": "q", "completion": "q"}, "clash"),
        (
            {"prompt": "q", "completion": "b"},
            "{completion: b}, but there is no 'b', only ['q', 'a']",
        ),
        ({"prompt": "q", "completion": "a", "system": "s"}, "there is no 's'"),
        ({"prompt": "q"}, "there is a prompt but no completion"),
        ({}, "For questions and answers, set data.columns"),
    ],
)
def test_a_mistake_in_the_columns_is_named(columns, message, kind):
    with refused(message):
        one({"q": "Q", "a": "A"}, kind, columns=columns)


def test_a_named_column_is_read_wherever_it_is():
    found = read([PAIR | {"persona": "S"}, PAIR], columns={"system": "persona"})
    assert [each.content.messages for each in found] == [[system(), *TALK], TALK]
    with refused("no place for it"):
        one({"messages": TALK, "notes": "x"}, columns={"context": "notes"})


@pytest.mark.parametrize("kind", KINDS)
def test_text_beside_a_conversation(kind):
    record = {"text": "Q: Q A: A", "question": "Q", "answer": "A", "body": "B"}
    assert one(record, kind).unused == ("body", "text")
    assert chat(record, kind).messages == TALK
    assert chat(record, kind, format="text") == "Q: Q A: A"
    assert (
        chat(record, kind, text_key="body") == chat(record, kind, columns={"text": "body"}) == "B"
    )
    assert one(record, kind, text_key="body").unused == ("text", "question", "answer")
    about = record | {"text": "x"}
    assert chat(about, kind, format="chat").messages == TALK
    assert chat(about, kind, columns={"context": "text"}).messages[0] == user("Q\n\nx")
    assert chat({"text": "x", "messages": None}, kind) == "x"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("as_ids", [True, False])
@pytest.mark.parametrize(
    ("masks", "ids", "supervised"),
    [
        ({"labels": [-100, -100, 7, 8]}, [5, 6, 7, 8], [0, 0, 1, 1]),
        ({"labels": [5, 6, 7, 8], "attention_mask": [1, 1, 1, 1]}, [5, 6, 7, 8], None),
        (
            {"completion_mask": [0, 1, 1, 1], "assistant_masks": [1, 1, 0, 1]},
            [5, 6, 7, 8],
            [0, 1, 0, 1],
        ),
        ({"attention_mask": [0, 1, 1, 0], "labels": [-100, -100, 7, 8]}, [6, 7], [0, 1]),
        ({"attention_mask": [1, 1, 1, 0], "labels": [5, 6, 7, -100]}, [5, 6, 7], None),
    ],
)
def test_masks_choose_the_ids_to_learn(masks, ids, supervised, as_ids, kind):
    document = one({"input_ids": [5, 6, 7, 8], **masks}, kind, as_ids=as_ids)
    found = None if document.supervised is None else document.supervised.tolist()
    assert (document.ids(), found, document.unused) == (ids, supervised, ())


@pytest.mark.parametrize("kind", KINDS)
def test_ids_and_labels_may_have_other_names(kind):
    record = {"text": "a b", "tokens": [5, 6], "targets": [-100, 6]}
    document = one(record, kind, columns={"input_ids": "tokens", "labels": "targets"})
    assert (document.ids(), document.supervised.tolist()) == ([5, 6], [False, True])


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ({"labels": [6, 7, -100]}, "labels should be the input_ids, not shifted"),
        ({"labels": [5, 6]}, "a whole number for each of the 3 input_ids"),
        ({"labels": 1}, "a whole number for each of the 3 input_ids"),
        ({"completion_mask": [0, 2, 1]}, "only 0 and 1"),
        ({"attention_mask": [1, 0, 1]}, "attention_mask has a gap"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(masks, message):
    with refused(message):
        one({"input_ids": [5, 6, 7], **masks})


# Like a reasoning model's, it writes only the last reply's reasoning.
FORGETFUL = (
    "{% for m in messages %}{{ m.role }} {{ m.reasoning_content if loop.last }} {{ m.content }}"
    " <eos> {% endfor %}{% if add_generation_prompt %}assistant {% endif %}"
)


def test_the_data_command_accounts_for_every_record(cli):
    thought = [user(), reply(thinking="R")]
    records = [{"messages": thought * 3, "id": 1}, {"messages": [user(), reply(mood="calm")]}]
    save([*records, {"prompt": "", "completion": "A", "id": 2}, PAIR | {"label": 0}], "jsonl")
    save([{"input_ids": [5, 6, 7, 4], "labels": [-100, -100, 7, 4]}], "json")
    save("Q A\nA Q\n", "txt")
    data = {
        "train": [{"path": "a.jsonl", "columns": {"label": None}}, "a.json", "a.txt"],
        "tokenizer": str(add_tokenizer("tokenizer", ["user", "assistant", "Q", "A", "R"])),
        "chat_template": FORGETFUL,
        "seq_len": 32,
    }
    path = write_yaml("a.yaml", {"model": LLAMA, "output": "run", "data": data})
    code, printed, errors = cli("data", path, "--json")
    assert code == 0, errors
    chats, ids, text = json.loads(printed)["train"]
    assert (chats["documents"], chats["split"], chats["examples"]) == (3, 1, 5)
    assert chats["dropped"] == {"no prompt": 1}
    assert chats["unused"] == {"id": 1, "label": 1, "messages.mood": 1}
    assert (ids["kind"], ids["tokens"], ids["supervised_tokens"]) == ("token ids with labels", 4, 2)
    assert text["text_units"] == ["line"]

    printed = cli("data", path)[1]
    for fact in ("1 into 3 examples", "1 with no prompt", "label (in 1)", "(text, each a line)"):
        assert fact in printed
