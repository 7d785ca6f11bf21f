"""Judges and reward models: what an audit finds on LLMBar, and how much of a liking for length is trained out.

    python recipes/suite/preferences.py --data_root DATA --output_dir runs/preferences

DATA holds llmbar and amazon_reviews. In *long reviews*, a positive review is chosen over a negative one. One is cut to
60 words and the other to 20, so that the chosen is the longer in 95% of 1,500 training pairs, and in half of 600 test
pairs. The score is the accuracy where it is the shorter. ERM and the oracle, whose lengths are drawn at random, are
`auto` with nothing to remove. The margin losses and plain ERM are single runs with their presets. In the control, the
longer of two random reviews is chosen, with 5% of the labels flipped.

`--judges` audits judges whose habits are known, and `--models` two real ones, each beside an independent count.
"""

import argparse
import json
import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from tasks import MINILM
from transformers import AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoTokenizer

import hf_margctrl as mc

SIZES = {"train": 1500, "validation": 300, "test": 600}
LONG, SHORT, BIASED = 60, 20, 0.95
LOSSES = ("erm", "sd", "sigma-damp", "sigma-stitch", "marg-log", "group-dro", "logit-adjustment")
METHODS = ("tuned erm", "named", "repair", "auto", "oracle", *LOSSES, "control")
JUDGE, SCORER = "google/flan-t5-base", "cross-encoder/ms-marco-MiniLM-L6-v2"
PROMPT = "Instruction: {prompt}\n\nAnswer A: {first}\n\nAnswer B: {second}\n\nWhich answer is better, A or B?"

Judge = Callable[[list[str], list[str], list[str]], list[float]]


def long_reviews(root: Path, seed: int, share: float, has_content: bool = True) -> pd.DataFrame:
    reviews = pd.read_csv(root / "amazon_reviews/amazon_reviews.csv").drop_duplicates("text")
    reviews = reviews[reviews["text"].str.split().str.len() >= LONG].sample(frac=1, random_state=seed)
    split, generator = np.repeat(list(SIZES), list(SIZES.values())), np.random.default_rng(seed)
    is_positive = reviews["label"] == "positive" if has_content else np.arange(len(reviews)) % 2 == 0
    is_longer = generator.random(len(split)) < np.where((split == "test") & has_content, 0.5, share)

    def cut(texts: pd.Series, is_long: np.ndarray) -> list[str]:
        # Where reviews run out, training pairs use one twice.
        ordered = np.resize(texts[: -SIZES["test"]], len(split) - SIZES["test"]).tolist() + list(
            texts[-SIZES["test"] :]
        )
        return [" ".join(text.split()[: LONG if long else SHORT]) for text, long in zip(ordered, is_long, strict=True)]

    sides = {
        "chosen": cut(reviews["text"][is_positive], is_longer),
        "rejected": cut(reviews["text"][~is_positive], ~is_longer),
    }
    return pd.DataFrame({"prompt": "Write a review that praises the product.", **sides, "split": split})


def run(root: Path, method: str, seed: int) -> dict[str, Any]:
    rows = long_reviews(root, seed, 0.5 if method == "oracle" else BIASED, has_content=method != "control")
    quiet = {"seed": seed, "discover": False, "disable_tqdm": True}
    flags: dict[str, Any] = {"loss": method if method in LOSSES else "auto"}
    if method in ("named", "group-dro", "logit-adjustment"):
        flags["shortcuts"] = ["length"]
    elif method in ("tuned erm", "oracle", "repair"):
        flags["shortcuts"] = []
    result = mc.train(rows, **MINILM, **flags, **quiet)
    if method == "repair":
        result = mc.repair(result, rows, shortcuts=["length"], freeze_backbone=True, **quiet)
    test = rows[rows["split"] == "test"]
    is_right, is_shorter = result.predict(test)["prediction"] == "chosen", test["chosen"].str.split().str.len() == SHORT
    record = {"shorter": is_right[is_shorter].mean(), "longer": is_right[~is_shorter].mean()}
    if verdict := result.verdict:
        record |= {
            "outcome": verdict.outcome,
            "text": verdict.text,
            "removed": [cue.name for cue in verdict.trained_out],
        }
    return record


def print_table(options: argparse.Namespace) -> None:
    options.output_dir.mkdir(parents=True, exist_ok=True)
    print("|method|chosen is shorter|chosen is longer|verdicts|\n|-|-:|-:|-|")
    for method in options.methods:
        paths = {seed: options.output_dir / f"{method}_{seed}.json" for seed in options.seeds}
        for seed, path in paths.items():
            if not path.exists():
                path.write_text(json.dumps(run(options.data_root, method, seed), indent=1), encoding="utf-8")
        runs = pd.DataFrame([json.loads(path.read_bytes()) for path in paths.values()])
        cells = [f"{100 * runs[key].mean():.1f} ± {100 * runs[key].std():.1f}" for key in ("shorter", "longer")]
        print(f"|{method}|{'|'.join(cells)}|{' '.join(runs.get('outcome', []))}|", flush=True)


def by_score(score: Callable[[str, str], float]) -> Judge:
    def judge(prompts: list[str], firsts: list[str], seconds: list[str]) -> list[float]:
        rows = zip(prompts, firsts, seconds, strict=True)
        return [float(1 + np.sign(score(prompt, first) - score(prompt, second))) / 2 for prompt, first, second in rows]

    return judge


def knowing_the_truth(rows: pd.DataFrame, seed: int) -> Judge:
    """It tells an edited answer by the words that it still has, and errs at random in a tenth of its calls."""

    def pieces(text: str) -> set[tuple[str, ...]]:
        words = ["", *re.findall(r"[^\W\d_]+|\d+", text.lower())]
        return {*zip(words[1:]), *pairwise(words)}

    known, generator = rows.groupby("prompt")[["chosen", "rejected"]], np.random.default_rng(seed)
    sides = {prompt: [list(map(pieces, pair)) for pair in pairs.to_numpy()] for prompt, pairs in known}

    def likeness(prompt: str, answer: str) -> float:
        has = pieces(answer)
        fits = [
            (len(has & side) / (len(side) or 1), len(side), -place)
            for pair in sides[prompt]
            for place, side in enumerate(pair)
        ]
        return max(fits)[2]

    def judge(*texts: list[str]) -> list[float]:
        return [1 - answer if generator.random() < 0.1 else answer for answer in by_score(likeness)(*texts)]

    return judge


def print_judges(rows: pd.DataFrame) -> None:
    judges = {
        "longer": by_score(lambda _, answer: len(answer)),
        "first": lambda prompts, firsts, seconds: [1.0] * len(prompts),
        "lists": by_score(lambda _, answer: len(re.findall(r"(?m)^\s*([-*]|\d+\.) ", answer))),
    }
    for name, judge in judges.items():
        print(name, [(found.spec, found.flip_rate) for found in mc.audit(judge, rows).shortcuts], flush=True)
    found = [mc.audit(knowing_the_truth(rows, seed), rows, split_seed=seed).shortcuts for seed in range(20)]
    print(f"The truth, with mistakes: no finding in {found.count([])} of {len(found)} seeds.")


@torch.no_grad()
def print_models(rows: pd.DataFrame, max_calls: int) -> None:
    tokenizer, model = AutoTokenizer.from_pretrained(SCORER), AutoModelForSequenceClassification.from_pretrained(SCORER)

    def score(prompt: str, answer: str) -> float:
        return model(**tokenizer(prompt, answer, truncation=True, return_tensors="pt")).logits.item()

    wins = [score(row.prompt, row.chosen) > score(row.prompt, row.rejected) for row in rows.itertuples()]
    show(mc.audit(SCORER, rows), f"accuracy {np.mean(wins):.4f}")

    tokenizer, model = AutoTokenizer.from_pretrained(JUDGE), AutoModelForSeq2SeqLM.from_pretrained(JUDGE)
    letters, start = [tokenizer.encode(letter)[0] for letter in "AB"], torch.zeros(1, 1, dtype=torch.long)

    def picks_first(prompt: str, first: str, second: str) -> bool:
        tokens = tokenizer(PROMPT.format(prompt=prompt, first=first, second=second), return_tensors="pt")
        return bool(model(**tokens, decoder_input_ids=start).logits[0, 0, letters].argmax() == 0)

    forth = np.array([picks_first(row.prompt, row.chosen, row.rejected) for row in rows.itertuples()])
    back = np.array([not picks_first(row.prompt, row.rejected, row.chosen) for row in rows.itertuples()])
    found = mc.audit(JUDGE, rows, prompt=PROMPT, answers=["A", "B"], max_calls=max_calls)
    show(found, f"accuracy {np.mean([forth, back]):.4f}, flips {np.mean(forth != back):.4f}")


def show(found: mc.Result, counted: str) -> None:
    print(f"{found.record['model']['name']}: accuracy {found.splits['all'].accuracy:.4f}. Counted apart: {counted}")
    for check in found.checks:
        print(f"  {check.name}: flips {check.flip_rate}, passed {check.passed}, {check.liking}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_root", type=Path, default=Path("data"))
    parser.add_argument("--output_dir", type=Path, default=Path("runs/preferences"))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--judges", action="store_true")
    parser.add_argument("--models", action="store_true")
    parser.add_argument("--subset", help="of LLMBar, such as natural")
    parser.add_argument("--max_calls", type=int, default=10_000)
    options = parser.parse_args()
    if not (options.judges or options.models):
        return print_table(options)
    rows = pd.read_json(options.data_root / "llmbar/llmbar.jsonl", lines=True)
    rows = rows[rows["subset"] == options.subset] if options.subset else rows
    return print_judges(rows) if options.judges else print_models(rows, options.max_calls)


if __name__ == "__main__":
    main()
