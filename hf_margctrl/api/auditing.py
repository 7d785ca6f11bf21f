"""The course of an audit: read, predict, score, search, store."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from hf_margctrl.api.objects import classifier_of, is_name, is_network, name_for, take_cues
from hf_margctrl.api.results import AuditResult, Result, lasting_events_folder, model_in, scratch_unless
from hf_margctrl.auditing.advisers import Advisers
from hf_margctrl.auditing.attribution import Looker
from hf_margctrl.auditing.data import SearchedData, data_of_task
from hf_margctrl.auditing.each_label import discover_in
from hf_margctrl.auditing.labels import check_map
from hf_margctrl.auditing.model import run_over, saved_positive, saved_thresholds
from hf_margctrl.auditing.named import fitted_to, group_columns_for
from hf_margctrl.auditing.saved_groups import save_groups
from hf_margctrl.auditing.scoring import apply_gate, apply_gates, scores_of
from hf_margctrl.auditing.search import KINDS
from hf_margctrl.auditing.shortcuts import Audited
from hf_margctrl.auditing.stored import rows_of_run, rows_of_table, run_folder_at
from hf_margctrl.auditing.table import as_one_table
from hf_margctrl.auditing.thresholds import positive_label_of, thresholds_for
from hf_margctrl.cues import Cue
from hf_margctrl.data.prepare.held_apart import SEEN
from hf_margctrl.data.read.source import UNSPLIT, Source
from hf_margctrl.data.read.table_files import class_names_in
from hf_margctrl.data.read.tables import read_table
from hf_margctrl.data.seen import Seen
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.hardware import running_on
from hf_margctrl.report.page import write_report
from hf_margctrl.report.terminal import tell_what_was_read, warn_of
from hf_margctrl.results.records import Results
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
from hf_margctrl.settings.audit import GROUPS_FILE, AuditSettings
from hf_margctrl.settings.keywords import settings_from

logger = logging.getLogger(__name__)

UNKNOWN_MODEL = {"hub_id": None, "pipeline_tag": None}
UNKNOWN_DATASET: dict[str, Any] = {"hub_id": None, "kind": None, "notes": [], "warnings": [], "skipped_rows": {}}


def run_audit(
    model: Any, processor: Any, data: Any, predictions: Any, folder: Path | None, flags: dict[str, Any]
) -> AuditResult:
    started = time.monotonic()
    model, processor = model_in(model, processor)
    predictions = predictions.folder if isinstance(predictions, Result) else predictions
    cues, honest, _ = take_cues(flags)
    names = {"model": name_for(model), "dataset": name_for(data), "predictions": name_for(predictions)}
    settings = settings_from(AuditSettings, flags | names | {"output_dir": folder})
    with running_on(settings.hardware):
        return _audit(settings, model, processor, data, predictions, cues, honest, folder, started)


def _audit(
    settings: AuditSettings,
    model: Any,
    processor: Any,
    data: Any,
    predictions: Any,
    cues: list[Cue],
    honest: list[Cue],
    folder: Path | None,
    started: float,
) -> AuditResult:
    if folder:
        _refuse_folder(folder, settings)
    if settings.model_card:  # imported where needed: most audits can do without the Hub client
        from hf_margctrl.hub.model_index import add_to_card, check_card

        check_card(settings.model_card)
    if settings.report_to:
        from hf_margctrl.trainers.support.trackers import new_trackers, send_to_trackers

        new_trackers(settings.report_to)
    classifier = look_at = None
    if predictions is None:
        task, split = _read_task(model, data, settings)
        tell_what_was_read(task.describe())
        has_groups = bool(task.group_columns)
        searched, cues, honest = _plan_search(data_of_task(task), cues, honest, settings)
        kinds = _kinds(settings, has_groups)
        wants_slices = "slice" in {*kinds, *(cue.kind for cue in [*cues, *honest])} & set(task.modality.cue_kinds)
        classifier = classifier_of(
            model, processor, settings.max_length, settings.trust_remote_code, settings.model_revision
        )
        positive = positive_label_of(
            settings,
            task.label_names,
            is_multi_label=task.is_multi_label,
            is_needed=settings.needs_positive_label(len(task.label_names)),
            saved=saved_positive(classifier, classifier.match(task, settings.label_map)),
        )
        read: Callable[..., Audited] = partial(
            run_over, classifier, task, label_map=settings.label_map, positive_label=positive
        )
        audited = read(split, with_features=wants_slices)
        saved = saved_thresholds(classifier, audited.match) if audited.match else {}
        if settings.heat_maps and audited.match and not task.is_multi_label:
            classes = [task.label_names[own] if own >= 0 else "another class" for own in audited.match.targets]
            look_at = Looker(classifier, task, classes)
        named = {"name": classifier.name, "hub_id": classifier.hub_id, "revision": classifier.revision}
        described = {"model": named, "dataset": task.describe()}
    else:
        read, described = _reader_of_predictions(predictions, settings)
        audited, saved = read(settings.split), {}
        searched, cues, honest = _plan_search(audited.data, cues, honest, settings)
        kinds = _kinds(settings, bool(audited.rows.group_columns))
    audited.data = searched
    audited.rows = audited.rows.at(thresholds_for(settings, audited.rows, lambda: read("validation").rows, saved))
    if cues and not audited.rows.group_columns:
        audited.rows.group_columns = group_columns_for(cues, [audited.values_of(cue) for cue in cues])

    rows = audited.rows
    grouping = {
        "label_names": list(rows.label_names[1::2] if rows.is_multi_label else rows.label_names),
        "multi_label": rows.is_multi_label,
        "group_columns": list(rows.group_columns),
        "group_mode": rows.group_mode,
    }
    results = Results.of(
        {
            "kind": "audit",
            "settings": asdict(settings) | {"model": settings.model if is_name(model) else None},
            "model": UNKNOWN_MODEL | described["model"],
            "dataset": UNKNOWN_DATASET | described["dataset"] | grouping | {"split_sizes": searched.sizes},
            "label_map": audited.match and audited.match.pairs(),
            "splits": {audited.split: scores_of(audited)},
        }
    )
    if predictions is not None:  # scoring those is quick, and is where their groups are checked
        tell_what_was_read(described["dataset"])
    if settings.target_fpr is not None and audited.split == "validation":
        results.splits["validation"].warnings.append("The threshold was chosen on these rows, which flatters it.")
    warn_of(results.splits[audited.split].warnings)
    if kinds or cues:
        options: dict[str, Any] = {
            "confirm": settings.confirm,
            "seed": settings.split_seed,
            "advisers": Advisers.of(settings),
        }
        results.shortcuts = discover_in(audited, kinds=kinds, named=cues, honest=honest, **options)
    with scratch_unless(folder) as place:
        _store(place, results, audited, look_at, cues if settings.save_groups else None, started)
    result = AuditResult(place, is_scratch=folder is None, classifier=classifier)
    if settings.model_card:
        add_to_card(settings.model_card, results)
        logger.info("The scores are in the model-index of %s", settings.model_card)
    if settings.report_to:
        send_to_trackers(settings.report_to, results, folder / "runs" if folder else lasting_events_folder("audit"))
    if settings.fail_under is not None:
        apply_gate(results.splits[audited.split], settings.fail_under, result)
    apply_gates(results.splits[audited.split], settings.gates, result)
    return result


def _refuse_folder(folder: Path, settings: AuditSettings) -> None:
    names, inputs = (
        [PREDICTIONS_FILE, *[GROUPS_FILE] * settings.save_groups],
        [*settings.data_files, settings.predictions],
    )
    refuse_users_files(folder, [RESULTS_FILE], overwrite=True, inputs=inputs)
    if (folder / RESULTS_FILE).exists() and read_results(folder).kind != "audit":
        raise InputError(f"{folder} holds a training run, whose results would be lost. Choose another --output_dir.")
    refuse_finished_run(folder, settings.overwrite_output_dir)
    refuse_users_files(folder, names, settings.overwrite_output_dir, inputs)
    if settings.save_groups and (folder / GROUPS_FILE).resolve() in {
        Path(own).expanduser().resolve() for own in inputs if own
    }:
        raise InputError(
            f"--save_groups would replace {folder / GROUPS_FILE}, which is being audited. Choose another --output_dir."
        )


def _read_task(model: Any, data: Any, settings: AuditSettings) -> tuple[Task, str]:
    from hf_margctrl.data.loading import load_task

    flags = settings.data_keywords(dataset=data)
    # An estimator of several columns reads a table. Of one, that is most likely a text, whose words can be searched.
    if len(columns := list(getattr(model, "feature_names_in_", []))) > 1 and not settings.text_column:
        flags["feature_columns"] = settings.feature_columns or columns
    task = load_task(**flags, for_training=False, inputs_optional=not is_network(model), seen=Seen.of(model))
    split = choose_split(task.own_splits, settings.split)
    if n_seen := task.seen_rows.get(split):
        if split not in task.splits or split == "train":
            raise InputError(
                f"The model was trained on {'these rows' if split != 'train' else 'this split'}, so their scores would "
                "flatter it. Give rows that it has not seen, or score its own test rows with --predictions RUN."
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


def _reader_of_predictions(source: Any, settings: AuditSettings) -> tuple[Callable[..., Audited], dict[str, Any]]:
    """A function from a split's name to its rows, and what the first that it reads says of the model and the data."""
    path, described = Path(source).expanduser() if is_name(source) else None, dict[str, Any]()
    if run := path and run_folder_at(path):
        if settings.label_map:
            raise InputError(f"The predictions in {run} are stored as the data's own classes. Leave out --label_map.")
        stored = read_results(run) if (run / RESULTS_FILE).exists() else {}
        described |= {key: stored.get(key) or {"name": run.resolve().name} for key in ("model", "dataset")}
    elif path:
        table = read_table(path, **settings.table_keywords())
        declared = class_names_in(table.schema)[0]
        table = as_one_table(Source(tables={UNSPLIT: table}, value_names=declared))
    else:
        from hf_margctrl.data.read.objects import read_object

        declared, table = (own := read_object(source)).value_names, as_one_table(own)

    def read(split: str | None) -> Audited:
        if run:
            audited = rows_of_run(run, split, settings)
        else:
            audited, name, notes = rows_of_table(table, path.parent if path else Path(), split, settings, declared)
            described.setdefault("model", {"name": name})
            described.setdefault("dataset", {"name": path.name if path else name_for(source), **notes})
        audited.rows = replace(audited.rows, group_mode=settings.group_mode or audited.rows.group_mode)
        return audited

    return read, described


def _plan_search(
    data: SearchedData, cues: Sequence[Cue], honest: Sequence[Cue], settings: AuditSettings
) -> tuple[SearchedData, list[Cue], list[Cue]]:
    if settings.save_groups and not data.inputs:
        raise InputError(
            "--save_groups makes a table to train on, but these rows have no evident text or images. Name them with "
            "--text_column or --image_column or, for a run's predictions, audit with --model and --dataset."
        )
    return data.ignoring(settings.ignore_columns), *fitted_to(data, cues, honest, settings.concept_model)


def _kinds(settings: AuditSettings, has_groups: bool) -> Sequence[str]:
    return settings.cue_kinds or KINDS if settings.discovers(has_groups=has_groups) else ()


def _store(
    folder: Path,
    results: Results,
    audited: Audited,
    look_at: Looker | None,
    named: Sequence[Cue] | None,
    started: float,
) -> None:
    """Groups are saved, for the findings and then the `named` cues, unless that is None."""
    with replacing_run(folder) as draft:
        found = [one.cue for one in results.shortcuts.found] if results.shortcuts else []
        if results.shortcuts and named is not None and (cues := [*found, *(cue for cue in named if cue not in found)]):
            results.shortcuts.saved_groups = save_groups(draft / GROUPS_FILE, audited.data, cues, audited.features_of)
        results.point_specs_at(folder)
        write_predictions(draft, {audited.split: audited.rows})
        write_report(draft, results, {audited.split: audited.rows}, audited.example_of, look_at)
        write_results(draft, results | {"seconds": round(time.monotonic() - started, 2)})
