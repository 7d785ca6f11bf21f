"""Tables as annotation tools and people export them: reviews, missing labels, offsets, wrappings and no header."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_margctrl.api.stored.reading import rows_of_table
from hf_margctrl.cli import main
from hf_margctrl.data.loading import load_inputs, load_task
from hf_margctrl.data.tables import read_table
from hf_margctrl.errors import InputError
from hf_margctrl.models.classifiers.labels import match_labels
from hf_margctrl.settings.audit import AuditSettings
from tests.data.samples import classes, column, load, write_csv, write_workbook

TEXTS = [f"the film, number {number}, was so" for number in range(6)]
LABELS = ["pos", "neg", "neg", "pos", "neg", "pos"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported(flags=None, **columns):
    rows = [dict(zip(["text", *columns], row, strict=True)) for row in zip(TEXTS, *columns.values(), strict=False)]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return load("rows.jsonl", for_training=False, **(flags or {}))


def scored(flags=None, **columns):
    settings = AuditSettings(predictions="rows.csv", **(flags or {}))
    audited, _, remarks = rows_of_table(pa.table(columns), Path(), None, settings)
    return list(audited.rows.label_names), (audited.rows.labels == audited.rows.predictions).tolist(), remarks


@pytest.mark.parametrize(
    ("name", "good", "bad", "other"),
    [
        ("answer", "accept", "reject", "ignore"),
        ("AssignmentStatus", "Approved", "Rejected", "rejected"),
        ("status", "Validated", "Discarded", "Discarded"),
        ("label.responses.status", ["discarded", "submitted"], ["discarded"], ["discarded"]),
        ("review", "correct", "incorrect", "skipped"),
    ],
)
def test_case_26_rejected_rows_are_left_out_and_add_no_class(name, good, bad, other):
    columns = {"label": ["pos", "neg", "odd", "pos", "neg", "pos"], name: [good, good, bad, other, good, None]}
    task = exported(**columns)
    assert (task.label_names, column(task, "all", "row_id")) == (["neg", "pos"], ["0", "1", "4", "5"])
    assert task.skipped_rows == {"rejected": 2} and name in task.notes[0]
    assert len(exported({"review_column": "none"}, **columns).splits["all"]) == 6


@pytest.mark.parametrize(
    ("name", "values", "flags"),
    [
        ("answer", ["yes", "no"], {}),
        ("status", ["shipped", "cancelled"], {}),
        ("verified", [True, False], {}),
        ("is_valid", [True, False], {}),
        ("status", ["completed", "cancelled"], {}),
        ("status", ["approved", "rejected"], {}),
        ("was_cancelled", [True, False], {}),
        ("is_approved", [1, 0], {}),
        ("decision", ["accept", "reject"], {"group_columns": ["decision"]}),
    ],
)
def test_a_column_about_the_input_is_no_review(name, values, flags):
    assert exported(flags, label=LABELS, **{name: values * 3}).skipped_rows == {}


@pytest.mark.parametrize(
    ("name", "good", "bad"), [("by_kim", "approved", "rejected"), ("was_cancelled", False, True), ("is_approved", 1, 0)]
)
def test_any_other_review_can_be_named(name, good, bad):
    columns = {"label": LABELS, name: [good, good, bad] * 2}
    assert exported(**columns).skipped_rows == {}
    assert exported({"review_column": name}, **columns).skipped_rows == {"rejected": 2}


def test_answers_about_one_label_are_the_classes():
    columns = {"label": ["spam"] * 6, "answer": ["accept", "reject", "ignore"] * 2}
    with pytest.raises(InputError, match="--label_column 'answer'"):
        exported(**columns)
    assert classes(exported({"label_column": "answer"}, **columns), "all") == ["accept", "reject"] * 2


def test_rejected_rows_are_not_scored():
    _, right, remarks = scored(label=list("aba"), pred=list("abb"), answer=["accept", "accept", "reject"])
    assert (right, remarks["skipped_rows"]) == ([True, True], {"rejected": 1})


@pytest.mark.parametrize("marker", ["-", "--", "\u2014", "?", "N/A", "NA", "null", "Unlabeled", "no_consensus", "-999"])
def test_case_28_a_marker_is_no_class(marker):
    labels = ["pos", marker, "neg", "pos"]
    names, right, remarks = scored(label=labels, pred=["pos", "neg", "neg", "neg"])
    assert (names, right, remarks["skipped_rows"]) == (["neg", "pos"], [True, True, False], {"unlabelled": 1})
    assert classes(exported(label=labels), "all") == ["pos", "neg", "pos"]
    assert classes(exported({"label_names": ["pos", "neg", marker]}, label=labels), "all") == labels


@pytest.mark.parametrize(
    "labels",
    [
        ["+", "-"],
        ["+", "-", "0"],
        ["spam", "-"],
        ["O", ",", ".", "?"],
        ["EU", "NA", "SA"],
        ["none", "racism", "sexism"],
    ],
)
def test_case_28_classes_that_look_like_markers_stay(labels):
    assert classes(exported(label=labels), "all") == labels
    assert scored(label=labels, pred=labels)[1] == [True] * len(labels)


def test_a_marker_is_none_of_several_labels():
    task = exported({"multi_label": True, "unlabelled": "later"}, label=["a,b", "-", "b", "later"])
    assert (task.label_names, task.labels("all").tolist()) == (["a", "b"], [[1, 1], [0, 0], [0, 1]])


def test_a_doubtful_marker_is_settled_by_the_predictions_or_a_flag():
    labels = ["cat", "dog", "unknown"]
    assert scored(label=labels, pred=["cat", "dog", "dog"])[1] == [True, True]
    assert scored({"label_names": labels}, label=labels, pred=[0, 1, 1])[1] == [True, True, False]
    assert scored(label=["+", "-", "?"], pred=["+", "-", "-"])[1] == [True, True]
    assert exported({"unlabelled": "Unknown"}, label=labels).label_names == ["cat", "dog"]
    assert exported(label=[0, 1, "skip"]).skipped_rows == {"unlabelled": 1}
    assert exported(label=[0, "true", 1, 1, "tbd"]).label_names == ["0", "1"]


@pytest.mark.parametrize(
    ("labels", "predictions", "named"),
    [
        ([1, 2, 3], [0, 1, 2], "offset of +1"),
        ([0, 1, 2], [1, 2, 3], "offset of -1"),
        ([2, 1, 1], [1, 0, 0], "offset of +1"),
        (["a", "b", "c"], [1, 2, 3], "offset of -1"),
        ([-1, 1, 1], [0, 1, 1], "same order"),
        ([0, 1, 1], [-1, 1, 1], "same order"),
    ],
)
def test_case_29_the_advice_for_an_offset_scores_a_perfect_model_1(capsys, labels, predictions, named):
    write_csv(Path("rows.csv"), [["label", "pred"], *zip(labels, predictions, strict=True)])
    command = ["audit", "--predictions", "rows.csv", "--discover", "false"]
    assert main(command) == 2
    cause, _, pairs = capsys.readouterr().err.partition("--label_map")
    assert named in cause and main([*command, "--label_map", *shlex.split(pairs)]) == 0
    assert json.loads(Path("runs/audit/results.json").read_text())["splits"]["all"]["accuracy"] == 1


def test_an_offset_is_named_where_a_class_is_never_predicted_or_never_true():
    with pytest.raises(InputError, match=r"--label_map 0=1 1=2$"):
        match_labels(["0", "1"], ["1", "2", "3"], None, complete=False)
    assert "--label_map 0=1 1=2" in match_labels(["0", "1", "2"], ["1", "2"], None, complete=False).warnings()[0]


WRAPPINGS = {
    "list": lambda name: {"label": [name]},
    "annotators agree": lambda name: {"label": [name, name]},
    "printed list": lambda name: {"label": str([name])},
    "printed by Spark": lambda name: {"label": f"[{name}]"},
    "choices": lambda name: {"label": {"choices": [name]}},
    "object": lambda name: {"label": {"id": len(name), "name": name}},
    "list of objects": lambda name: {"labels": [{"label": name, "score": 0.9}]},
    "spaCy": lambda name: {"cats": {"pos": float(name == "pos"), "neg": float(name == "neg")}},
    "dummies": lambda name: {"label_neg": name == "neg", "label_pos": name == "pos"},
    "Prodigy": lambda name: {"accept": [name], "answer": "accept"},
    "Label Studio": lambda name: {
        "annotations": [{"result": [{"value": {"choices": [name]}}], "was_cancelled": False}]
    },
}


@pytest.mark.parametrize("form", WRAPPINGS)
def test_case_32_one_label_a_row_however_it_is_wrapped(form):
    rows = [WRAPPINGS[form](name) for name in LABELS]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    pq.write_table(pa.table({"text": TEXTS, **columns}), "rows.parquet")
    for task in (exported(**columns), load("rows.parquet", for_training=False)):
        assert (task.is_multi_label, task.label_names, classes(task, "all")) == (False, ["neg", "pos"], LABELS)


def test_one_hot_labels_empty_lists_and_wrapped_predictions():
    hot = [[int(name == "neg"), int(name == "pos")] for name in LABELS]
    assert classes(exported({"label_names": ["neg", "pos"]}, label=hot), "all") == LABELS
    flags = {"label_column": ["neg", "pos"], "multi_label": False}
    assert classes(exported(flags, neg=[own[0] for own in hot], pos=[own[1] for own in hot]), "all") == LABELS
    assert exported(label=[["pos"], [], ["neg"], None]).skipped_rows == {"unlabelled": 2}
    assert scored(label=[["a"], ["b"]], pred=[[{"label": "a", "score": 0.7}]] * 2)[1] == [True, False]
    with pytest.raises(InputError, match="--multi_label"):
        exported(label=[["pos"], ["pos", "neg"]])


@pytest.mark.parametrize("name", ["rows.tsv", "rows.csv", "rows.xlsx"])
@pytest.mark.parametrize(("labels", "step"), [(LABELS, 1), ([1, 0, 0, 1, 0, 1], -1)])
def test_case_33_a_table_with_no_header_is_read_whole(name, labels, step):
    rows = [list(row)[::step] for row in zip(TEXTS, labels, strict=True)]
    if name.endswith("xlsx"):
        write_workbook(Path(name), data=rows)
    else:
        pd.DataFrame(rows).to_csv(name, sep="\t" if name.endswith("tsv") else ",", header=False, index=False)
    task = load(name, for_training=False)
    assert (column(task, "all", "text"), classes(task, "all")) == (TEXTS, list(map(str, labels)))


def test_case_33_where_it_does_not_show_the_message_names_the_flag():
    write_csv(Path("short.csv"), [["fine film", "pos"], ["poor film", "neg"]])
    with pytest.raises(InputError, match="--header_row 0"):
        load("short.csv", for_training=False)
    assert classes(load("short.csv", for_training=False, header_row=0), "all") == ["pos", "neg"]
    write_csv(Path("long.csv"), list(zip(TEXTS, LABELS, strict=True)))
    assert classes(load(train_file="long.csv", test_file="short.csv", for_training=False), "test") == ["pos", "neg"]


def test_a_lone_column_of_texts_keeps_its_first():
    assert column(load_inputs(write_csv(Path("new.csv"), [[text] for text in TEXTS]), "text"), "all", "text") == TEXTS


@pytest.mark.parametrize("header", [["message", "pos"], ["0", "1"], ["What did you think of the film?", "Verdict"]])
def test_a_header_that_resembles_data_stays_one(header):
    assert read_table(write_csv(Path("rows.csv"), [header, *zip(TEXTS, LABELS, strict=True)])).column_names == header


def test_probabilities_follow_other_spellings_and_are_not_dropped_in_silence():
    table = {"label": ["pos", "neg"], "prediction": ["Pos.", "neg"], "PROBABILITY_NEG": [0.2, 0.5]}
    audited = rows_of_table(
        pa.table(table | {"PROBABILITY_POS": [0.8, 0.5]}), Path(), None, AuditSettings(predictions="-")
    )
    assert audited[0].rows.log_odds.round(3).tolist() == [1.386, 0]
    assert "probabilities are not used" in scored(**table, PROBABILITY_POS=[0.8, None])[2]["notes"][0]


def test_what_was_understood_is_noted():
    frame = pd.DataFrame({"body": TEXTS, "class": [*LABELS[:5], None], "site": list("xyxyxy")})
    assert load_task(frame, for_training=False, group_columns="site").notes == [
        "Rows left out (unlabelled): 1 of 6 in all.",
        "Using 5 rows. Classes, from 'class': neg (3), pos (2). Input: text, from 'body'. Groups: by 'site'.",
    ]


HUGE = "x" * 1_000_000


@pytest.mark.parametrize("form", ["dictionary", "in a list", "shared prefixes", "fixed width"])
def test_case_39_a_repeated_huge_cell_is_refused_before_it_is_unpacked(form, monkeypatch):
    monkeypatch.setattr("hf_margctrl.data.tables.encoding.FREELY_UNPACKED_BYTES", 5_000_000)
    cells, options = pa.array([HUGE] * 12), {}
    if form == "in a list":
        cells = pa.ListArray.from_arrays([0, 12], cells)
    elif form == "shared prefixes":
        options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    elif form == "fixed width":
        cells = cells.cast(pa.binary(len(HUGE)))
    pq.write_table(pa.table({"text": cells}), "rows.parquet", compression="zstd", data_page_size=1 << 25, **options)
    monkeypatch.delattr(pq.ParquetFile, "read")
    with pytest.raises(InputError, match="unpacks to over 200 times"):
        read_table("rows.parquet")


def test_honest_parquet_passes_the_same_count(monkeypatch):
    monkeypatch.setattr("hf_margctrl.data.tables.encoding.FREELY_UNPACKED_BYTES", 1)
    rows = [
        {"text": f"row {n}", "tags": [f"{n % 3}", None], "file": {"bytes": b"%d" % n, "path": None}, "none": None}
        for n in range(9000)
    ]
    pq.write_table(pa.Table.from_pylist(rows), "rows.parquet", row_group_size=4000)
    assert read_table("rows.parquet").to_pylist() == rows
