"""Giving a run the shortcuts that were named, that the training rows suggest, or that an audit of a model finds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from hf_margctrl.auditing.advisers import Advisers
from hf_margctrl.auditing.classifiers import Inputs
from hf_margctrl.auditing.concepts import encoder_of
from hf_margctrl.auditing.data import data_of_task
from hf_margctrl.auditing.labels import LabelMatch
from hf_margctrl.auditing.model import audited_from
from hf_margctrl.auditing.named import SliceFeatures, cue_values, group_columns_for
from hf_margctrl.auditing.networks import Network
from hf_margctrl.auditing.search import KINDS
from hf_margctrl.auditing.shortcuts import discover
from hf_margctrl.cues import Cue
from hf_margctrl.cues.concepts import ConceptCue
from hf_margctrl.cues.cue import UNKNOWN
from hf_margctrl.data.batches import Rows
from hf_margctrl.data.prepare.splits import STANDARD_SPLITS
from hf_margctrl.data.rows import rows_from
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.models.inference import head_reads_features, predict_features, visiting
from hf_margctrl.repairing.leads import Leads, mark
from hf_margctrl.repairing.planted import Reading, sort_by_meaning, spelt_out
from hf_margctrl.repairing.proposals import propose
from hf_margctrl.results.records import Shortcut
from hf_margctrl.trainers.support.stages import agreed
from hf_margctrl.training.preparation import Prepared

ROWS_FOR_A_CONCEPT = 400


def slice_features(task: Task, given: Network | None, trust_remote_code: bool) -> SliceFeatures:
    """Under the model that a slice names, or else the `given` one."""

    @cache
    def features(model: str | None, split: str) -> np.ndarray | None:
        network = Network.load(model, trust_remote_code=trust_remote_code) if model else given
        return network.outputs(task, split, with_features=True).features if network else None

    return lambda cue, split: features(cue.model, split)


def add_groups(task: Task, cues: Sequence[Cue], features_of: SliceFeatures, *, are_needed: bool) -> None:
    """Cross the task's groups with the cues' values, in each split that has them for every row."""
    data = data_of_task(task)
    for split in task.splits:
        values = [cue_values(data, cue, split, features_of) for cue in cues]
        gaps = [(cue, own == UNKNOWN) for cue, own in zip(cues, values, strict=True)]
        if are_needed and (partial := next((cue for cue, gap in gaps if gap.any() and not gap.all()), None)):
            raise InputError(
                f"The shortcut ({partial.name}) is empty in some {split} rows, so it cannot be a method's groups. Fill "
                "it in, or use --loss auto, which infers the rest."
            )
        if cues and not any(gap.any() for _, gap in gaps):
            task.add_groups(split, group_columns_for(cues, values))


def leads_for(
    prepared: Prepared,
    cues: Sequence[Cue],
    honest: Sequence[Cue],
    features_of: SliceFeatures,
    advisers: Advisers,
    seed: int,
) -> tuple[Leads, list[Shortcut]]:
    """Also what the audit found, where a repair had to look for its shortcuts."""
    task, processor, is_frozen = prepared.task, prepared.blueprint.processor, prepared.mode == "frozen"
    splits, are_named, found = {name: prepared.splits[name] for name in STANDARD_SPLITS}, bool(cues), []
    has_features = is_frozen or head_reads_features(prepared.example_model, splits["train"])
    fine_tuning = prepared.fine_tuning if has_features else None
    caches = prepared.keeps_head and not is_frozen and has_features and not fine_tuning
    frozen = prepared.frozen if caches or is_frozen else None  # so the given model runs once, for audit and search
    data = data_of_task(task)
    if any(isinstance(cue, ConceptCue) for cue in cues):
        data = replace(data, sample=_sample_for_concepts(prepared))

    def raw_rows(inputs: list[Inputs]) -> Rows:
        return rows_from(task.modality, inputs, processor, prepared.max_length)

    def as_rows(inputs: list[Inputs]) -> Rows:
        return prepared.rows(raw_rows(inputs))

    def features(inputs: list[Inputs]) -> np.ndarray:
        if frozen:
            return frozen.raw_features(frozen.rows(raw_rows(inputs)))
        if fine_tuning:
            return fine_tuning.initial_features(raw_rows(inputs))
        with visiting(prepared.example_model, prepared.device) as model:
            return predict_features(model, raw_rows(inputs))

    loose: list[Cue] = []
    meaningful: list[Cue] = []
    labels, reading = splits["train"].known_labels, Reading(features, prepared.blueprint.pretrained)
    if prepared.keeps_head and not cues:
        found = _audit_of_training_rows(prepared, honest, advisers, seed)
        # A word that merely goes with mistakes is most often honest, so it waits for the user to name it.
        telling = [one.cue for one in found if one.gives_class_away]
        cues = telling or [one.cue for one in found if one.kind != "word"][:1]
    elif not cues:
        spared = [cue_values(data, cue, "train", features_of) for cue in honest]
        proposals = propose(data, labels, data.columns if task.has_own_groups else task.group_columns, spared, seed)
        cues, meaningful = agreed(sort_by_meaning(data, proposals, labels, reading, seed)) if has_features else ([], [])
        loose = proposals.others
    elif has_features:
        cues = agreed(spelt_out(data, cues, labels, reading, seed))
    cues = [*cues, *loose]
    marked = mark(data, splits, cues, honest, n_loose=len(loose), features_of=features_of, as_rows=as_rows, seed=seed)
    encoder_of.cache_clear()
    cached = (lambda rows: frozen.raw_features(frozen.rows(rows))) if frozen and caches else None
    cached = fine_tuning.initial_features if fine_tuning else cached
    repairs, starts_fitted = prepared.keeps_head, prepared.fits_head
    return Leads(cues, marked, len(loose), are_named, repairs, cached, data, meaningful, starts_fitted), found


def _sample_for_concepts(prepared: Prepared) -> dict[str, np.ndarray]:
    """Chosen by the rows' content, so that another seed or split finds them in the cache."""
    keys = {name: np.array(prepared.raw_splits[name].inputs.content_keys()) for name in ("train", "validation")}
    last = np.sort(np.concatenate(list(keys.values())))[:ROWS_FOR_A_CONCEPT][-1]
    return {name: np.flatnonzero(own <= last) for name, own in keys.items()}


def _audit_of_training_rows(prepared: Prepared, honest: Sequence[Cue], advisers: Advisers, seed: int) -> list[Shortcut]:
    """Slices are left out: the search infers its own."""
    task = prepared.task
    network = Network(
        prepared.example_model.to(prepared.device), prepared.blueprint.processor, max_length=prepared.max_length
    )
    outputs = network.outputs(task, "train", with_features=any(cue.kind == "slice" for cue in honest))
    audited = audited_from(network, task, "train", LabelMatch.same(task.label_names), outputs)
    return discover(audited, kinds=set(KINDS) - {"slice"}, honest=honest, seed=seed, advisers=advisers).found
