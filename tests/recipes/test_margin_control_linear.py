"""The margin-control paper's theorems, and a short run of each recipe of its linear task."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.svm import SVC

from tests.data.samples import column, load

RECIPES = Path(__file__).parents[2] / "recipes" / "margin_control"
# d, rho, and the ranges of B * w_z, w_y and test accuracy over five draws solved separately (n = 1000, B = 10).
MAX_MARGIN_RANGES = [
    (100, 0.9, (0.0, 0.0), (1.0, 1.0), (1.0, 1.0)),
    (300, 0.9, (0.06, 0.15), (0.97, 1.0), (1.0, 1.0)),
    (800, 0.9, (0.51, 0.65), (0.52, 0.65), (0.46, 0.65)),
    (300, 0.98, (0.92, 1.15), (0.39, 0.58), (0.15, 0.32)),
    (800, 0.98, (1.06, 1.13), (0.13, 0.18), (0.10, 0.11)),
]


@pytest.fixture
def linear(monkeypatch):
    monkeypatch.syspath_prepend(RECIPES)
    return importlib.import_module("support.linear_task")


@pytest.fixture
def run(linear, tmp_path, real_plots):
    """Run a recipe, and return the numbers beside its figure."""

    def run(recipe, *flags):
        importlib.import_module(recipe).main([*map(str, flags), "--output_dir", str(tmp_path)])
        (figure,) = tmp_path.glob(f"{recipe}*.png")
        with Image.open(figure) as image:
            image.verify()
        return pd.read_csv(figure.with_suffix(".csv"))

    return run


def final_test_accuracy(curves):
    return curves.query("split == 'test' and group == 'all'").groupby("run").accuracy.last()


def test_the_recipes_use_the_rows_of_the_train_command(linear):
    task = load("linear", dataset_config="n=50,d=6", split_seed=3)
    for split, (x, _, _) in linear.LinearTask(n=50, d=6, seed=3).splits().items():
        np.testing.assert_array_equal(x, column(task, split, "inputs"))


def test_the_exact_solver_agrees_with_a_support_vector_machine(linear):
    rows = linear.LinearTask(n=60, d=40, scale=3).signed_rows()
    # Mirrored rows leave the machine's intercept at zero.
    machine = SVC(kernel="linear", C=1e6, tol=1e-8).fit(np.vstack([rows, -rows]), [1] * 60 + [-1] * 60)
    np.testing.assert_allclose(linear.max_margin_weights(rows), machine.coef_[0], atol=1e-4)


def test_exact_accuracy_agrees_with_a_large_sample(linear):
    task, weights = linear.LinearTask(n=50_000, d=4), np.array([0.1, 0.6, 0.5, -0.5])
    x, y, z = task.splits()["test"]
    correct, exact = np.sign(x @ weights) == y, task.describe(weights)
    assert exact["test_accuracy"] == pytest.approx(correct.mean(), abs=0.01)
    assert exact["leftover_accuracy"] == pytest.approx(correct[y != z].mean(), abs=0.01)


@pytest.mark.parametrize(("d", "rho", "shortcut", "stable", "accuracy"), MAX_MARGIN_RANGES)
def test_theorem_1_values(linear, d, rho, shortcut, stable, accuracy):
    task = linear.LinearTask(d=d, rho=rho)
    weights = linear.max_margin_weights(task.signed_rows())
    found = task.describe(weights)
    assert (task.signed_rows() @ weights).min() == pytest.approx(1)
    for name, (low, high) in {"shortcut_weight": shortcut, "stable_weight": stable, "test_accuracy": accuracy}.items():
        assert low - 0.05 <= found[name] <= high + 0.05  # this is a sixth draw
    if rho == 0.98:
        assert found["shortcut_weight"] > found["stable_weight"]
        assert found["leftover_accuracy"] < 0.5


@pytest.mark.parametrize(("d", "rho"), [setting[:2] for setting in MAX_MARGIN_RANGES])
def test_theorem_2_values(linear, d, rho):
    weights = linear.uniform_margin_weights(linear.LinearTask(d=d, rho=rho).signed_rows(), margin=2.5)
    np.testing.assert_allclose(weights, [0, 2.5, *[0] * (d - 2)], atol=1e-10)


def test_theorem_1_recipe(run):
    results = run("theorem_1", "--n", 200, "--draws", 1)
    assert results.smallest_margin.to_numpy() == pytest.approx(1)
    by_scale = results[results.varied == "B"].set_index("scale").leftover_accuracy
    assert by_scale[30] < 0.5 < by_scale[0.1]


def test_theorem_2_recipe(run):
    uniform = run("theorem_2", "--n", 200).query("solution == 'uniform-margin'")
    assert (uniform.distance_from_stable < 1e-10).tolist() == (uniform.d < uniform.n).tolist()


def test_erm_ends_below_chance_and_margin_control_is_perfect(run):
    accuracy = final_test_accuracy(run("linear_curves", "--steps", 600, "--erm_steps", 600))
    assert accuracy.pop("ERM") < 0.5
    assert accuracy.tolist() == pytest.approx([1] * 4, abs=0.01)


def test_sgd_first_learns_the_shortcut(linear):
    task = linear.LinearTask()
    weights, _ = linear.train_full_batch(task, "erm", 5, optimiser="sgd_momentum")
    assert task.describe(weights)["test_accuracy"] == pytest.approx(0.1, abs=0.03)


def test_two_layer_recipe(run):
    accuracy = final_test_accuracy(run("two_layer", "--steps", 30))
    assert accuracy.filter(like="ERM").max() + 0.1 < accuracy[~accuracy.index.str.startswith("ERM")].min()


def test_weight_decay_shrinks_the_weights_and_does_not_rescue_erm(run):
    erm = run("weight_decay", "--steps", 50).query("loss == 'erm'").set_index("weight_decay")
    assert erm.noise_norm[10] < erm.noise_norm[0] / 2
    assert erm.test_accuracy.max() < 0.5


def test_loss_shapes_have_the_known_minima(run):
    lowest = run("loss_shapes").set_index("margin").idxmin().to_dict()
    known = {"ERM": 8, "Sigma-damp": 1.2785, "Sigma-stitch": 1, "SD": 1.1775, "Marg-log": 2.6482}
    assert lowest == pytest.approx(known, abs=0.01)


def test_a_shortcut_weight_can_be_harmless(run):
    smallest = run("harmless_shortcut", "--steps", 500).iloc[0]
    assert smallest.shortcut_weight > 0.1
    assert smallest.leftover_accuracy > 0.99


def test_linear_all_runs_each_recipe_with_its_flags(linear, monkeypatch, tmp_path):
    everything = importlib.import_module("linear_all")
    scripts = {path.stem for path in RECIPES.glob("*.py") if "support.linear_task" in path.read_text(encoding="utf-8")}
    assert {recipe.__name__ for recipe, _ in everything.RECIPES} == scripts - {"linear_all"}
    monkeypatch.setattr(everything, "RECIPES", [(everything.theorem_2, ["--n", "20"])])
    everything.main(["--output_dir", str(tmp_path)])
    assert set(pd.read_csv(tmp_path / "theorem_2.csv").n) == {20}
