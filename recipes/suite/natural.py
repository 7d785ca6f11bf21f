"""Shortcuts that nobody planted: how much of the gap between ERM and an oracle does each cure close?

    python recipes/suite/natural.py --data_root DATA --output_dir runs/natural

DATA holds natural and waterbirds. The product sees equally biased training, validation and test rows. The score is
class-balanced accuracy on challenge rows, which expose the shortcut and which only `predict` is shown. Work with
`--rows research`, which is 40% of them, and score `--rows final` once.

ERM and the oracle are `auto` with nothing to remove, so they get the same rows, budget and threshold rule. The oracle
trains on the bodies alone, without the leaking column, or with all the extra rows. `--audits` ranks what is found,
and `--export` fits scikit-learn on the newsgroups, as they are and as exported.
"""

import argparse
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from tasks import DINO, MINILM, cut_into_parts, waterbirds

import hf_margctrl as mc

N_COUNTER_EXAMPLES = 40
METHODS = {"erm": "ERM", "auto": "`auto`", "named": "named", "counter": "40 counter-examples", "oracle": "oracle"}
TABLES: dict[str, tuple[dict[str, Any], str | None]] = {
    "newsgroups": (MINILM | {"max_length": 96}, "boilerplate"),
    "snli": (MINILM | {"max_length": 64, "encode_apart": False}, "part:hypothesis"),
    "snli-apart": (MINILM | {"max_length": 64, "encode_apart": True}, "part:hypothesis"),
    "bank": ({"model": "linear"}, "column:duration"),
    "injection": (MINILM | {"max_length": 64}, None),
    "halueval": (MINILM | {"text_column": ["question", "answer"]}, "length"),
}
TASKS = ("newsgroups", "snli", "snli-apart", "bank", "injection", "birds-perfect")
SEEN = ("train", "validation", "test")
SCIKIT_LEARN_MODELS = (
    (CountVectorizer(), LogisticRegression(max_iter=1000)),
    (TfidfVectorizer(stop_words="english"), LogisticRegression(C=10)),
    (TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=10)),
    (CountVectorizer(), MultinomialNB()),
)


@dataclass(frozen=True)
class Task:
    rows: pd.DataFrame  # with the column `split`
    flags: dict[str, Any]
    named: str | None

    def split(self, *names: str) -> pd.DataFrame:
        return self.rows[self.rows["split"].isin(names)].drop(columns="body", errors="ignore")


def make_task(name: str, root: Path, seed: int) -> Task:
    if name in TABLES:
        return Task(
            pd.read_csv(root / "natural" / f"{name.removesuffix('-apart')}.csv", keep_default_na=False), *TABLES[name]
        )
    train, validation, test = waterbirds(root)

    def drawn(rows: pd.DataFrame, is_usual: bool, size: int, state: int) -> pd.DataFrame:
        rows = rows[(rows["place"] + "bird" == rows["label"]) == is_usual]
        return rows.groupby("label").sample(size, random_state=state)[["image", "label"]]

    usual = drawn(train, True, 300, seed)
    usual["split"] = np.tile(np.repeat(SEEN, (200, 40, 60)), 2)
    others = (
        drawn(test, False, 100, 0).assign(split="challenge"),
        drawn(validation, False, 100, 0).assign(split="extra"),
    )
    return Task(pd.concat([usual, *others]), DINO | {"image_size": 168}, "background")


def request_for(task: Task, method: str, seed: int) -> tuple[pd.DataFrame, dict[str, Any]] | None:
    rows, extra = task.split(*SEEN), task.split("extra")
    if method == "named":
        return (rows, {"shortcuts": [task.named]}) if task.named else None
    if method == "counter":
        return (rows, {"counter_examples": extra.sample(N_COUNTER_EXAMPLES, random_state=seed)}) if len(extra) else None
    if method == "oracle" and len(extra):
        rows = pd.concat([rows, extra.assign(split="train")])
    elif method == "oracle" and "body" in task.rows:
        rows = rows.assign(text=task.rows["body"].where(rows["split"] != "test", rows["text"]))
    elif method == "oracle":
        rows = rows.drop(columns=str(task.named).removeprefix("column:"))
    return rows, {} if method == "auto" else {"shortcuts": []}


def score(result: mc.Result, rows: pd.DataFrame) -> tuple[float, float]:
    """Class-balanced accuracy, and its standard error."""
    by_class = (result.predict(rows)["prediction"] == rows["label"]).groupby(rows["label"].to_numpy())
    return by_class.mean().mean(), float(np.sqrt((by_class.var() / by_class.size()).sum()) / by_class.ngroups)


def run(task: Task, method: str, seed: int, part: str) -> dict[str, Any] | None:
    if not (request := request_for(task, method, seed)):
        return None
    started, quiet = time.monotonic(), {"discover": False, "heat_maps": False, "disable_tqdm": True}
    result = mc.train(request[0], loss="auto", seed=seed, **task.flags, **request[1], **quiet)
    seconds, verdict = time.monotonic() - started, result.verdict
    challenge = cut_into_parts(task.split("challenge"), ["label"]).query("part == @part")
    scores = {"challenge": score(result, challenge), "ordinary": score(result, task.split("test"))}
    cues = {key: [cue.name for cue in verdict[key]] for key in ("trained_out", "suspects")}
    return (
        scores
        | cues
        | {
            "outcome": verdict.outcome,
            "text": verdict.text,
            "chosen": result.record["auto"]["chosen"],
            "seconds": seconds,
        }
    )


def print_table(records: pd.DataFrame) -> None:
    """Means over seeds, with the half-width of a 95% interval over rows."""
    print("|task|rows|", "|".join(METHODS.values()), "|\n|-|-|", "-:|" * len(METHODS), sep="")
    for task, runs in records.groupby("task", sort=False):
        for rows in ("challenge", "ordinary"):
            scores = {method: 100 * np.array(list(found[rows])) for method, found in runs.groupby("method")}
            means, cells = {method: found[:, 0].mean() for method, found in scores.items()}, []
            for method in METHODS:
                cell = f"{means[method]:.1f} ± {1.96 * scores[method][:, 1].mean():.0f}" if method in means else ""
                if cell and rows == "challenge" and {"erm", "oracle"} <= means.keys() - {method}:
                    cell += f" ({min((means[method] - means['erm']) / (means['oracle'] - means['erm']), 1):.0%})"
                cells.append(cell)
            print(f"|{task * (rows == 'challenge')}|{rows}|{'|'.join(cells)}|")
    spreads = records.assign(score=records["challenge"].str[0]).groupby(["task", "method"])["score"].std()
    print(f"\nThe largest standard deviation over seeds is {100 * spreads.max():.1f} points.")
    print(
        records[~records["method"].isin(["erm", "oracle"])]
        .groupby(["task", "method"], sort=False)["outcome"]
        .agg(" ".join)
        .to_string()
    )


def print_audits(root: Path, names: list[str], seeds: list[int]) -> None:
    for name, seed in ((name, seed) for name in names for seed in seeds):
        task = make_task(name, root, seed)
        reading = {"text_column": task.flags.get("text_column"), "heat_maps": False}
        model = mc.train(task.split(*SEEN), seed=seed, discover=False, disable_tqdm=True, **task.flags, heat_maps=False)
        for title, found in (
            ("ERM", mc.audit(model, task.split("test"), **reading)),
            ("data", mc.audit(dataset=task.split(*SEEN), **reading)),
        ):
            print(f"{name}, seed {seed}, {title}:", [shortcut.spec for shortcut in found.shortcuts[:3]], flush=True)


def print_export(root: Path) -> None:
    """On all the challenge rows, since nothing is chosen by them."""
    task = make_task("newsgroups", root, 0)
    rows, challenge = task.split("train", "validation"), task.split("challenge")
    versions = rows, mc.export(rows, shortcuts=task.named)
    for steps in SCIKIT_LEARN_MODELS:
        model, scores = make_pipeline(*steps), []
        for fitted in versions:
            model.fit(fitted["text"], fitted["label"], **{f"{model.steps[1][0]}__sample_weight": fitted.get("weight")})
            scores.append(100 * balanced_accuracy_score(challenge["label"], model.predict(challenge["text"])))
        print(*steps, "as they are: {:.1f}, exported: {:.1f}".format(*scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_root", type=Path, default=Path("data"))
    parser.add_argument("--output_dir", type=Path, default=Path("runs/natural"))
    parser.add_argument("--rows", choices=["research", "final"], default="research")
    parser.add_argument("--tasks", nargs="+", choices=[*TASKS, "halueval"])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--audits", action="store_true")
    parser.add_argument("--export", action="store_true")
    options = parser.parse_args()
    if options.export:
        return print_export(options.data_root)
    if options.audits:
        return print_audits(options.data_root, options.tasks or [*TASKS, "halueval"], options.seeds)
    options.output_dir.mkdir(parents=True, exist_ok=True)
    records = []
    for name, seed in ((name, seed) for name in options.tasks or TASKS for seed in options.seeds):
        task = make_task(name, options.data_root, seed)
        for method in options.methods:
            if not (path := options.output_dir / f"{options.rows}_{name}_{method}_{seed}.json").exists():
                path.write_text(json.dumps(run(task, method, seed, options.rows), indent=1), encoding="utf-8")
            if record := json.loads(path.read_bytes()):
                records.append({"task": name, "method": method} | record)
    print_table(pd.DataFrame(records))


if __name__ == "__main__":
    main()
