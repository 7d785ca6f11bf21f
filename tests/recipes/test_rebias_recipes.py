"""ReBias's recipes and its commands, for a few steps each on small generated files."""

import importlib
import json
from pathlib import Path

import pytest

from hf_margctrl import load_model
from hf_margctrl.cli import main
from tests import tiny
from tests.data.rebias_samples import save_texture_model, write_imagenet, write_kinetics, write_mnist

RECIPES = Path(__file__).parents[2] / "recipes" / "rebias"
SHORT = ["--max_steps", 2, "--per_device_train_batch_size", 12, "--eval_strategy", "no"]


@pytest.fixture
def recipe(monkeypatch):
    monkeypatch.syspath_prepend(RECIPES)
    return importlib.import_module


@pytest.fixture
def run(recipe, monkeypatch, tmp_path):
    """Run a recipe, and return the cells of its table by the first of each row."""

    def run(name, *flags, table="table.md"):
        monkeypatch.setattr("sys.argv", [name, "--output_dir", str(tmp_path / "out"), *map(str, flags)])
        recipe(name).main()
        rows = [line.strip("| ").split(" | ") for line in (tmp_path / "out" / table).read_text().splitlines()]
        return {first: cells for first, *cells in rows[2:]}

    return run


@pytest.fixture
def mnist(tmp_path):
    return ["--data_dir", write_mnist(tmp_path / "mnist"), "--image_size", 6]


def results_in(folder):
    return json.loads((folder / "results.json").read_text())


def test_the_biased_mnist_table_and_the_claims_share_their_runs(run, mnist, tmp_path, real_plots):
    table = run("biased_mnist", *mnist, *SHORT, "--rho", 0.9, "--methods", "erm", "biased", "hex")
    folder = tmp_path / "out/convnet-small_erm_0.9_0"
    vanilla = results_in(folder)
    cells = [group["accuracy"] for group in vanilla["splits"]["test"]["groups"]]
    assert (len(cells), float(table["erm"][0])) == (100, pytest.approx(sum(cells)))
    assert load_model(tmp_path / "out/convnet-small_biased_0.9_0").config.kernel_size == 1
    claims = run("claims", *mnist, *SHORT[:4], "--rho", 0.9, "--curves_rho", 0.9, table="claims.md")
    assert claims["without HSIC (vanilla)"] == table["erm"][:1] and results_in(folder) == vanilla
    assert (tmp_path / "out/claims.png").exists()


def test_the_margin_search_and_the_step_times(run, mnist):
    assert len(run("many_class_margins", *mnist, "--num_train_epochs", 1, "--image_size", 2)) > 10
    assert (
        run("step_time", *mnist, "--steps", 1, "--methods", "rubi", "--per_device_train_batch_size", 95)["rubi"][2]
        == "8"
    )


def test_imagenet9(run, tmp_path):
    data = ["--data_dir", write_imagenet(tmp_path / "imagenet"), "--image_size", 16]
    textures = ["--dataset_config", f"texture_model={save_texture_model(tmp_path / 'texture')}"]
    biased, _, hard, corrupted = run("imagenet9", *data, *textures, *SHORT, "--methods", "rebias")["rebias"]
    assert all(0 <= float(cell) <= 100 for cell in (biased, hard, corrupted))
    assert results_in(tmp_path / "out/rebias")["training_log"][0]["biased_kernel_width"] > 0
    assert type(load_model(tmp_path / "out/rebias")).__name__ == "ResNetForImageClassification"


def test_half_precision_distances_diverge_where_the_guarded_kernel_does_not(run, mnist):
    trials = ["guarded,feature_scale=10000", "fp16,feature_scale=10000", "published"]
    flags = ["--dataset", "biased-mnist", *mnist, "--model", "convnet-small"]
    outcomes = run("stability", *flags, *SHORT, "--logging_steps", 1, "--trials", *trials)
    assert [outcomes[trial][0] == "finite" for trial in trials] == [True, False, True]


def test_action_recognition_and_an_audit_of_its_model(run, tmp_path):
    data = ["--data_dir", write_kinetics(tmp_path / "kinetics")]
    assert run(
        "action_recognition", *data, "--image_size", 8, "--model", "resnet3d-small", *SHORT, "--methods", "rebias"
    )
    audit = ["audit", "--dataset", "kinetics10", *data, "--model", tmp_path / "out/rebias", "--split", "mimetics"]
    assert main([*map(str, audit), "--output_dir", str(tmp_path / "audit")]) == 0
    trained, audited = (results_in(tmp_path / name)["splits"]["mimetics"] for name in ("out/rebias", "audit"))
    assert audited["loss"] == pytest.approx(trained["loss"], abs=1e-3)


def test_pretrained_models_train_against_their_usual_biased_model(tmp_path):
    images = [
        "--dataset",
        tiny.write_image_folder(tmp_path / "images"),
        "--model",
        tiny.save_image_backbone(tmp_path / "resnet"),
    ]
    text = [
        "--dataset",
        tiny.write_csv(tmp_path / "text.csv", tiny.reviews()),
        "--model",
        tiny.save_text_backbone(tmp_path / "encoder"),
    ]
    for name, flags in {"image": [*images, "--lora"], "text": [*text, "--method", "rebias", "--loss", "sd"]}.items():
        results = tiny.train(tmp_path / name, "--loss", "rebias", *flags, *SHORT)
        assert results["training_log"][0]["hsic"] != 0
        load_model(tmp_path / name)
    bag = tiny.train(
        tmp_path / "bag", *text[:2], "--model", "bag-of-words", "--num_train_epochs", 40, "--eval_strategy", "no"
    )
    assert bag["splits"]["test"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--loss", "rebias"], "No built-in biased model"),
        (["--loss", "hex"], "texture of images"),
        (["--loss", "rebias", "--hp", "biased_model=bagnet"], "Did you mean 'bagnet18'"),
        (["--loss", "rebias", "--hp", "kernel_width=0"], "must be above 0"),
        (["--lr_drops", "20"], "shares of training"),
    ],
)
def test_refusals_come_before_any_folder_is_made(tmp_path, capsys, flags, message):
    assert main(["train", *flags, "--output_dir", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()
