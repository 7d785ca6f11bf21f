"""The arms of peers.py that audit without a backbone."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from peer_passes import Arms, timed
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import hf_margctrl as mc

RESAMPLES = 1000


def intervals(options: argparse.Namespace) -> Arms:
    """Accuracy in 20 groups. Ours also gives error rates, and writes its report."""
    from fairlearn.metrics import MetricFrame
    from sklearn.metrics import accuracy_score

    generator = np.random.default_rng(0)
    labels, sites = generator.integers(2, size=100_000), generator.integers(10, size=100_000)
    is_right = generator.random(len(labels)) < 0.95 - 0.02 * sites
    rows = pd.DataFrame({"label": labels, "prediction": np.where(is_right, labels, 1 - labels), "site": sites})
    given = {"y_true": rows["label"], "y_pred": rows["prediction"], "sensitive_features": rows[["label", "site"]]}
    resampling = {"n_boot": RESAMPLES, "ci_quantiles": [0.025, 0.975], "random_state": 0}
    seconds, frame = timed(partial(MetricFrame, metrics=accuracy_score, **given, **resampling))
    low, high = (own[frame.by_group.idxmin()] for own in frame.by_group_ci)
    yield "fairlearn", seconds, f"worst group {frame.group_min():.4f} ({low:.4f} to {high:.4f})"
    seconds, audit = timed(partial(mc.audit, predictions=rows, group_columns=["site"]))
    worst = min(audit.record["splits"][next(iter(audit.splits))]["groups"], key=lambda group: group["accuracy"])
    yield "audit", seconds, "worst group {:.4f} ({:.4f} to {:.4f})".format(worst["accuracy"], *worst["exact_interval"])


def embedded(options: argparse.Namespace) -> Arms:
    """Waterbirds' stored DINOv2 features, with an ERM head's held-out predictions. Neither is told the background.

    The note says how many of the rows that each points to go against the background, as a third of all rows do.
    """
    from cleanlab import Datalab

    table = pd.read_csv(options.data_root / "waterbirds" / "metadata.csv")
    features = np.load(options.data_root / "waterbirds_dinov2_small.npy").astype(np.float32)
    labels, is_train = table["y"].to_numpy(), (table["split"] == 0).to_numpy()
    head = LogisticRegression(C=0.01, max_iter=500)
    probabilities = head.fit(features[is_train], labels[is_train]).predict_proba(features)
    probabilities[is_train] = cross_val_predict(head, features[is_train], labels[is_train], method="predict_proba")
    rows = np.random.default_rng(0).permutation(len(table))[:10_000]
    features, labels, probabilities = features[rows], labels[rows], probabilities[rows]
    is_against = (table["y"] != table["place"]).to_numpy()[rows]

    def described(name: str, chosen: np.ndarray) -> str:
        return f"{name}: {chosen.sum():,} rows, {is_against[chosen].mean():.0%} against"

    lab = Datalab({"label": labels}, label_name="label", verbosity=0)
    seconds, _ = timed(partial(lab.find_issues, features=features, pred_probs=probabilities))
    flagged = {name: own.to_numpy() for name, own in lab.get_issues().filter(like="is_").items() if own.any()}
    yield "cleanlab", seconds, "; ".join(described(name, own) for name, own in flagged.items())

    frame = pd.DataFrame({"inputs": list(features), "label": labels})
    by_content = {row.tobytes(): own for row, own in zip(features, probabilities, strict=True)}

    def stored_answers(given: pd.DataFrame) -> np.ndarray:
        return np.stack([by_content[row.tobytes()] for row in given["inputs"]])

    seconds, audit = timed(partial(mc.audit, stored_answers, frame, save_groups=True))
    groups = pd.read_parquet(audit.folder / "groups.parquet")
    is_in = (groups.filter(like="model_labelled") == "yes").to_numpy().T
    found = (
        described(one.name, own & (labels == int(one.label))) for one, own in zip(audit.shortcuts, is_in, strict=True)
    )
    yield "audit", seconds, "; ".join(found)
