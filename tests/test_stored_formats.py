"""What a release stored must open in every later one. The files in `formats/` are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from hf_margctrl import load_model, load_result
from hf_margctrl.cli import main
from hf_margctrl.report.hub.cards import write_card
from hf_margctrl.report.page import write_report
from hf_margctrl.results.stored import read_predictions, read_results

DATA = ["--dataset_config", "n=40,d=4,rho=0.7", "--max_steps", "6", "--eval_steps", "3"]
TRAIN = [*DATA, "--loss", "sd", "--save_steps", "3"]
SWEEP = [*DATA, "--loss", "sd", "--trials", "2", "--seeds", "0"]


@pytest.fixture(params=sorted((Path(__file__).parent / "formats").iterdir()), ids=lambda path: path.name)
def stored(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "stored"))


def test_a_finished_run_opens(stored):
    run = stored / "finished"
    results = read_results(run)
    for name, split in read_predictions(run).items():
        summary = split.summary()
        assert summary["fingerprint"] == results["splits"][name]["fingerprint"]
        assert summary["worst_group_accuracy"] == results["splits"][name]["worst_group_accuracy"]
    assert torch.equal(load_model(run).classifier.weight, load_file(run / "model.safetensors")["classifier.weight"])
    write_card(run, results)
    assert "worst_group_accuracy" in (run / "README.md").read_text(encoding="utf-8")


def test_a_run_of_auto_keeps_its_verdict_and_shortcuts(stored):
    run = stored / "auto"
    results = read_results(run)
    write_card(run, results)
    write_report(run, results, read_predictions(run))
    card, page = ((run / name).read_text(encoding="utf-8") for name in ("README.md", "report.html"))
    assert results["auto"]["reason"] in card and results["auto"]["reason"] in page
    assert f"{results['shortcuts']['tried']} candidates" in card
    assert f"{100 * results['verdict']['chosen']['accuracy']:.1f}%" in page


def test_somebody_elses_report_is_kept(stored):
    (stored / "report.html").write_text("mine")
    for _ in range(2):
        assert main(["compare", str(stored / "finished"), str(stored / "finished"), "--output_dir", str(stored)]) == 0
    assert [path.read_text() for path in stored.glob("report-*")] == ["mine"]


def test_an_unfinished_run_is_not_mixed_with_other_presets_and_its_checkpoint_loads(stored, capsys):
    run = stored / "unfinished"
    assert main(["train", *TRAIN, "--output_dir", str(run)]) == 2
    assert "load_model" in capsys.readouterr().err
    weights = load_file(run / "checkpoint-3/model.safetensors")
    assert torch.equal(load_model(run / "checkpoint-3").classifier.weight, weights["classifier.weight"])


def test_a_sweep_keeps_its_trials(stored, capsys):
    before = read_results(stored / "sweep")
    assert main(["sweep", *SWEEP, "--output_dir", str(stored / "sweep")]) == 2
    assert "each winner's command" in capsys.readouterr().err
    assert load_result(stored / "sweep").record["trials"] == before["trials"] != []


def test_a_later_format_is_refused(stored, capsys):
    path = stored / "finished/results.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 1000}))
    assert main(["push", str(path.parent)]) == 2
    assert "Upgrade hf-margctrl" in capsys.readouterr().err
