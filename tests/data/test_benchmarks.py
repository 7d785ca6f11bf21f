"""The named benchmarks, from their original layouts."""

import json
from pathlib import Path

import numpy as np
import pytest

from hf_margctrl.data.benchmarks import BENCHMARKS
from hf_margctrl.data.benchmarks.linear import generate_linear
from hf_margctrl.errors import InputError
from tests.data.samples import classes, column, group_sizes, load, sizes, write_csv, write_images

IDENTITIES = ["male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white"]


def test_the_linear_generator_follows_the_equation():
    x, y, z = generate_linear(n=20_000, d=5, rho=0.8, scale=3)
    np.testing.assert_array_equal(x[:, :2], np.column_stack([3 * z, y]))
    assert (np.mean(z == y), y.mean(), x[:, 2:].mean(), x[:, 2:].std()) == pytest.approx((0.8, 0, 0, 1), abs=0.02)


@pytest.mark.parametrize(("config", "d", "rho"), [(None, 300, 0.9), ("d=8, rho=0.6", 8, 0.6)])
def test_linear_is_the_default_and_flips_its_shortcut_in_test(config, d, rho):
    task = load(dataset_config=config)
    for split, agreement in {"train": rho, "validation": rho, "test": 0.1}.items():
        x = np.array(column(task, split, "inputs"))
        y, z = np.array(classes(task, split), dtype=int), np.array(column(task, split, "shortcut"), dtype=int)
        assert x.shape == (1000, d)
        np.testing.assert_array_equal(x[:, :2], np.column_stack([10 * z, y]))
        assert np.mean(y == z) == pytest.approx(agreement, abs=0.04)
    assert (task.default_model, task.warnings) == ("linear", [])


def test_none_hides_a_benchmarks_groups():
    assert load(dataset_config="d=2", group_columns=["none"]).attributes("train") is None


@pytest.mark.parametrize(
    ("dataset", "flags", "message"),
    [
        ("linear", {"dataset_config": "roh=1"}, "Did you mean 'rho'"),
        ("linear", {"dataset_config": "n=many"}, "as in n=1000"),
        ("linear", {"dataset_config": "rho=2"}, "from 0 to 1"),
        ("waterbird", {}, "Did you mean 'waterbirds'"),
        ("hatexplain", {}, "--data_dir"),
        ("celeba", {"data_dir": Path(__file__).parent}, "has no list_attr_celeba"),
        ("./reviews.csv", {}, "no file or folder"),
    ],
)
def test_refusals(dataset, flags, message):
    with pytest.raises(InputError, match=message):
        load(dataset, **flags)


def test_waterbirds_layout(tmp_path):
    folder = write_images(tmp_path / "waterbird_complete95_forest2water2", [f"001.Gull/{n}.jpg" for n in range(6)])
    rows = [[n, f"001.Gull/{n}.jpg", n % 2, n // 2, int(n == 4), "/o/ocean/1.jpg"] for n in range(6)]
    write_csv(folder / "metadata.csv", [["img_id", "img_filename", "y", "split", "place", "place_filename"], *rows])
    task = load("waterbirds", data_dir=tmp_path)
    assert group_sizes(task, "test") == {("landbird", "water"): 1, ("waterbird", "land"): 1}
    assert column(task, "test", "image")[0] == {"bytes": None, "path": str(folder / "001.Gull/4.jpg")}


@pytest.mark.parametrize("suffix", ["txt", "csv"])
def test_celeba_layouts(tmp_path, suffix):
    rows = [[f"{n:06}.jpg", 1, 1 if n % 2 else -1, 1 if n == 4 else -1] for n in range(6)]
    partitions = [[row[0], n // 2] for n, row in enumerate(rows)][::-1]
    write_images(tmp_path / "img_align_celeba", [row[0] for row in rows])
    if suffix == "csv":
        write_csv(tmp_path / "list_attr_celeba.csv", [["image_id", "Bald", "Blond_Hair", "Male"], *rows])
        write_csv(tmp_path / "list_eval_partition.csv", [["image_id", "partition"], *partitions])
    else:
        lines = "".join("{} {:2} {:2} {:2}\r\n".format(*row) for row in rows)
        (tmp_path / "list_attr_celeba.txt").write_text(f"6\r\nBald Blond_Hair Male \r\n{lines}")
        (tmp_path / "list_eval_partition.txt").write_text("".join(f"{name} {part}\n" for name, part in partitions))
    task = load("celeba", data_dir=tmp_path)
    assert sizes(task) == {"train": 2, "validation": 2, "test": 2}
    assert group_sizes(task, "test") == {("not blond", "male"): 1, ("blond", "female"): 1}


def test_civilcomments_layout(tmp_path):
    rows = [
        [f"{split} {toxicity}", toxicity, split, male, 0.5, *[0.49] * 5, ""]
        for split in ("train", "val", "test")
        for toxicity, male in [(0.49, 0.0), (0.5, 1.0)]
    ]
    write_csv(tmp_path / "all_data_with_identities.csv", [["comment_text", "toxicity", "split", *IDENTITIES], *rows])
    task = load("civilcomments", data_dir=tmp_path)
    attributes = task.attributes("validation")
    assert classes(task, "validation") == ["non-toxic", "toxic"]
    assert attributes.cells == [{name: "1"} for name in IDENTITIES]
    assert (attributes.rows.tolist(), attributes.members.tolist()) == ([0, 1, 1], [1, 0, 1])


def test_multinli_layout_with_and_without_the_published_split(tmp_path):
    pairs = [("No, it is.", "contradiction"), ("unsure", "-"), ("I know not of no-one", "entailment")]
    for name in ("train", "dev_matched", "dev_mismatched"):
        lines = [json.dumps({"sentence1": name, "sentence2": text, "gold_label": label}) for text, label in pairs]
        (tmp_path / f"multinli_1.0_{name}.jsonl").write_text("\n".join(lines))
    task = load("multinli", data_dir=tmp_path)
    assert group_sizes(task, "test") == {("contradiction", "yes"): 1, ("entailment", "no"): 1}
    assert (column(task, "test", "text"), task.skipped_rows) == (["dev_mismatched"] * 2, {"unlabelled": 3})

    header, rows = ["", "gold_label", "split"], [[0, 0, 2], [2, 1, 1], [3, 0, 0], [5, 1, 0], [6, 0, 1], [8, 1, 2]]
    write_csv(tmp_path / "metadata_random.csv", [header, *rows])
    assert column(load("multinli", data_dir=tmp_path), "test", "text") == ["train", "dev_mismatched"]
    write_csv(tmp_path / "metadata_random.csv", [header, *rows[::-1]])
    with pytest.raises(InputError, match="are not those of"):
        load("multinli", data_dir=tmp_path)


def test_real_waterbirds_has_the_published_groups(shared_data, monkeypatch):
    monkeypatch.setattr("hf_margctrl.data.modalities.image.image_fault", lambda content: None)  # 6 s of decoding
    task = load("waterbirds", data_dir=shared_data / "waterbirds")
    published = {"train": [3498, 184, 56, 1057], "validation": [467, 466, 133, 133], "test": [2255, 2255, 642, 642]}
    assert {split: [n for _, n in sorted(group_sizes(task, split).items())] for split in task.splits} == published


def test_real_hatexplain_is_split_the_same_whatever_the_groups(shared_data):
    task = load("hatexplain", data_dir=shared_data / "hatexplain")
    whole = {
        ("normal", "none"): 5873,
        ("normal", "targeted"): 1945,
        ("abusive", "none"): 1756,
        ("abusive", "targeted"): 10_535,
    }
    assert group_sizes(task, "test") == {group: round(size * 0.2) for group, size in whole.items()}
    by_race = load("hatexplain", data_dir=shared_data / "hatexplain", group_columns=["Race"])
    assert column(by_race, "test", "row_id") == column(task, "test", "row_id")


@pytest.mark.parametrize(
    ("path", "flags", "n_rows"),
    [
        ("taxinli/taxinli10k_MNLIDev.tsv", {}, 7714),
        ("hatecheck/test_suite_cases.csv", {"text_column": ["test_case"]}, 3728),
        ("counterfactual_imdb/orig", {}, 733),
    ],
)
def test_real_tables(shared_data, path, flags, n_rows):
    assert sum(sizes(load(shared_data / path, for_training=False, **flags)).values()) == n_rows


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_benchmark_has_a_card(name):
    assert (Path(__file__).parents[2] / "cards" / "datasets" / f"{name}.md").is_file()
