"""The margin-control paper's real-data recipes, on small generated copies of the benchmarks and with tiny models."""

import importlib
import io
import json
import logging
import re
import runpy
import sys
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from hf_margctrl.cli import main
from tests import tiny
from tests.data.samples import write_csv
from tests.data.test_hub_datasets import IDENTITIES, host

RECIPES = Path(__file__).parents[2] / "recipes" / "margin_control"
METHODS = ["erm", "sigma-damp", "sigma-stitch", "sd", "marg-log", "jtt", "cnc"]
# The label and attribute of each row of a split. The last row looks like the other class, so no model is perfect.
ROWS = [(0, 0)] * 6 + [(0, 1)] * 4 + [(1, 0)] * 3 + [(1, 1)] * 3
LOOKS = [label for label, _ in ROWS[:-1]] + [0]
ONE_SHORT_TRIAL = ["--search", "random", "--trials", "1", "--seeds", "0", "--num_train_epochs", "1"]


def picture(row):
    file = io.BytesIO()
    Image.new("RGB", (8, 8), (40 + 180 * LOOKS[row],) * 3).save(file, "PNG")
    return file.getvalue()


def write_pictures(folder):
    """The file name, split number, label and attribute of each."""
    folder.mkdir(parents=True)
    rows = [(f"{split}-{row}.png", split, *ROWS[row]) for split in range(3) for row in range(len(ROWS))]
    for number, (name, *_) in enumerate(rows):
        (folder / name).write_bytes(picture(number % len(ROWS)))
    return rows


def comments():
    columns = {"comment_text": [f"a {['good', 'bad'][look]} film" for look in LOOKS]}
    columns["toxicity"] = [0.1 + 0.7 * label for label, _ in ROWS]
    return columns | {name: [float(a == index % 2) for _, a in ROWS] for index, name in enumerate(IDENTITIES)}


def waterbirds_original(folder, hub):
    write_csv(folder / "metadata.csv", [["img_filename", "split", "y", "place"], *write_pictures(folder)])
    return ["--data_dir", str(folder)]


def celeba_original(folder, hub):
    rows = write_pictures(folder / "img_align_celeba")
    lines = "".join(f"{name} {2 * blond - 1:2} {2 * male - 1:2}\n" for name, _, blond, male in rows)
    (folder / "list_attr_celeba.txt").write_text(f"{len(rows)}\nBlond_Hair Male\n{lines}")
    (folder / "list_eval_partition.txt").write_text("".join(f"{name} {split}\n" for name, split, *_ in rows))
    return ["--data_dir", str(folder)]


def celeba_hub(folder, hub):
    images = [{"bytes": picture(row), "path": None} for row in range(len(ROWS))]
    columns = {"image": images, "Blond_Hair": [bool(y) for y, _ in ROWS], "Male": [bool(a) for _, a in ROWS]}
    host(hub, "flwrlabs/celeba", columns, ["train", "valid", "test"], {"image": datasets.Image()})
    return []


def civilcomments_original(folder, hub):
    columns = comments()
    rows = [[split, *row] for split in ("train", "val", "test") for row in zip(*columns.values(), strict=True)]
    write_csv(folder / "all_data_with_identities.csv", [["split", *columns], *rows])
    return ["--data_dir", str(folder)]


def civilcomments_hub(folder, hub):
    host(hub, "pietrolesci/civilcomments-wilds", comments())
    return []


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    image = tiny.save_image_backbone(tmp_path_factory.mktemp("image"))
    text = tiny.save_text_backbone(tmp_path_factory.mktemp("text"))
    return {"waterbirds": image, "celeba": image, "civilcomments": text}


@pytest.fixture
def flags_for(tmp_path, hub, models):
    """Generate a copy of a benchmark, and return the flags that read it with a tiny model."""

    def flags_for(layout):
        model = models[layout.__name__.partition("_")[0]]
        return [*layout(tmp_path / "data", hub), "--model", model, "--output_dir", str(tmp_path / "out")]

    return flags_for


@pytest.fixture
def run(tmp_path, monkeypatch, real_plots):
    """Run a recipe, and return the numbers beside its figure."""
    monkeypatch.syspath_prepend(RECIPES)

    def run(recipe, *flags):
        importlib.import_module(recipe).main(list(map(str, flags)))
        with Image.open(tmp_path / "out" / f"{recipe}.png") as image:
            image.verify()
        return pd.read_csv(tmp_path / "out" / f"{recipe}.csv")

    return run


@pytest.mark.parametrize(
    "layout", [waterbirds_original, celeba_original, celeba_hub, civilcomments_original, civilcomments_hub]
)
def test_tables_1_and_2(layout, flags_for, tmp_path):
    config = RECIPES / "configs" / f"{layout.__name__.partition('_')[0]}.yaml"
    assert main(["sweep", "--config", str(config), *flags_for(layout), *ONE_SHORT_TRIAL]) == 0
    results = json.loads((tmp_path / "out" / "results.json").read_text(encoding="utf-8"))
    assert [trial["error"] for trial in results["trials"]] == [None] * len(METHODS)
    table = pd.read_csv(tmp_path / "out" / "table.csv")
    expected = [(method, rule, "test") for method in METHODS for rule in ("worst-group", "label-balanced")]
    assert list(zip(table.method, table.rule, table.split, strict=True)) == expected
    assert table.worst_group_accuracy_mean.between(0, 1).all()
    assert table.command.str.contains("--balance none").all()


def test_the_tables_command_has_every_cell_at_both_sizes(flags_for, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(RECIPES)
    monkeypatch.delitem(sys.modules, "tasks", raising=False)
    tables, flags = importlib.import_module("tables"), flags_for(civilcomments_original)
    (tmp_path / "civilcomments").mkdir()
    rows = pd.DataFrame(tiny.reviews(2200)).rename(columns={"topic": "religion"})
    rows.assign(text=rows["text"] + rows.index.map(" {}".format)).to_csv(
        tmp_path / "civilcomments/religion.csv", index=False
    )
    short = ["--tasks", "civilcomments", "--seeds", "0", "--trials", "1", "--max_steps", "2", "--eval_strategy", "no"]
    tables.main([*short, *flags[2:], "--data_root", str(tmp_path), "--train_layers", "1"])
    tables.main([*short, *flags, "--size", "full", "--search", "random"])
    lines = [line.split("|")[2:-1] for line in capsys.readouterr().out.splitlines() if re.match(r"\|[A-Z]", line)]
    assert np.array(lines, dtype=float).shape == (2 * len(METHODS), 6)


def test_erm_curves_show_that_only_the_large_rate_learns(run, flags_for):
    rates = ["--large", 0.05, 1e-4, "--small", 1e-9, 0]
    curves = run("erm_curves", *flags_for(waterbirds_original), "--freeze_backbone", "--num_train_epochs", 8, *rates)
    assert curves.groupby(["learning_rate", "split", "group"]).size().tolist() == [8] * (2 * 2 * 4)
    loss = curves.query("split == 'train' and group == 'landbird, place=land'").groupby("learning_rate").log_loss
    assert loss.last()[0.05] < loss.first()[0.05]
    assert loss.last()[1e-9] == pytest.approx(loss.first()[1e-9], abs=1e-4)


def test_erm_curves_on_text_with_overlapping_groups(run, flags_for):
    config = RECIPES / "configs" / "civilcomments.yaml"
    curves = run("erm_curves", "--config", config, *flags_for(civilcomments_original), "--num_train_epochs", 2)
    assert curves.group.nunique() == 16


def test_sensitivity_keeps_each_pairs_own_score_and_marks_a_divergence(run, tmp_path):
    data = ["--dataset", "linear", "--dataset_config", "n=200,d=4", "--model", "linear", "--seeds", 0]
    space = ["--loss", "erm", "sd", "--space", "learning_rate=1e-9,0.1,1e38", "weight_decay=0", "target_margin=0,1"]
    scores = run("sensitivity", *data, *space, "--output_dir", tmp_path / "out").set_index(["learning_rate", "method"])
    assert scores.score[0.1].to_dict() == {"ERM": 1, "SD": 1}
    assert scores.score[1e-9].max() < 0.5
    assert np.isnan(scores.score[1e38, "SD"])


def test_sensitivity_on_celeba(run, flags_for):
    reduced = ["--freeze_backbone", "--num_train_epochs", 1, "--loss", "erm", "--space", "learning_rate=1e-3"]
    scores = run("sensitivity", *flags_for(celeba_hub), *reduced)
    assert scores.dropna().weight_decay.tolist() == [1e-4, 1e-3, 1e-2, 1e-1]


def test_time_per_epoch_counts_first_stages_apart(run, flags_for):
    flags = [*flags_for(waterbirds_original), "--loss", "erm", "jtt", "cnc", "--num_train_epochs", 1, "--rounds", 1]
    seconds = run("time_per_epoch", *flags).set_index("method")
    assert seconds.first_stage.astype(bool).to_dict() == {"ERM": False, "JTT": True, "CnC": True}


@pytest.mark.parametrize("layout", [celeba_original, celeba_hub])
def test_the_gallery_shows_each_mistake_over_its_label(layout, run, flags_for, tmp_path):
    key = run("gallery", *flags_for(layout), "--num_train_epochs", 1)
    validation = json.loads((tmp_path / "out" / "results.json").read_text(encoding="utf-8"))["splits"]["validation"]
    assert len(key) == round(len(ROWS) * (1 - validation["accuracy"])) > 0
    assert (key.label != key.prediction).all()
    sheet = np.asarray(Image.open(tmp_path / "out" / "gallery.png"))
    for index, (row_id, label) in enumerate(zip(key.row_id, key.label, strict=True)):
        row = int(row_id.removesuffix(".png").rpartition("-")[2])
        cell = sheet[6 + index // 10 * 148 :, 6 + index % 10 * 134 :]
        assert (cell[60, 60, 0], cell[135, 60, 0]) == (40 + 180 * LOOKS[row], 255 * (label == "blond"))


def test_a_script_refuses_bad_input_with_one_message(run, monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger("hf_margctrl"), "handlers", [])  # the script's own is removed afterwards
    monkeypatch.setattr("transformers.logging.set_verbosity_error", lambda: None)
    monkeypatch.setattr("sys.argv", ["gallery.py", "--dataset", "linear", "--dataset_config", "n=50,d=4"])
    with pytest.raises(SystemExit, match="2"):
        runpy.run_path(str(RECIPES / "gallery.py"), run_name="__main__")
    assert "needs a --dataset of images" in capsys.readouterr().err
