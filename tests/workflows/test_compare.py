import json
import subprocess
import sys

import pandas as pd
import pytest

from hf_margctrl.cli import main
from tests import tiny


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def audit(tmp_path):
    def audited(name, n_wrong, *, n_rows=400, groups=("place",)):
        """Four equal groups. The mistakes are all in that of cats on land."""
        rows = [
            {
                "label": ["cat", "dog"][row % 2],
                "prediction": "dog" if row % 2 or (row % 4 == 0 and row < 4 * n_wrong) else "cat",
                "place": ["land", "water"][row % 4 // 2],
                "camera": f"c{row % 3}",
            }
            for row in range(n_rows)
        ]
        flags = ["--predictions", tiny.write_csv(tmp_path / f"{name}.csv", rows), "--output_dir", name]
        assert main(["audit", *flags, *(["--group_columns", *groups] if groups else [])]) == 0
        return name

    return audited


def compared(tmp_path, *arguments):
    assert main(["compare", *arguments]) == 0
    return json.loads((tmp_path / "runs/compare/results.json").read_text())


def test_each_run_is_compared_with_the_first(tmp_path, audit, capsys):
    results = compared(tmp_path, audit("old", 40), audit("new", 10, groups=()), audit("same", 39))

    old, new, same = results["runs"]
    assert [run["scores"]["worst_group_accuracy"] for run in results["runs"]] == [0.6, 0.9, 0.61]
    assert old["difference"] is None
    assert new["difference"]["value"] == pytest.approx(0.3)
    assert new["difference"]["interval"] == pytest.approx([0.21, 0.39], abs=0.01)  # 1.96 * sqrt(0.3 * 0.7 / 100)
    assert same["difference"]["interval"][0] < 0
    printed = capsys.readouterr().out
    assert "new against old: worst-group accuracy +30.0 points" in printed
    assert printed.count(": better") == printed.count("no clear difference") == 1


def test_without_groups_it_compares_the_worst_class_and_imports_no_torch(tmp_path, audit):
    code = "import sys; from hf_margctrl.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    runs = [audit("old", 4, n_rows=40, groups=()), audit("new", 2, n_rows=40, groups=())]
    done = subprocess.run([sys.executable, "-c", code, "compare", *runs], capture_output=True, text=True, check=True)

    assert "worst-class accuracy +10.0 points" in done.stdout
    assert "only a large difference can show" in done.stdout


def test_a_training_run_and_an_audit_of_it_agree(tmp_path):
    tiny.train(tmp_path / "run", "--dataset_config", "n=200,d=10", "--max_steps", "4")
    assert main(["audit", "--predictions", "run", "--output_dir", "audited"]) == 0

    assert compared(tmp_path, "run", "audited")["runs"][1]["difference"]["interval"] == [0, 0]
    assert "selected on these rows" in compared(tmp_path, "run", "run", "--split", "validation")["warnings"][0]


@pytest.mark.parametrize(
    ("wrong", "expected"),
    [
        ([10], ["run-10 is better than old on the worst group", "It gains 7.5 points of average accuracy"]),
        ([70], ["run-70 is worse than old", "scores 30.0% against 60.0%", "It gives up 7.5 points"]),
        ([39], ["run-39 cannot be told apart from old"]),
        ([10, 39], ["1 of 2 runs is clearly better than old", "run-39 cannot be told apart from old"]),
    ],
)
def test_the_report_gives_the_verdict_and_its_price_and_no_path(tmp_path, audit, wrong, expected):
    compared(tmp_path, str(tmp_path / audit("old", 40)), *(audit(f"run-{count}", count) for count in wrong))
    page = (tmp_path / "runs/compare/report.html").read_text(encoding="utf-8")
    assert [text for text in expected if text not in page] == []
    assert str(tmp_path) not in page


def test_runs_with_other_groups_are_scored_by_the_firsts(tmp_path, audit):
    results = compared(tmp_path, audit("old", 40), audit("regrouped", 10, groups=["camera"]))
    assert [run["scores"]["worst_group_accuracy"] for run in results["runs"]] == [0.6, 0.9]
    assert "regrouped has other groups (camera)" in results["warnings"][0]


def test_runs_whose_groups_changed_their_made_splits_meet_on_the_rows_that_both_held_out(tmp_path, capsys):
    frame = tiny.vector_dataset(403).to_pandas()
    frame.to_parquet("rows.parquet")
    frame.assign(label=frame["label"].sample(frac=1, random_state=0).to_numpy()).to_parquet("other.parquet")
    for name, flags in {
        "plain": [],
        "grouped": ["--group_columns", "place"],
        "other": ["--dataset", "other.parquet"],
    }.items():
        tiny.train(tmp_path / name, "--dataset", "rows.parquet", "--max_steps", 2, "--discover", "false", *flags)
    plain, grouped = (
        pd.read_parquet(f"{name}/predictions.parquet").query("split == 'test'") for name in ("plain", "grouped")
    )
    both = plain.merge(grouped, on=["row_id", "label"])
    assert 60 < len(both) < len(plain)

    runs = compared(tmp_path, "plain", "grouped")["runs"]
    assert f"compared on the {len(both)}" in capsys.readouterr().out
    for run, column in zip(runs, ("prediction_x", "prediction_y"), strict=True):
        expected = (both[column] == both["label"]).groupby([both["label"], both["place"]]).mean()
        assert [group["accuracy"] for group in run["scores"]["groups"]] == pytest.approx(expected.tolist())
    assert main(["compare", "plain", "other"]) == 2


def test_refusals(audit, capsys):
    base = audit("base", 10)
    for arguments, message in [
        ([base], "two or more runs"),
        ([base, "nowhere"], "nowhere has no results.json"),
        ([base, audit("shorter", 10, n_rows=200)], "did not score the same rows"),
        ([base, base, "--split", "test"], "Valid choices: all"),
        ([base, base, "--output_dir", base], "would be lost"),
    ]:
        assert main(["compare", *arguments]) == 2
        assert message in capsys.readouterr().err
