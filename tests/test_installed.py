"""The built wheel, installed away from the checkout, has every file that it needs."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.processes import python

CHECKOUT = Path(__file__).resolve().parents[1]
USE = """
import sys
from importlib.metadata import distribution
import evaluate, hf_margctrl

assert hf_margctrl.__file__.startswith(sys.argv[1]), hf_margctrl.__file__
metric = evaluate.load(hf_margctrl.WORST_GROUP_METRIC)
assert metric.compute(predictions=[0, 1], references=[0, 0], groups=["a", "a"])["worst_group_accuracy"] == 0.5
command = distribution("hf-margctrl").entry_points["hf-margctrl"].load()
sys.exit(command(["train", "--loss", "sd", "--max_steps", "5", "--output_dir", "run"]))
"""


def test_the_wheel_trains_and_has_the_metric(tmp_path):
    def tool(*arguments):
        subprocess.run([sys.executable, "-m", *map(str, arguments)], cwd=tmp_path, check=True)

    # A copy, so that the build leaves nothing in the checkout and reuses nothing from an earlier one.
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(CHECKOUT / "hf_margctrl", source / "hf_margctrl", ignore=shutil.ignore_patterns("__pycache__"))
    for path in CHECKOUT.iterdir():
        if path.is_file():
            shutil.copy(path, source)
    tool("build", "--wheel", "--no-isolation", "--outdir", "dist", source)
    tool(
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-compile",
        "--target",
        site,
        *(tmp_path / "dist").glob("*.whl"),
    )

    def files_in(package):
        return {path.relative_to(package) for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"}

    assert files_in(site / "hf_margctrl") == files_in(source / "hf_margctrl")
    python("-c", USE, site, cwd=tmp_path, PYTHONPATH=str(site))
    assert (tmp_path / "run/model.safetensors").is_file()
    assert "worst_group_accuracy" in (tmp_path / "run/README.md").read_text(encoding="utf-8")
