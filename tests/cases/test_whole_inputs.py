"""No row or input is dropped or changed in silence, and an ordinary export is read."""

import json
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import soundfile
from datasets import Dataset

import hf_margctrl as mc
from hf_margctrl.cli import main
from tests import tiny
from tests.cases.rows import QUICK, WORDS, noise, perfect_model, reviews


def test_case_75_a_cancelled_order_is_a_row():
    rows = reviews(100).assign(status=["completed"] * 75 + ["cancelled"] * 25)
    rows["prediction"] = rows["label"].where(
        rows["status"] == "completed", rows["label"].map({"pos": "neg", "neg": "pos"})
    )
    scores = mc.audit(predictions=rows, discover=False).splits["all"]
    assert (scores.n, scores.accuracy) == (100, 0.75)


@pytest.mark.parametrize(
    "written",
    [
        "${:,.2f}".format,
        "${:,.0f}".format,
        "USD {:,.2f}".format,
        "{:.0f} kg".format,
        lambda value: f"{value:,.2f} €".translate(str.maketrans(",.", ".,")),
        lambda value: f"({-own:,.2f})" if (own := value - 3000) < 0 else f"{own:,.2f}",
        *(
            lambda value, form=form: (pd.Timestamp("2001-01-01") + pd.Timedelta(days=value)).strftime(form)
            for form in ("%F", "%d/%m/%Y", "%m/%d/%Y", "%b %d, %Y")
        ),
    ],
)
def test_case_76_a_written_amount_is_a_number(written):
    amounts, other = np.random.default_rng(0).uniform(0, 6000, (2, 400))
    pd.DataFrame({"amount": list(map(written, amounts)), "other": other, "label": amounts > 3000}).to_csv(
        "t.csv", index=False
    )
    assert mc.train("t.csv", max_steps=150, **QUICK).splits["test"].accuracy >= 0.9


def test_amounts_in_large_strings_are_numbers_too():
    amounts = pa.array(["$5.00", "$1,200.00", "$7.50", "$3,000.00"] * 10, pa.large_string())
    rows = Dataset(pa.table({"amount": amounts, "label": [0, 1, 1, 0] * 10, "prediction": [0, 0, 1, 1] * 10}))
    run = mc.audit(predictions=rows, group_columns=["amount"], group_bins=["amount=100.0"], discover=False)
    assert sorted((group.accuracy, group.n) for group in run.splits["all"].groups) == [(0, 10)] * 2 + [(1, 10)] * 2


def test_a_column_that_gives_no_input_is_not_listed_as_read(caplog):
    rows = pd.DataFrame({"code": [f"k{n}" for n in range(100)], "size": np.arange(100), "label": [0, 1] * 50})
    run = mc.train(rows, feature_columns=["code", "size"], max_steps=1, **QUICK)
    assert run.record["dataset"]["input_names"] == ["size"] and "are not read" in caplog.text


@pytest.mark.parametrize("name", ["hypothesis", "response", "follow_up"])
def test_case_77_a_second_text_is_not_overlooked(name):
    rows = reviews().assign(**{name: noise(200)["text"]})
    with pytest.raises(mc.InputError, match=f"--text_column text {name}"):
        mc.train(rows, **WORDS)


def test_a_remark_or_the_same_text_again_is_no_second_text():
    rows = reviews().assign(notes=noise(200)["text"], cleaned=lambda own: own["text"].str[4:].str.strip())
    assert mc.train(rows, **WORDS).record["dataset"]["input_names"] == ["text"]


@pytest.mark.parametrize("start", ["offset", "start_time"])
def test_case_78_parts_of_files_are_not_read_as_whole_ones(start):
    for number in range(10):
        soundfile.write(f"{number}.wav", tiny.tone(300 + number, seconds=4), 16_000)
    rows = [{"audio_filepath": f"{n // 4}.wav", start: n % 4, "duration": 1, "label": n % 2} for n in range(40)]
    with pytest.raises(mc.InputError, match=f"'{start}' picks out a part"):
        mc.train(tiny.write_csv(Path("parts.csv"), rows))


@pytest.mark.parametrize(
    "joined", ["#".join, " ".join, " / ".join, lambda own: json.dumps({"choices": own}) if own[1:] else own[0]]
)
def test_case_79_and_80_several_labels_are_taken_apart(joined):
    tags = [["billing"], ["login"], ["speed"], ["billing", "login"], ["login", "speed"], ["billing", "speed"]] * 20
    rows = reviews(120).assign(label=list(map(joined, tags)))
    assert mc.train(rows, multi_label=True, **WORDS).record["dataset"]["label_names"] == ["billing", "login", "speed"]
    with pytest.raises(mc.InputError, match="--multi_label"):
        mc.train(rows, **WORDS)


def test_case_80_an_export_with_bare_and_wrapped_choices():
    tags = ["billing", "login", {"choices": ["billing", "speed"]}] * 40
    Path("export.json").write_text(json.dumps(reviews(120).assign(label=tags).to_dict("records")))
    assert mc.train("export.json", multi_label=True, **WORDS).record["dataset"]["label_names"] == [
        "billing",
        "login",
        "speed",
    ]


@pytest.mark.parametrize(("name", "encoding"), [("başarılı", "cp1254"), ("świetny", "cp1250"), ("très", "cp1252")])  # noqa: RUF001
def test_case_81_a_code_page_is_never_guessed(name, encoding):
    reviews(names=("a", name)).assign(prediction=name).to_csv("t.csv", index=False, encoding=encoding)
    with pytest.raises(mc.InputError, match=f"--encoding.*{encoding}"):
        mc.audit(predictions="t.csv")
    assert mc.audit(predictions="t.csv", encoding=encoding, discover=False).record["dataset"]["label_names"] == [
        "a",
        name,
    ]


@pytest.mark.parametrize(
    "spellings", [["İade", "İADE", "iade"], ["STRASSE", "Straße", "straße"], ["CAFÉ", "cafe\u0301", "café"]]
)
def test_case_82_a_word_is_found_in_any_case(spellings):
    rows = reviews(180).assign(prediction="pos")
    rows.loc[:89, "text"] += [f" {word}" for word in spellings * 30]
    groups = mc.audit(predictions=rows, shortcuts=f"words:{spellings[-1]}").splits["all"].groups
    assert [group.n for group in groups] == [45] * 4


def test_case_83_a_script_that_the_model_does_not_know_is_named():
    rows = reviews().assign(text=[f"ጥሩ ፊልም ነው {number}." for number in range(200)])
    with pytest.raises(mc.InputError, match=r"unknown to .*multilingual"):
        mc.train(rows, model=tiny.save_text_backbone("encoder"))


@pytest.mark.parametrize(
    "form",
    [polars.from_pandas, polars.LazyFrame, lambda rows: rows.to_dict("records"), lambda rows: rows.to_dict("list")],
)
def test_case_84_any_table_is_data(form):
    found = mc.audit(perfect_model("model", ["neg", "pos"]), form(reviews(40)), discover=False)
    assert (found.splits["all"].n, found.splits["all"].accuracy) == (40, 1)
    assert found.predict(form(reviews(6)))["prediction"].tolist() == ["neg", "pos"] * 3


def test_case_85_a_function_says_and_writes_what_the_command_does(caplog):
    rows = reviews(60)
    with caplog.at_level(logging.WARNING):
        run = mc.train(rows, **WORDS)
    assert run.record["dataset"]["warnings"] and all(one in caplog.text for one in run.record["dataset"]["warnings"])
    found = mc.audit(
        perfect_model("model", ["neg", "pos"]),
        rows,
        shortcuts="words:film",
        save_groups=True,
        concept_model="none",
        output_dir="a",
    )
    saved = pd.read_parquet(found.folder / "groups.parquet")
    has_film = rows["text"].str.contains("film").tolist()
    assert has_film in (saved.filter(like="model_labelled_") == "yes").T.to_numpy().tolist()


@pytest.mark.parametrize("header", ["text", "utterance"])
@pytest.mark.parametrize(
    "odd", ["good; very good", "good, very good", "a|b", "good\tfilm", "", "text", 'a "good" film']
)
@pytest.mark.parametrize("quotes", [True, False])
def test_case_86_one_column_is_every_text_unchanged(header, odd, quotes):
    texts = [*reviews(40)["text"], odd, "bad"] if odd or quotes else list(reviews(40)["text"])
    Path("t.csv").write_text(
        pd.DataFrame({header: texts}).to_csv(index=False) if quotes else "\n".join([header, *texts])
    )
    flags = ["--model", perfect_model("model", ["neg", "pos"]), "--dataset", "t.csv", "--output_file", "out.parquet"]
    assert main(["predict", *flags]) == 0
    assert pd.read_parquet("out.parquet")[header].tolist() == texts


@pytest.mark.parametrize("places", [["."], ["train", "valid", "test"]])
def test_case_87_a_column_for_each_class_beside_the_files(places):
    for seed, place in enumerate(places):
        folder = Path(tiny.write_image_folder(Path("data", place), 30, seed))
        (folder / "metadata.csv").unlink()
        lines = [f"{n}.png, " + ", ".join(str(int(n % 3 == own)) for own in range(3)) for n in range(30)]
        (folder / "_classes.csv").write_text("\n".join(["filename, rust, moss, frost", *lines]))
    run = mc.train("data", model="convnet-small", max_steps=1, **QUICK)
    scored = pd.read_parquet(run.folder / "predictions.parquet")
    assert (
        scored["label"]
        == np.array(["rust", "moss", "frost"])[scored["row_id"].str.extract(r"(\d+)$")[0].astype(int) % 3]
    ).all()
