"""The course of an audit: read, predict, score, measure the cues, store, and apply the gates."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from hf_margctrl.api.discovery import discover_in
from hf_margctrl.api.gates import apply_gates, refuse_unfit_baseline, scores_of
from hf_margctrl.api.grouping import as_many_as_rows_bear, group_columns_for
from hf_margctrl.api.judging import in_both_orders, judge_of, rows_for_each_edit
from hf_margctrl.api.objects import classifier_of, is_name, is_network, name_for, take_cues
from hf_margctrl.api.predicting import thresholds_of
from hf_margctrl.api.results import AuditResult, Result, lasting_events_folder, model_in, scratch_unless
from hf_margctrl.api.saved_groups import save_groups
from hf_margctrl.api.scoring import Audited, match_of, run_over, saved_positive, saved_thresholds
from hf_margctrl.api.stored.reading import reader_of_predictions
from hf_margctrl.api.tasks import task_for
from hf_margctrl.api.thresholds import positive_label_of, thresholds_for
from hf_margctrl.data.examples import examples_from
from hf_margctrl.data.prepare.held_apart import SEEN
from hf_margctrl.data.seen import Seen
from hf_margctrl.data.split_names import STANDARD_SPLITS
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.hardware import running_on
from hf_margctrl.models.classifiers.base import Classifier
from hf_margctrl.models.classifiers.judges import Judge
from hf_margctrl.models.classifiers.labels import check_map
from hf_margctrl.models.classifiers.prompts import Prompt
from hf_margctrl.report.attribution import Looker
from hf_margctrl.report.marks import write_rows_to_label
from hf_margctrl.report.page import write_report
from hf_margctrl.report.terminal import tell_what_was_read, warn_of
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Repeats, Results
from hf_margctrl.results.replacing import replacing_run
from hf_margctrl.results.stored import (
    PREDICTIONS_FILE,
    RESULTS_FILE,
    choose_split,
    read_results,
    refuse_finished_run,
    write_predictions,
    write_results,
)
from hf_margctrl.results.written import refuse_users_files
from hf_margctrl.settings.audit import FLIP_RATE, GROUPS_FILE, AuditSettings
from hf_margctrl.settings.keywords import settings_from
from hf_margctrl.shortcuts.advisers import Advisers
from hf_margctrl.shortcuts.cues.words import WordCue
from hf_margctrl.shortcuts.measure import Scope, all_kinds
from hf_margctrl.shortcuts.repeats import repeats_in
from hf_margctrl.shortcuts.sample import Sample, joined_samples, sample_of
from hf_margctrl.shortcuts.sentences import BUILT_IN_ROWS
from hf_margctrl.shortcuts.specs import fitted_to, refuse_constant

logger = logging.getLogger(__name__)

UNKNOWN_MODEL = {"name": None, "hub_id": None, "pipeline_tag": None}
UNKNOWN_DATASET: dict[str, Any] = {"hub_id": None, "kind": None, "notes": [], "warnings": [], "skipped_rows": {}}


@dataclass(kw_only=True)
class Subject:
    """What is audited, once it has been read and predicted."""

    audited: Audited
    scope: Scope
    described: dict[str, Any]  # the `model` and `dataset` entries of the results
    classifier: Classifier | None = None
    look_at: Looker | None = None
    repeats: Repeats | None = None


def run_audit(
    model: Any, processor: Any, data: Any, predictions: Any, folder: Path | None, flags: dict[str, Any]
) -> AuditResult:
    started = time.monotonic()
    model, processor = model_in(model, processor)
    predictions = predictions.folder if isinstance(predictions, Result) else predictions
    baseline = flags.get("baseline")
    baseline = baseline.folder if isinstance(baseline, Result) else baseline
    named, spared, _ = take_cues(flags)
    names = {"model": name_for(model), "dataset": name_for(data), "predictions": name_for(predictions)}
    settings = settings_from(AuditSettings, flags | names | {"output_dir": folder, "baseline": baseline})
    earlier = read_results(Path(baseline).expanduser()) if baseline else None
    _refuse_early(settings, folder)
    if earlier is not None:
        refuse_unfit_baseline(earlier, settings)
    scope = Scope(named=named or (), spared=spared, kinds=settings.cue_kinds, seed=settings.split_seed)
    may_round = settings.fast_path and not settings.sets_threshold
    with running_on(replace(settings.hardware, may_round=may_round, keeps_answers=True)):
        if predictions is not None:
            subject = _of_predictions(predictions, settings, scope)
        elif model is not None:
            subject = _of_model(model, processor, data, settings, scope)
        else:
            subject = _of_data(data, settings, scope)
        results = _measure(subject, settings, model)
        with scratch_unless(folder) as place:
            _store(place, results, subject, settings.save_groups, started)
    if isinstance(subject.classifier, Judge):
        subject.classifier.forget()
    result = AuditResult(place, is_scratch=folder is None, classifier=subject.classifier)
    _publish(results, settings, folder)
    apply_gates(results, settings, earlier, result)
    return result


def _of_model(model: Any, processor: Any, data: Any, settings: AuditSettings, scope: Scope) -> Subject:
    prompt = Prompt.of(vars(settings))
    options = settings.max_length, settings.trust_remote_code, settings.model_revision, prompt
    load = cache(partial(classifier_of, model, processor, *options))
    task, split = _read_task(model, load, data, settings)
    if prompt:
        prompt.refuse_unless_it_reads(task)
    if task.is_pairs:
        settings.refuse_thresholds_for_pairs()
    if is_judged := task.is_pairs and bool(prompt or not is_network(model)):
        task = in_both_orders(task, split, settings.max_calls, settings.split_seed)
    tell_what_was_read(task.describe())
    samples, scope = _planned(
        {name: sample_of(task, name) for name in task.splits}, split, scope, settings, bool(task.group_columns)
    )
    scope = replace(scope, searches=False) if task.name == BUILT_IN_ROWS else scope  # their own words tell nothing
    classifier = judge_of(load()) if is_judged else load()
    match = match_of(classifier, task, settings.label_map)
    positive = positive_label_of(
        settings,
        match.data_names,
        is_multi_label=task.is_multi_label or classifier.is_multi_label,
        is_needed=settings.needs_positive_label(len(match.data_names)),
        saved=saved_positive(classifier, match),
    )
    clusters = [cue for cue in (*scope.named, *scope.spared) if cue.kind == "slice"]
    wants_features = task.modality.has_clusters and bool(clusters or (scope.searches and task.is_labelled))
    read = partial(run_over, classifier, task, label_map=settings.label_map, positive_label=positive)
    audited = read(split, with_features=wants_features)
    audited.samples = {
        name: replace(
            found,
            advisers=samples[name].advisers,
            ignored=samples[name].ignored,
            is_built_in=task.name == BUILT_IN_ROWS,
        )
        for name, found in audited.samples.items()
    }
    audited.most_edited = rows_for_each_edit(audited.sample, settings.max_calls) if is_judged else None
    if audited.rows:
        _set_thresholds(audited, read, settings, saved_thresholds(classifier, match))
    else:
        audited.thresholds = thresholds_of(classifier, list(match.data_names), settings)
    look_at = None
    if settings.heat_maps and audited.rows and not task.is_multi_label:
        look_at = Looker(
            classifier, task, [task.label_names[target] if target >= 0 else "another class" for target in match.targets]
        )
    about = {"name": classifier.name, "hub_id": classifier.hub_id, "revision": classifier.revision}
    described = {"model": about | ({"is_judge": True} if is_judged else {}), "dataset": task.describe()}
    return Subject(audited=audited, scope=scope, described=described, classifier=classifier, look_at=look_at)


def _of_predictions(source: Any, settings: AuditSettings, scope: Scope) -> Subject:
    read, described = reader_of_predictions(source, settings)
    audited = read(settings.split)
    assert audited.rows
    audited.samples, scope = _planned(audited.samples, audited.split, scope, settings, bool(audited.rows.group_columns))
    _set_thresholds(audited, read, settings, {})
    return Subject(audited=audited, scope=scope, described=described)


def _of_data(data: Any, settings: AuditSettings, scope: Scope) -> Subject:
    """The rows that a model would learn from and be tested on, together."""
    from hf_margctrl.data.loading import load_task

    task = load_task(**settings.data_keywords(dataset=data), for_training=False, inputs_optional=True)
    if task.is_multi_label or not task.is_labelled:
        raise InputError("An audit with no model needs one class a row. Name one column of them with --label_column.")
    tell_what_was_read(task.describe())
    samples = {name: sample_of(task, name) for name in task.splits}
    usual = [name for name in samples if name in STANDARD_SPLITS] or list(samples)
    chosen = [choose_split(samples, settings.split)] if settings.split else usual
    split = chosen[0] if len(chosen) == 1 else " and ".join(chosen)
    hashes = None if task.hashes is None else task.hashes[np.concatenate([task.positions[name] for name in samples])]
    repeats = repeats_in(samples, hashes)
    samples, scope = _planned(samples, chosen[0], scope, settings, has_groups=False)
    audited = Audited(split=split, samples=samples, example_of=examples_from(task), joined=chosen)
    return Subject(audited=audited, scope=scope, described={"model": {}, "dataset": task.describe()}, repeats=repeats)


def _measure(subject: Subject, settings: AuditSettings, model: Any) -> Results:
    audited, scope, described = subject.audited, subject.scope, subject.described
    rows, match = audited.rows, audited.match
    if rows and scope.named and not rows.group_columns:
        columns = group_columns_for(as_many_as_rows_bear(scope.named, audited.sample), audited.sample)
        rows.group_columns = {
            name: column if audited.cell_rows is None else column.take(audited.cell_rows)
            for name, column in columns.items()
        }
    dataset = (
        UNKNOWN_DATASET
        | described["dataset"]
        | {"split_sizes": {name: sample.size for name, sample in audited.samples.items()}}
    )
    if rows:
        dataset |= {"label_names": list(rows.label_names[1::2] if rows.is_multi_label else rows.label_names)}
        dataset |= {
            "multi_label": rows.is_multi_label,
            "group_columns": list(rows.group_columns),
            "group_mode": rows.group_mode,
        }
    results = Results.of(
        {
            "kind": "audit",
            "settings": asdict(settings) | {"model": settings.model if is_name(model) else None},
            "model": UNKNOWN_MODEL | described["model"],
            "dataset": dataset,
            "label_map": match.pairs() if match and rows else None,
            "splits": {audited.split: scores_of(rows, match)} if rows else {},
        }
    )
    if settings.predictions:  # scoring those is quick, and is where their groups are checked
        tell_what_was_read(described["dataset"])
    for scores in results.splits.values():
        if settings.target_fpr is not None and audited.split == "validation":
            scores.warnings.append("The threshold was chosen on these rows, which flatters it.")
        warn_of(scores.warnings)
    if scope.named or scope.checks or scope.searches:
        results.shortcuts = discover_in(audited, scope, edits=settings.confirm)
        results.shortcuts.repeats = subject.repeats
    if not rows and match:
        dataset["label_names"] = list(match.data_names)
    return results


def _read_task(model: Any, load: Callable[[], Classifier], data: Any, settings: AuditSettings) -> tuple[Task, str]:
    flags: dict[str, Any] = {"for_training": False, "inputs_optional": not is_network(model), "seen": Seen.of(model)}
    # An estimator of several columns reads a table. Of one, that is most likely a text, whose words can be searched.
    if len(columns := list(getattr(model, "feature_names_in_", []))) > 1 and not settings.text_column:
        flags["feature_columns"] = settings.feature_columns or columns
    task = task_for(load, data, settings, **flags | ({} if settings.reads_labels else {"seen": None}))
    split = choose_split(task.own_splits, settings.split)
    if not task.is_labelled:
        if (
            settings.gates.keys() - {FLIP_RATE}
            or (settings.fail_under, settings.target_fpr, settings.model_card) != (None,) * 3
        ):
            raise InputError(
                "Without labels only --gate flip_rate can be judged. Leave out the others, or give labels."
            )
        if split not in task.splits:  # the model has seen them, which does not matter here
            task = task_for(load, data, settings, **flags | {"seen": None})
        return task, split
    if n_seen := task.seen_rows.get(split):
        if split not in task.splits or split == "train":
            raise InputError(
                f"The model was trained on {'these rows' if split != 'train' else 'this split'}, so their scores would "
                "flatter it. Give rows that it has not seen, score its own test rows with --predictions RUN, or only "
                "edit these, with --label_column none."
            )
        task.skipped_rows[SEEN] = n_seen
        task.notes.append(f"Rows left out ({SEEN}): {n_seen:,}. The other {len(task.splits[split]):,} are scored.")
    if task.group_columns and task.attributes(split) is None:
        raise InputError(
            f"The {split} split has no {', '.join(task.group_columns)}. Choose another --split, or pass "
            "--group_columns none."
        )
    if settings.target_fpr is not None and "validation" not in task.splits:
        raise InputError("--target_fpr chooses on a validation split. Give --validation_file too, or a --threshold.")
    check_map(settings.label_map, task.label_names)
    return task, split


def _planned(
    samples: dict[str, Sample], split: str, scope: Scope, settings: AuditSettings, has_groups: bool
) -> tuple[dict[str, Sample], Scope]:
    if settings.save_groups and not (samples[split].modality.columns and samples[split].input_columns):
        raise InputError(
            "--save_groups makes a table to train on, but these rows have no evident text or images. Name them with "
            "--text_column or --image_column or, for a run's predictions, audit with --model and --dataset."
        )
    advisers = Advisers.of(settings)
    samples = {
        name: replace(sample.ignoring(settings.ignore_columns), advisers=advisers) for name, sample in samples.items()
    }
    whole = joined_samples(list(samples.values())) if scope.named or scope.spared else samples[split]
    named, spared = fitted_to(whole, scope.named, scope.spared)
    refuse_constant(
        whole, [cue for cue in named if not (settings.model and isinstance(cue, WordCue))]
    )  # it is inserted
    searches = settings.discovers(has_groups=has_groups)
    checks = searches or FLIP_RATE in settings.gates or (settings.discover is None and not settings.predictions)
    return samples, replace(scope, named=named, spared=spared, checks=checks, searches=searches)


def _set_thresholds(
    audited: Audited, read: Callable[..., Audited], settings: AuditSettings, saved: dict[str, float]
) -> None:
    assert audited.rows
    audited.thresholds = thresholds_for(
        settings, audited.rows, lambda: cast(SplitPredictions, read("validation").rows), saved
    )
    audited.rows = audited.rows.at(audited.thresholds)


def _refuse_early(settings: AuditSettings, folder: Path | None) -> None:
    if stranger := next((kind for kind in settings.cue_kinds or () if kind not in all_kinds()), None):
        raise unknown("kind in --cue_kinds", stranger, all_kinds())
    if folder:
        _refuse_folder(folder, settings)
    if settings.model_card:  # imported where needed: most audits can do without the Hub client
        from hf_margctrl.report.hub.model_index import check_card

        check_card(settings.model_card)
    if settings.report_to:
        from hf_margctrl.trainers.support.trackers import new_trackers

        new_trackers(settings.report_to)


def _refuse_folder(folder: Path, settings: AuditSettings) -> None:
    names, inputs = (
        [PREDICTIONS_FILE, *[GROUPS_FILE] * settings.save_groups],
        [*settings.data_files, settings.predictions],
    )
    refuse_users_files(folder, [RESULTS_FILE], overwrite=True, inputs=inputs)
    if (folder / RESULTS_FILE).exists() and read_results(folder).kind != "audit":
        raise InputError(f"{folder} holds a training run, whose results would be lost. Choose another --output_dir.")
    if settings.baseline and Path(settings.baseline).expanduser().resolve() == folder.resolve():
        raise InputError(f"This audit would replace its --baseline, {folder}. Choose another --output_dir.")
    refuse_finished_run(folder, settings.overwrite_output_dir)
    refuse_users_files(folder, names, settings.overwrite_output_dir, inputs)
    if settings.save_groups and (folder / GROUPS_FILE).resolve() in {
        Path(name).expanduser().resolve() for name in inputs if name
    }:
        raise InputError(
            f"--save_groups would replace {folder / GROUPS_FILE}, which is being audited. Choose another --output_dir."
        )


def _store(folder: Path, results: Results, subject: Subject, saves_groups: bool, started: float) -> None:
    audited = subject.audited
    predictions = {audited.split: audited.rows} if audited.rows else {}
    with replacing_run(folder) as draft:
        if search := results.shortcuts:
            found = [listed.cue for listed in search.found]
            cues = [*found, *(cue for cue in subject.scope.named if cue not in found)]
            search.saved_groups = save_groups(draft / GROUPS_FILE, audited.samples, cues) if saves_groups else None
            search.rows_to_label = write_rows_to_label(draft, folder, search.found)
        results.point_specs_at(folder)
        if predictions:
            write_predictions(draft, predictions)
        write_report(draft, results, predictions, audited.example_of, subject.look_at)
        write_results(draft, results | {"seconds": round(time.monotonic() - started, 2)})


def _publish(results: Results, settings: AuditSettings, folder: Path | None) -> None:
    if settings.model_card:
        from hf_margctrl.report.hub.model_index import add_to_card

        add_to_card(settings.model_card, results)
        logger.info("The scores are in the model-index of %s", settings.model_card)
    if settings.report_to:
        from hf_margctrl.trainers.support.trackers import send_to_trackers

        send_to_trackers(settings.report_to, results, folder / "runs" if folder else lasting_events_folder("audit"))
