"""Installed away from the checkout, from a built wheel or a git URL, the package has every file that it needs."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

from hf_margctrl import load_result
from tests import tiny
from tests.processes import python

CHECKOUT = Path(__file__).resolve().parents[1]
USE = """
import sys
from importlib.metadata import distributions
import evaluate, hf_margctrl

assert hf_margctrl.__file__.startswith(sys.argv[1]), hf_margctrl.__file__
metric = evaluate.load(hf_margctrl.WORST_GROUP_METRIC)
assert metric.compute(predictions=[0, 1], references=[0, 0], groups=["a", "a"])["worst_group_accuracy"] == 0.5
(installed,) = distributions(name="hf-margctrl", path=[sys.argv[1]])
command = installed.entry_points["hf-margctrl"].load()
for flags in (
    "audit --model model --group_columns topic --output_dir audit",
    "repair --model model --shortcut column:topic --freeze_backbone --max_steps 2 --output_dir repaired",
    "predict --model repaired --output_file predicted.csv",
):
    assert command([*flags.split(), "--dataset", "reviews.csv"]) == 0, flags
"""


def run(folder, *command):
    subprocess.run(list(map(str, command)), cwd=folder, check=True)


def built_wheel(source):
    run(source.parent, sys.executable, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check", source)
    (wheel,) = source.glob("dist/*.whl")
    return wheel


def git_url(source):
    """With the project's .gitignore, which must not hide a file that the package needs."""
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init", "--quiet"], ["add", "."], [*author, "commit", "--quiet", "--message", "Release"]):
        run(source, "git", *step)
    return f"git+{source.as_uri()}"


def installed(requirement, site):
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--no-cache-dir"]
    run(site.parent, sys.executable, "-m", "pip", "install", *offline, "--target", site, requirement)
    return site


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def test_it_audits_repairs_and_predicts_on_a_csv(tmp_path):
    # A copy, so that the build leaves nothing in the checkout and reuses nothing from an earlier one.
    source = tmp_path / "source"
    shutil.copytree(CHECKOUT / "hf_margctrl", source / "hf_margctrl", ignore=shutil.ignore_patterns("__pycache__"))
    for path in CHECKOUT.iterdir():
        if path.is_file() and path.name != ".git":
            shutil.copy(path, source)
    from_git, site = (
        installed(git_url(source), tmp_path / "from_git"),
        installed(built_wheel(source), tmp_path / "site"),
    )
    # The two are the same to the byte, script included, so running one proves both.
    assert files_in(from_git / "hf_margctrl") == files_in(site / "hf_margctrl") == files_in(source / "hf_margctrl")
    assert files_in(from_git / "bin") == files_in(site / "bin") != {}

    tiny.write_csv(tmp_path / "reviews.csv", rows := tiny.reviews(40))
    tiny.text_model(names=["neg", "pos"]).save_pretrained(tmp_path / "model")
    tiny.tokenizer().save_pretrained(tmp_path / "model")
    python("-c", USE, site, cwd=tmp_path, PYTHONPATH=str(site))
    assert sum(group.n for group in load_result(tmp_path / "audit").splits["all"].groups) == len(rows)
    assert "## Verdict" in (tmp_path / "repaired/README.md").read_text(encoding="utf-8")
    predicted, expected = (
        pd.read_csv(tmp_path / "predicted.csv"),
        load_result(tmp_path / "repaired").predict(pd.DataFrame(rows)),
    )
    pd.testing.assert_frame_equal(predicted[expected.columns], expected, check_dtype=False, atol=1e-4)
