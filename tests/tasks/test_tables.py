"""Tables of numbers and categories as a model's input."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hf_margctrl as mc
from hf_margctrl.cli import main
from hf_margctrl.data.modalities.table_encoding import TableEncoding
from hf_margctrl.errors import InputError

QUICK = {"max_steps": 100, "learning_rate": 0.05, "eval_steps": 50, "disable_tqdm": True}


def people(n_rows=1500, agreement=0.95, seed=0):
    generator = np.random.default_rng(seed)
    label = generator.integers(2, size=n_rows)
    site = np.array(["north", "south"])[label ^ (generator.random(n_rows) >= agreement)]
    level = np.where(generator.random(n_rows) < 0.05, np.nan, 500 + 20 * label + generator.normal(0, 8, n_rows))
    job = generator.choice(["a", "b", None], n_rows)
    return pd.DataFrame({"record_id": range(n_rows), "level": level, "job": job, "site": site, "label": label})


def test_the_encoding_standardises_marks_gaps_and_knows_only_the_training_values():
    encoding = TableEncoding.fitted(pa.table({"n": [1, 3, None] * 10, "c": ["A", "a ", None] * 10}))
    encoded = encoding(pa.table({"C": ["a", "", "new"], "n": ["4", "", "2,5"]}))
    assert encoded.tolist() == [[2, 0, 0, 1], [0, 1, 1, 0], [0.5, 0, 0, 0]]
    with pytest.raises(InputError, match="data row 51 has '4o'"):
        TableEncoding.fitted(pa.table({"n": [*map(str, range(50)), "4o"]}))


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_a_csv_trains_as_it_is_and_the_saved_model_reads_new_rows(model, capsys):
    (rows := people()).to_csv("people.csv", index=False)
    run = mc.train("people.csv", model=model, output_dir="run", **QUICK)
    assert run.record["dataset"]["input_names"] == ["level", "job", "site"] and run.splits["test"].accuracy > 0.93
    assert json.loads(Path("run/config.json").read_text())["table_encoding"][2]["values"] == ["north", "south"]
    rows.iloc[:, 3::-1].to_parquet("new.parquet")
    assert main(["predict", "--model", "run", "--dataset", "new.parquet", "--output_file", "out.csv"]) == 0
    stored = pd.read_parquet("run/predictions.parquet")
    assert (
        pd.read_csv("out.csv")["prediction"][stored["row_id"].astype(int)] == stored["prediction"].astype(int).values
    ).all()
    found = mc.audit(run.model, people(agreement=0.5, seed=1)).shortcuts
    assert {"column:site", "column:level"} == {one.spec for one in found[:2]}
    rows.drop(columns="job").to_csv("less.csv", index=False)
    assert main(["audit", "--model", "run", "--dataset", "less.csv"]) == 2
    assert "'job'" in capsys.readouterr().err


def test_a_column_is_only_listed_until_it_is_named_and_then_the_saved_model_does_without_it():
    rows, fresh = people(3000), people(agreement=0.5, seed=1)
    plain = mc.train(rows, loss="auto", budget=6, disable_tqdm=True)
    assert not plain.verdict.trained_out and "column:site" in [found.spec for found in plain.verdict.suspects]
    named = mc.train(rows, shortcuts="column:site", budget=6, disable_tqdm=True)
    assert [(cue.spec, cue.cures) for cue in named.verdict.trained_out] == [("column:site", ["removed"])]
    before, after = (
        run.predict(data)["prediction"].astype(int)
        for run, data in ((plain, fresh), (named, fresh.drop(columns="site")))
    )
    assert (after == fresh["label"]).mean() > 0.85 > 0.8 > (before == fresh["label"]).mean()
    assert named.verdict.outcome == "better"


def test_a_column_of_names_is_not_taken_for_a_category():
    with pytest.raises(InputError, match="--feature_columns"):
        mc.train(people().assign(word=[f"w{number}" for number in range(1500)]))


def test_a_price_index_is_an_input_and_no_id():
    people().assign(price_index=lambda rows: 90.5 + rows["record_id"] % 30).to_csv("people.csv", index=False)
    read = mc.train("people.csv", max_steps=1, discover=False).record["dataset"]
    assert read["input_names"] == ["level", "job", "site", "price_index"] and not read["warnings"]
