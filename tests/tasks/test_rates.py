"""False positives and negatives, AUCs, thresholds and gates, against fairlearn, scikit-learn and scipy."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from scipy.stats import binomtest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import hf_margctrl as mc
from hf_margctrl.cli import main
from hf_margctrl.metrics.thresholds import evident_positive
from tests import tiny

COVERAGE = runpy.run_path(str(Path(__file__).parents[2] / "recipes" / "coverage_of_rates.py"))
THEIRS = {
    "false_positive_rate": fair.false_positive_rate,
    "false_negative_rate": fair.false_negative_rate,
    "precision": precision_score,
    "selection_rate": fair.selection_rate,
}


def scored(n_rows=900):
    generator = np.random.default_rng(0)
    is_toxic, identity = generator.random(n_rows) < 0.4, generator.choice(["a", "b", "c"], n_rows)
    scores = (0.25 + 0.3 * is_toxic + 0.15 * (identity == "b") + 0.15 * generator.normal(size=n_rows)).clip(0, 1)
    return pd.DataFrame(
        {"label": np.where(is_toxic, "toxic", "well"), "identity": identity, "prediction": scores.round(1)}
    )


def assert_as_fairlearn(rates, truth, scores, groups, threshold):
    ours, flagged = rates.to_pandas(), scores >= threshold
    theirs = fair.MetricFrame(metrics=THEIRS, y_true=truth, y_pred=flagged, sensitive_features=groups).by_group
    np.testing.assert_allclose(ours[list(THEIRS)], theirs, atol=1e-9, rtol=0)
    gaps = {"equalised_odds": fair.equalized_odds_difference, "selection_gap": fair.demographic_parity_difference}
    for name, gap in gaps.items():
        assert rates.gaps[name].value == pytest.approx(gap(truth, flagged, sensitive_features=groups), abs=1e-9)
    for row, value in zip(rates.groups, theirs.index, strict=True):
        inside = groups == value
        for name, rows in {"auroc": inside, "bpsn_auc": inside != truth, "bnsp_auc": inside == truth}.items():
            assert row[name].value == pytest.approx(roc_auc_score(truth[rows], scores[rows]), abs=1e-9)


def test_stored_probabilities_give_fairlearns_rates_and_scipys_exact_intervals():
    rows = scored()
    audit = mc.audit(predictions=rows, group_columns="identity", positive_label="Toxic", threshold=0.6)
    rates = audit.splits["all"].rates
    assert_as_fairlearn(rates, rows["label"] == "toxic", rows["prediction"], rows["identity"], 0.6)
    flagged = rows.query("label == 'well' and identity == 'b'")["prediction"] >= 0.6
    assert rates.groups[1].false_positive_rate.interval == pytest.approx(
        binomtest(flagged.sum(), len(flagged)).proportion_ci()
    )
    assert audit.splits["all"].groups[4].exact_interval == pytest.approx(
        binomtest((~flagged).sum(), len(flagged)).proportion_ci()
    )
    assert mc.audit(predictions=audit).splits["all"].rates == rates


def test_the_audit_of_a_pipeline_on_adult_agrees_with_fairlearn(shared_data):
    rows = pd.read_csv(path := shared_data / "adult/adult.csv")
    train, test = rows[rows["split"] == "train"][:3000], rows[rows["split"] == "test"]
    words, counts = ["workclass", "occupation", "relationship", "sex"], ["age", "education_num", "capital_gain"]
    of_words = make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore"))
    model = make_pipeline(make_column_transformer((of_words, words), (StandardScaler(), counts)), LogisticRegression())
    model.fit(train[words + counts], train["income"])
    rates = (
        mc.audit(model, path, label_column="income", group_columns="race", positive_label=">50K", threshold=0.3)
        .splits["test"]
        .rates
    )
    assert_as_fairlearn(
        rates, test["income"] == ">50K", model.predict_proba(test[words + counts])[:, 1], test["race"], 0.3
    )


@pytest.mark.parametrize(
    ("names", "positive"),
    [(["0", "1"], 1), (["hateful", "non-hateful"], 0), (["abusive", "normal"], 0), (["ham", "spam"], 1), ("abc", None)],
)
def test_the_positive_class_is_not_the_one_that_denies_the_other(names, positive):
    assert evident_positive(names) == positive


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--gate false_positive_rate=0.6 auroc=0.8", 0, ""),
        ("--gate false_positive_rate=0.1", 3, "identity=b"),
        ("--gate equalised_odds=0.05 --gate bpsn_auc=0.95", 3, "under --gate 0.95"),
        ("--gate false_positives=0.1", 2, "false_positive_rate"),
        ("--gate equalised_odds=0.1 --group_columns none", 2, "--group_columns"),
        ("--threshold 50", 2, "between 0 and 1"),
        ("--target_fpr 0.1", 2, "validation"),
        ("--positive_label toxik", 2, "Did you mean 'toxic'"),
    ],
)
def test_gates_and_bad_flags(capsys, flags, status, message):
    scored().to_csv("rows.csv", index=False)
    common = "audit --predictions rows.csv --group_columns identity --positive_label toxic"
    assert main([*common.split(), *flags.split()]) == status
    assert message in capsys.readouterr().err


def test_rows_without_an_identity_are_counted_and_one_flag_includes_them(capsys):
    scored().replace("c", "").to_csv("rows.csv", index=False)
    flags, n_empty = (
        "audit --predictions rows.csv --group_columns identity --positive_label toxic",
        scored()["identity"].eq("c").sum(),
    )
    assert main(flags.split()) == 2
    assert f"{n_empty} missing rows" in (message := capsys.readouterr().err) and "--fill_groups" in message
    assert main([*flags.split(), "--fill_groups", "nobody"]) == 0
    assert mc.load_result("runs/audit").splits["all"].rates.to_pandas()["n"]["identity=nobody"] == n_empty


def test_a_threshold_for_a_wanted_rate_is_chosen_on_validation_rows_and_stays_with_the_model():
    rows = {
        name: tiny.vector_dataset(900, n_classes=3, seed=seed)
        for seed, name in enumerate(["train", "validation", "test"])
    }
    run = mc.train(rows, positive_label="dog", target_fpr=0.05, max_steps=30, discover=False, disable_tqdm=True)
    assert run.splits["validation"].rates.overall.false_positive_rate.value == 0.05
    rates, predicted = run.splits["test"].rates, run.predict(rows["test"])
    assert ((predicted["prediction"] == "dog") == (predicted["probability_dog"] >= rates.threshold)).all()
    assert (
        run.predict(rows["test"], threshold=0.01)["prediction"] == "dog"
    ).mean() > rates.overall.selection_rate.value
    for flags in ({}, {"target_fpr": 0.05}):
        again = mc.audit(run, rows, discover=False, positive_label="dog", **flags).splits["test"].rates
        assert again.overall.false_positive_rate == rates.overall.false_positive_rate


@pytest.mark.parametrize("name", ["10 rows", "8 units of 10"])
def test_intervals_cover(name):
    case = COVERAGE["CASES"][name][-1]
    assert min(COVERAGE["coverage"](case, 200).values()) >= 0.93 and COVERAGE["paired_coverage"](case, 60) >= 0.93
