"""`hf-margctrl audit --predictions`, and all of an audit that does not depend on a model."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from huggingface_hub import ModelCard

from hf_margctrl.cli import main
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.stored import write_predictions, write_results
from tests.hub_rules import metadata_errors
from tests.hub_stand_in import USER

BIRDS = {
    "label": ["duck"] * 4 + ["crow"] * 4,
    "place": ["water", "water", "land", "land"] * 2,
    "pred": ["duck", "duck", "duck", "crow", "crow", "crow", "crow", "crow"],
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def audit(columns, *flags):
    pd.DataFrame(columns).to_csv("rows.csv", index=False)
    return main(["audit", "--predictions", "rows.csv", *flags])


def results(folder="runs/audit"):
    return json.loads(Path(folder, "results.json").read_text())


def test_scores_each_group_without_importing_torch():
    pd.DataFrame(BIRDS).to_csv("rows.csv", index=False)
    script = (
        "import sys; from hf_margctrl.cli import main;"
        "assert main('audit --predictions rows.csv --group_columns place --output_dir out'.split()) == 0;"
        "assert not {'torch', 'transformers', 'datasets'} & set(sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert "Worst group: duck, place=land (2 rows)" in printed
    split = results("out")["splits"]["all"]
    assert (split["accuracy"], split["worst_group_accuracy"]) == (7 / 8, 0.5)
    assert pd.read_parquet("out/predictions.parquet")["prediction"].tolist() == BIRDS["pred"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--group_columns", "place", "--fail_under", "0.5"], 0, ""),
        (["--group_columns", "place", "--fail_under", "0.6"], 3, "worst-group accuracy is 0.5000 (duck, place=land"),
        (["--fail_under", "0.8"], 3, "worst-class accuracy is 0.7500"),
    ],
)
def test_the_gate_sets_the_exit_status_after_storing_the_result(capsys, flags, status, message):
    assert audit(BIRDS, *flags) == status
    assert message in capsys.readouterr().err
    assert results()["kind"] == "audit"


def test_scores_the_test_split_unless_another_is_named():
    rows = BIRDS | {"split": ["dev", "test"] * 4}
    assert audit(rows) == 0
    assert results()["splits"]["test"]["accuracy"] == 0.75
    assert audit(rows, "--split", "val") == 0
    assert results()["splits"]["validation"]["accuracy"] == 1.0


def test_unlabelled_rows_are_left_out_and_reported():
    assert audit({"label": [0, 1, -1, 2], "pred": [0, 1, None, 0]}) == 0
    assert results()["splits"]["all"]["n"] == 3
    assert results()["dataset"]["skipped_rows"] == {"unlabelled": 1}


def test_overlapping_flags_count_a_row_in_each_group():
    rows = {"label": [1] * 4, "pred": [1, 0, 0, 1], "A": [1, 1, 0, 0], "B": [0, 1, 1, 0]}
    assert audit(rows, "--group_columns", "A", "B", "--group_mode", "overlap") == 0
    split = results()["splits"]["all"]
    assert ([group["accuracy"] for group in split["groups"]], split["accuracy"]) == ([0.5, 0.0], 0.5)


def test_probabilities_of_two_classes_are_cut_at_one_half():
    assert audit({"label": [0, 0, 1, 1], "pred": [0.1, 0.7, 0.51, 1.0]}) == 0
    assert results()["splits"]["all"]["accuracy"] == 0.75


def test_ids_in_the_wrong_order_are_refused_and_a_map_mends_them(capsys):
    rows = {"label": ["a", "b", "c"], "pred": [1, 2, 0]}
    assert audit(rows) == 2
    assert "--label_map 0=c 1=a 2=b" in capsys.readouterr().err
    assert audit(rows, "--label_map", "1=a", "2=b", "0=c") == 0
    assert (results()["splits"]["all"]["accuracy"], results()["splits"]["all"]["warnings"]) == (1.0, [])


@pytest.mark.parametrize("source", ["run", "run/predictions.parquet"])
def test_reads_a_runs_own_predictions_and_can_regroup_them(source):
    logits = np.array([[2.0, 0], [0, 1], [0, 3], [0, 3]])
    stored = SplitPredictions(
        row_ids=pa.array(list("abcd")),
        labels=np.array([0, 0, 1, 1]),
        predictions=logits.argmax(axis=1),
        logits=logits,
        label_names=["pos", "neg"],
        group_columns={"place": pa.array(list("xyxy")), "light": pa.array(list("dddd"))},
    )
    write_predictions(Path("run"), {"validation": stored, "test": stored})
    assert main(["audit", "--predictions", source]) == 0
    assert results()["splits"] == {"test": stored.summary()}
    assert main(["audit", "--predictions", source, "--group_columns", "light"]) == 0
    assert results()["splits"]["test"]["worst_group_accuracy"] == 0.5


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, ["--model", "some/model"], "either --model"),
        ({}, ["--fail_under", "80"], "such as 0.8"),
        ({}, ["--group_columns", "plaec"], "Did you mean 'place'"),
        ({}, ["--split", "test"], "Unknown split 'test'"),
        ({}, ["--prediction_column", "label"], "'label' is the label"),
        ({}, ["--dataset", "waterbirds"], "Leave out --dataset"),
        ({}, ["--model_card", "missing/README.md"], "does not exist"),
        ({"place": [*"aaaabbb", None]}, ["--group_columns", "place"], "'place' has 1 missing row"),
        ({"pred": ["duck"] * 7 + [None]}, [], "no prediction in 1 of the rows (data row 8)"),
        ({"pred": ["duck", "raven"] * 4}, [], "--label_map raven=crow"),
        ({"pred": [-1.5, 2.5] * 4}, [], "holds scores"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(capsys, change, flags, message):
    assert audit(BIRDS | change, *flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("runs").exists()


def test_earlier_results_are_protected(capsys):
    assert [audit(BIRDS, "--output_dir", "out", *more) for more in ([], [], ["--overwrite_output_dir"])] == [0, 2, 0]
    write_results(Path("trained"), {"kind": "train"})
    assert audit(BIRDS, "--output_dir", "trained", "--overwrite_output_dir") == 2
    assert "holds a training run" in capsys.readouterr().err


CARD = """---
license: mit
model-index:
- name: birds
  results:
  - task: {type: image-classification}
    dataset: {type: other/data, name: Other}
    metrics: [{type: f1, value: 0.25}]
---
# My own words
"""


def scores(card):
    return sorted((score.metric_type, score.metric_value) for score in ModelCard(card).data.eval_results)


def test_scores_join_a_cards_own_and_replace_an_earlier_audits():
    Path("README.md").write_text(CARD)
    assert audit(BIRDS | {"pred": BIRDS["label"]}, "--group_columns", "place", "--model_card", "README.md") == 0
    assert audit(BIRDS, "--group_columns", "place", "--model_card", ".") == 0
    card = Path("README.md").read_text()
    assert scores(card) == [
        ("accuracy", 0.875),
        ("f1", 0.25),
        ("label_balanced_accuracy", 0.875),
        ("worst_class_accuracy", 0.75),
        ("worst_group_accuracy", 0.5),
    ]
    assert card.endswith("---\n# My own words\n") and "license: mit" in card and not metadata_errors(card)


@pytest.mark.parametrize("files", [{"README.md": CARD}, {"README.md": "No metadata."}, {}])
def test_a_card_on_the_hub_is_updated_there(hub, logged_in, files):
    repo = hub.add(f"{USER}/birds", files)
    assert audit(BIRDS, "--group_columns", "place", "--model_card", f"{USER}/birds") == 0
    assert ("worst_group_accuracy", 0.5) in scores(repo.files["README.md"].decode())


def test_a_card_that_cannot_be_updated_is_refused_before_the_audit(hub, logged_in, capsys):
    hub.add("someone/birds", {"README.md": CARD})
    Path("README.md").write_text("---\nmodel-index: 3\n---\n")
    assert [audit(BIRDS, "--model_card", card) for card in ("someone/birds", "README.md")] == [2, 2]
    first, second = capsys.readouterr().err.splitlines()
    assert "may not write" in first and "metadata is not valid" in second
    assert not Path("runs").exists()


def test_taxinli_by_negation_agrees_with_pandas(shared_data):
    path, model = shared_data / "taxinli/taxinli10k_MNLIDev.tsv", "aloxatel/bert-base-mnli"
    flags = ["--predictions", str(path), "--prediction_column", model, "--group_columns", "negation_logic"]
    assert main(["audit", *flags]) == 0
    rows = pd.read_csv(path, sep="\t")
    expected = (rows[model] == rows["label"]).groupby([rows["label"], rows["negation_logic"]]).mean()
    assert [group["accuracy"] for group in results()["splits"]["all"]["groups"]] == pytest.approx(expected.tolist())
