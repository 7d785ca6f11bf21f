"""`auto`, `repair` and DFR on several labels: each label's part of the head is fitted as a task of two classes."""

import logging
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from hf_margctrl.api.run.fitting import Fitted, fit
from hf_margctrl.api.run.materials import samples_of
from hf_margctrl.api.run.options import RunOptions
from hf_margctrl.api.run.plan import RunPlan, plan_run
from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.api.run.scores import Scored
from hf_margctrl.methods.choice import choose
from hf_margctrl.metrics.calibration import Calibration
from hf_margctrl.metrics.cells import MISSING_CELL
from hf_margctrl.models.answering import Answerer
from hf_margctrl.models.building import GivenClassifier
from hf_margctrl.models.classifiers.labels import LabelMatch
from hf_margctrl.models.heads import head_of, set_head, trains_features
from hf_margctrl.models.inference import visiting
from hf_margctrl.models.one_label import copy_for_label
from hf_margctrl.results.records import Verdict
from hf_margctrl.results.wording import printable
from hf_margctrl.shortcuts.cues.base import UNKNOWN, Cue
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.several_labels import joint_verdict, touched_labels

logger = logging.getLogger(__name__)

# Of a run's arguments, those that a head's fit follows too.
KEPT_ARGUMENTS = ("seed", "data_seed", "use_cpu", "disable_tqdm", "ddp_backend", "ddp_timeout")


def fit_each_label(prepared: Prepared, plan: RunPlan, folder: Path, options: RunOptions, match: LabelMatch) -> Fitted:
    """A new model that is more than a head is first trained on all labels together."""
    task, body, started = prepared.task, None, time.monotonic()
    if not prepared.keeps_head and prepared.mode != "frozen" and trains_features(prepared.example_model):
        body = fit(prepared, replace(plan, choice=choose(plan.choice.loss.name)), folder, options)
    model = body.whole_model() if body else prepared.whole_model(prepared.new_model(plan.arguments["seed"]))
    head, described, verdicts = head_of(model.cpu()), {}, dict[str, Verdict]()
    logits = {name: np.zeros((len(rows), len(task.label_names)), np.float32) for name, rows in task.splits.items()}
    columns, searched = match.model_columns(), list(range(len(task.label_names)))
    calibrations = [Calibration(1.0, [0.0, 0.0])] * len(searched)
    if prepared.keeps_head and (values := _plain_values(options.samples["train"], options.named or ())):
        with visiting(model, prepared.device):
            for name, rows in prepared.raw_splits.items():
                logits[name] = Answerer(model, rows).answers(rows)[0][:, columns]
        searched = touched_labels(values, task.labels("train"), logits["train"] > 0)
    for number, label in enumerate(searched, 1):
        name, column = task.label_names[label], columns[label]
        logger.info("Label %d of %d: %s", number, len(searched), printable(name))
        fitted = _fit_label(prepared, plan, options, label, model, column, keeps_head=prepared.keeps_head or bool(body))
        if not (prepared.keeps_head and fitted.scored.verdict and fitted.scored.verdict.is_unchanged):
            both = head_of(fitted.whole_model().cpu())
            head[column] = both[1] - both[0]
        for split, both_logits in fitted.scored.logits.items():
            logits[split][task.labels(split)[:, label] != MISSING_CELL, label] = both_logits[:, 1] - both_logits[:, 0]
        if fitted.scored.verdict:
            verdicts[name] = fitted.scored.verdict
        described[name], calibrations[label] = fitted.described, fitted.scored.calibration
    set_head(model, head[:, :-1], head[:, -1])
    del logits["train"]
    verdict = joint_verdict(verdicts, len(columns), "given" if prepared.keeps_head else "erm") if verdicts else None
    return Fitted(
        scored=Scored(Calibration.of_labels(calibrations), logits, verdict),
        described=_joined(described, body, prepared.keeps_head),
        seconds=time.monotonic() - started,
        whole_model=lambda: model.to(prepared.device),
        trainer=body and body.trainer,
        cured=options.named or () if plan.choice.method.tunes_itself else (),
    )


def _plain_values(sample: Sample, cues: Sequence[Cue]) -> list[np.ndarray]:
    """Of the named cues on the training rows, if all of them can be read off every row."""
    values = [cue.values(sample) if cue.kind in ("word", "column", "length", "cue") else None for cue in cues]
    return [] if any(found is None or UNKNOWN in found for found in values) else cast(list[np.ndarray], values)


def _fit_label(
    prepared: Prepared, plan: RunPlan, options: RunOptions, label: int, model: Any, column: int, *, keeps_head: bool
) -> Fitted:
    assert prepared.task.of_label
    task, n_labels = prepared.task.of_label(label), len(prepared.task.label_names)
    copy = copy_for_label(model, column, task.label_names)
    blueprint = GivenClassifier(prepared.blueprint.name, copy.config, prepared.blueprint.processor, model=copy)
    of_label = Prepared(
        task,
        blueprint,
        prepared.device,
        mode="frozen" if keeps_head or blueprint.pretrained else "full",
        max_length=prepared.max_length,
        keeps_head=keeps_head,
    )
    given = {name: plan.arguments[name] for name in KEPT_ARGUMENTS if name in plan.arguments} | plan.hyperparameters
    given |= {"save_strategy": "no", "max_steps": 1}  # the fit replaces whatever steps would learn
    if given.get("minutes"):
        given["minutes"] /= n_labels
    samples, threshold = (
        samples_of(task, options.samples["train"].advisers),
        options.thresholds.get(task.label_names[1]),
    )
    # All labels share one tokenizer, so a cue is randomised for those that it touches.
    options = replace(options, samples=samples, resume_from=False, events_folder=None, may_remove=False)
    options = replace(options, thresholds={} if threshold is None else {task.label_names[1]: threshold})
    options = replace(options, deciding=replace(options.deciding, positive_label=task.label_names[1]))
    with tempfile.TemporaryDirectory() as scratch:
        return fit(of_label, plan_run(of_label, plan.choice, given, plan.select), Path(scratch), options)


def _joined(by_label: dict[str, dict[str, Any]], body: Fitted | None, repairs: bool) -> dict[str, Any]:
    """One description of the run, from one for each label."""
    first, values = next(iter(by_label.values())), [head["selection"]["value"] for head in by_label.values()]
    details = {name: head.get("method_details", {}) for name, head in by_label.items()}
    fitted_on = next(
        ({"fitted_on": of_label["fitted_on"]} for of_label in details.values() if "fitted_on" in of_label), {}
    )
    step = body.described["selection"]["step"] if body else 0
    joined = first | {
        "selection": first["selection"] | {"step": step, "value": None if None in values else float(np.mean(values))},
        "history": body.described["history"] if body else {},
        "method_details": fitted_on | {"labels": details, "trained_first": bool(body)},
    }
    if "auto" not in first:
        return joined
    searches = {name: head["auto"] for name, head in by_label.items()}
    chosen = [
        candidate | {"name": f"{name}: {candidate['name']}"}
        for name, search in searches.items()
        for candidate in search["candidates"]
        if candidate["chosen"]
    ]
    auto: dict[str, Any] = {
        "chosen": "A head for each label",
        "erm": None,
        "reason": "Each label's head was chosen on its own.",
    }
    auto |= {"shortcut_proven": any(search["shortcut_proven"] for search in searches.values()), "candidates": chosen}
    return joined | {"auto": auto} | ({} if repairs else {"method": "auto", "method_title": choose("auto").title})
