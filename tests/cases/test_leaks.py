"""No score is flattered by a leak."""

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import ModelCard

import hf_margctrl as mc
from tests.cases.rows import QUICK, WORDS, noise, reviews


def table(rows):
    """Each text's words as numbers."""
    numbers = rows["text"].str.replace("w", "").str.split(expand=True).astype(float).add_prefix("x")
    return numbers.assign(label=rows["label"])


def on_test(run):
    return pd.read_parquet(run.folder / "predictions.parquet").query("split == 'test'")["row_id"].astype(int)


@pytest.mark.parametrize("form", ["text", "spacing", "table", "vector"])
def test_case_60_copies_stay_in_one_split_and_count_once(form):
    rows = noise(copies=5)
    data = {
        "text": rows,
        "spacing": rows.assign(text=[text.upper() + " " * number for number, text in enumerate(rows["text"])]),
        "table": table(rows),
        "vector": pd.DataFrame({"inputs": (table(rows).to_numpy()[:, :-1] / 1e6).tolist(), "label": rows["label"]}),
    }[form]
    run = mc.train(data, **WORDS | ({} if "text" in data else {"model": "mlp", "max_steps": 200}))
    assert set(rows["text"][on_test(run)].value_counts()) == {5}
    assert 0.2 < run.splits["test"].accuracy < 0.8
    assert all(np.ptp(group.interval) > 0.35 for group in run.splits["test"].groups)  # of 10 rows, not of 50


def test_rows_of_a_few_categories_are_no_copies():
    rows = pd.DataFrame(np.random.default_rng(0).choice(list("abc"), (600, 3)), columns=list("xzw"))
    run = mc.train(rows.assign(label=rows["x"] == "a"), max_steps=60, **QUICK)
    assert run.splits["test"].auroc == 1 and rows.loc[on_test(run)].value_counts().size > 20


@pytest.mark.parametrize("n_shared", [5, 60])
def test_no_row_is_both_trained_on_and_tested_in_the_datas_own_splits(n_shared):
    train = noise(200)
    run = mc.train({"train": train, "test": pd.concat([train[:n_shared], noise(20, seed=1)])}, **WORDS)
    assert sum(run.record["dataset"]["skipped_rows"].values()) == n_shared
    assert run.splits["test"].n == (25 if n_shared == 5 else 20)
    with pytest.raises(mc.InputError, match="every row of the test split"):
        mc.train({"train": train, "test": train}, **WORDS)


@pytest.mark.parametrize("column", ["patient_id", "subject", "recordingID"])
def test_case_61_a_patients_rows_stay_together(column):
    rows = noise(copies=5)
    rows = rows.assign(**{column: rows["text"].factorize()[0]}, text=rows["text"] + [f" n{n}" for n in range(500)])
    run = mc.train(rows, **WORDS)
    assert set(rows[column][on_test(run)].value_counts()) == {5} and run.splits["test"].accuracy < 0.8
    assert mc.train(rows, split_by="none", **WORDS).splits["test"].accuracy > 0.9


def test_a_few_patients_who_give_the_label_away_are_asked_about():
    rows = reviews(100)
    with pytest.raises(mc.InputError, match="--split_by patient; else --split_by none"):
        mc.train(rows.assign(patient=np.arange(100) % 10), **WORDS)


@pytest.mark.parametrize("form", ["folder", "object", "hub"])
def test_case_62_a_run_is_scored_only_on_rows_that_it_never_saw(form, hub, logged_in):
    rows = noise(200).assign(site=np.arange(200) % 3)
    run = mc.train(rows, **WORDS)
    run.push_to_hub("tester/model")
    model, flags = {"folder": run.folder, "object": run.model, "hub": "tester/model"}[form], {"discover": False}
    flags |= {"processing_class": run.processing_class} if form == "object" else {}
    audit = mc.audit(model, rows[::-1], **flags).splits["all"]
    assert (audit.n, audit.accuracy) == (40, run.splits["test"].accuracy)
    fixed = mc.repair(model, rows, shortcuts="column:site", split_seed=7, budget=1, max_steps=2, **flags)
    assert on_test(fixed).tolist() == on_test(run).tolist()
    with pytest.raises(mc.InputError, match="trained on these rows"):
        mc.audit(model, rows.drop(on_test(run)), **flags)


def test_case_63_naming_groups_never_changes_the_inputs():
    rows = table(noise()).assign(hospital_id=np.arange(100) % 3, sex=list("fm") * 50)
    plain, grouped = (mc.train(rows, max_steps=1, group_columns=own, **QUICK) for own in (None, ["hospital_id", "sex"]))
    assert grouped.record["dataset"]["input_names"] == plain.record["dataset"]["input_names"]
    assert "these columns are inputs: sex" in (grouped.folder / "README.md").read_text()


def test_case_64_a_made_split_never_takes_an_official_name(hub):
    parts = {
        "train.csv": reviews(),
        "validation.csv": reviews(40, seed=1),
        "test.csv": reviews(40, seed=2).assign(label=""),
    }
    hub.add("tester/reviews", {name: rows.to_csv(index=False) for name, rows in parts.items()}, "dataset")
    mc.train("tester/reviews", output_dir="run", **WORDS)
    card = ModelCard.load("run/README.md")
    assert {one.dataset_split for one in card.data.eval_results} == {"validation", "held out from train for test"}
