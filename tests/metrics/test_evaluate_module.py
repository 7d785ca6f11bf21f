import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import evaluate
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from fairlearn.metrics import MetricFrame
from hypothesis import given, settings, strategies as st
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score
from transformers import pipeline

from hf_margctrl import WORST_GROUP_METRIC
from tests import tiny

ROWS = {"predictions": [0, 0, 1, 1, 1, 0], "references": [0, 0, 0, 1, 1, 1], "groups": [0, 1, 1, 0, 1, 1]}


@pytest.fixture(scope="module")
def metric():
    return evaluate.load(WORST_GROUP_METRIC)


def accuracies(result):
    return {(group["label"], group["attribute"]): group["accuracy"] for group in result["per_group"]}


@settings(max_examples=40, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.sampled_from(["1", "01", "[]", "é"])), min_size=2))
def test_agrees_with_fairlearn(metric, rows):
    predictions, references, groups = map(list, zip(*rows, strict=True))
    features = {"label": list(map(str, references)), "attribute": groups}
    frame = MetricFrame(metrics=accuracy_score, y_true=references, y_pred=predictions, sensitive_features=features)
    result = metric.compute(predictions=predictions, references=references, groups=groups)
    assert accuracies(result) == pytest.approx(frame.by_group.dropna().to_dict())
    assert result["worst_group_accuracy"] == pytest.approx(frame.group_min())
    assert result["overall_accuracy"] == pytest.approx(frame.overall)


def test_names_the_worst_group_with_its_size_and_interval(metric):
    result = metric.compute(predictions=[*"ppnnn", "n"], references=[*"ppppp", "n"], groups=[7] * 6)
    interval = pytest.approx(list(binomtest(2, 5).proportion_ci(method="wilson")))
    assert result["worst_group"] == {"label": "p", "attribute": "7", "n": 5, "accuracy": 0.4, "interval": interval}
    assert result["label_balanced_accuracy"] == pytest.approx(0.7)


def test_a_row_counts_in_every_group_that_it_lists(metric):
    result = metric.compute(predictions=[1, 0, 0, 1], references=[1] * 4, groups=[["A"], ["A", "B", "A"], ["B"], []])
    assert accuracies(result) == {("1", "A"): 0.5, ("1", "B"): 0.0}
    assert result["overall_accuracy"] == 0.5


def as_column(values):
    return datasets.Dataset.from_dict({"values": values})["values"]


@pytest.mark.parametrize("form", [np.array, np.float32, torch.tensor, pd.Series, pa.array, as_column])
def test_every_container_gives_the_same_result(metric, form):
    assert metric.compute(**{name: form(values) for name, values in ROWS.items()}) == metric.compute(**ROWS)


@pytest.mark.parametrize("form", [list, np.array, pd.Series, lambda values: pd.array(values, "string"), as_column])
def test_a_missing_attribute_is_refused(metric, form):
    with pytest.raises(ValueError, match="`groups` has 1 missing row"):
        metric.compute(predictions=[0] * 7, references=[0] * 7, groups=form([*"aaaabb", None]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"predictions": [0.9] * 6}, "argmax"),
        ({"predictions": np.ones((6, 2))}, "argmax"),
        ({"predictions": ["POSITIVE"] * 6}, "label_mapping"),
        ({"references": [0, 1, -1, 0, 1, 0]}, "unlabelled"),
        ({"groups": [0]}, "differ in length"),
        ({"groups": [[]] * 6}, "no groups"),
        ({name: [] for name in ROWS}, "no rows"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing_behind(metric, change, message):
    with pytest.raises(ValueError, match=message):
        metric.compute(**ROWS | change)
    assert sum(group["n"] for group in metric.compute(**ROWS)["per_group"]) == 6


def test_batches_and_single_rows_add_up(metric):
    whole = metric.compute(**ROWS)
    metric.add_batch(**{name: values[:2] for name, values in ROWS.items()})
    metric.add(prediction=torch.tensor(1), reference=np.int64(0), groups=1)
    assert metric.compute(**{name: values[3:] for name, values in ROWS.items()}) == whole


class Mistakes(evaluate.Metric):
    def _info(self):
        features = datasets.Features(dict.fromkeys(["predictions", "references"], datasets.Value("int32")))
        return evaluate.MetricInfo(description="", citation="", features=features)

    def _compute(self, predictions, references):
        return {"mistakes": int(np.not_equal(predictions, references).sum())}


def test_combines_with_a_metric_that_knows_no_groups():
    both = evaluate.combine([WORST_GROUP_METRIC, Mistakes()])
    both.add_batch(**ROWS)
    result = both.compute()
    assert (result["worst_group_accuracy"], result["mistakes"]) == (0.5, 2)


def test_distributed_workers_meet_through_the_cache_folder(metric, tmp_path):
    def work(rank):
        own = evaluate.load(WORST_GROUP_METRIC, num_process=2, process_id=rank, cache_dir=tmp_path, timeout=20)
        own.add_batch(**{name: values[rank::2] for name, values in ROWS.items()})
        return own.compute()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, [0, 1])) == [metric.compute(**ROWS), None]


def test_two_jobs_with_one_cache_folder_get_their_own_answers(tmp_path):
    first, second = (evaluate.load(WORST_GROUP_METRIC, cache_dir=tmp_path) for _ in range(2))
    first.add_batch(predictions=[1], references=[1], groups=["a"])
    second.add_batch(predictions=[0], references=[1], groups=["a"])
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [job.compute()["worst_group_accuracy"] for job in (second, first)] == [0.0, 1.0]


def test_the_folder_loads_as_a_space(hub, metric):
    folder = Path(WORST_GROUP_METRIC)
    hub.add("someone/worst_group_accuracy", folder, "space")
    assert evaluate.load("someone/worst_group_accuracy").compute(**ROWS) == metric.compute(**ROWS)
    assert not any(re.search(r"^ *(from|import) hf_margctrl", path.read_text(), re.M) for path in folder.glob("*.py"))


def test_the_first_example_of_the_card_runs():
    card = Path(WORST_GROUP_METRIC, "README.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1])


@pytest.mark.parametrize("kind", ["text", "image"])
def test_an_evaluator_scores_groups_as_the_pipeline_predicts(metric, tmp_path, kind):
    if kind == "text":
        data, model = datasets.Dataset.from_list(tiny.reviews(20)).rename_column("topic", "group"), str(tmp_path)
        tiny.text_model().save_pretrained(model)
        tiny.tokenizer().save_pretrained(model)
    else:
        rows = pd.read_csv(Path(tiny.write_image_folder(tmp_path / "images", 10), "metadata.csv"))
        rows = rows.assign(image=f"{tmp_path}/images/" + rows["file_name"], group=rows["ground"])
        data = datasets.Dataset.from_pandas(rows).cast_column("image", datasets.Image())
        model = tiny.save_image_backbone(tmp_path / "model")
    data = data.class_encode_column("label")
    mapping = {f"LABEL_{index}": index % 2 for index in range(5)}
    evaluator = evaluate.evaluator(f"{kind}-classification")
    evaluator.METRIC_KWARGS = {"groups": data["group"]}
    result = evaluator.compute(model, data, metric=metric, label_mapping=mapping)

    answers = pipeline(f"{kind}-classification", model)(data[kind][:], top_k=1)
    rows = data.select_columns(["label", "group"]).to_pandas()
    right = rows["label"] == [mapping[best["label"]] for (best,) in answers]
    assert accuracies(result) == right.groupby([rows["label"].astype(str), rows["group"]]).mean().to_dict()
