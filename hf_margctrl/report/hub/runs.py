"""Pushing a finished run: the files that its `results.json` names, and no others."""

import json
import logging
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import CardData, CommitInfo

from hf_margctrl.data.modalities.table_encoding import TableEncoding
from hf_margctrl.data.seen import SEEN_FILE, keep_for_hub_id
from hf_margctrl.errors import InputError
from hf_margctrl.files import write_json
from hf_margctrl.report.hub.cards import as_markdown, render_card, write_card
from hf_margctrl.report.hub.metadata import parse_card, with_earlier_card
from hf_margctrl.report.hub.model_index import hub_card
from hf_margctrl.report.hub.privacy import dataset_name, publishable
from hf_margctrl.report.hub.upload import Destination, open_repository, upload
from hf_margctrl.report.page import REPORT_FILE
from hf_margctrl.results.records import Results
from hf_margctrl.results.stored import ADAPTER_CONFIG, CARD_FILE, PREDICTIONS_FILE, RESULTS_FILE, read_results
from hf_margctrl.results.written import note_written, users_files

logger = logging.getLogger(__name__)

# The first three tell of single rows of data that may be private. The last is a pickle, which nothing needs to load.
KEPT_LOCAL = (PREDICTIONS_FILE, REPORT_FILE, SEEN_FILE, "training_args.bin")


def own_files(folder: Path, results: Mapping[str, Any]) -> dict[str, Path]:
    """The run's model, processor and plots, by their names in the repository."""
    if not results.get("files") or results.get("kind") == "audit":
        raise InputError(f"{folder} holds no trained model. Name the --output_dir of a finished training run.")
    files = {name: folder / name for name in results["files"] if name not in (*KEPT_LOCAL, CARD_FILE, RESULTS_FILE)}
    for name, path in files.items():
        if Path(name).is_absolute() or ".." in Path(name).parts or not path.is_file():
            raise InputError(f"{folder} lacks {name}, which is part of its run. Restore the file, or repeat the run.")
    is_table = results["dataset"].get("kind") == "table"
    config = json.loads(files["config.json"].read_bytes()) if is_table else {}
    if TableEncoding(config.get("table_encoding", [])).may_name_single_rows:
        raise InputError(
            f"The model in {folder} lists category values that only a few rows may have, such as names. Train it again "
            "to publish it: those are now left out."
        )
    return files


def push_run(folder: Path, destination: Destination, message: str = "Upload the trained model") -> CommitInfo:
    """A card that the user has edited is sent as it is, with what the repository's own has to add."""
    results = read_results(folder)
    files = own_files(folder, results)
    adapter = json.loads(files[ADAPTER_CONFIG].read_bytes()) if ADAPTER_CONFIG in files else {}
    retry = f"Nothing is lost: the model is on disk, and `hf-margctrl push {shlex.quote(str(folder))}` uploads it."
    try:
        destination = open_repository(destination, adapter.get("base_model_name_or_path"))
        card = with_earlier_card(
            _updated_card(folder, results, destination), hub_card(destination), destination.repo_id
        )
        published = json.dumps(publishable(results), indent=1, ensure_ascii=False) + "\n"
        commit = upload(destination, {**files, CARD_FILE: card.encode(), RESULTS_FILE: published.encode()}, message)
    except InputError as error:
        raise InputError(f"{error} {retry}") from error
    except KeyboardInterrupt as stop:
        stop.add_note(retry)
        raise
    keep_for_hub_id(folder, destination.repo_id)
    logger.info("Pushed to %s", commit.repo_url)
    return commit


def _updated_card(folder: Path, results: Results, destination: Destination) -> str:
    """Also stores the results, which now say where they went."""
    card = (
        (folder / CARD_FILE).read_text(encoding="utf-8", errors="replace") if users_files(folder, [CARD_FILE]) else None
    )
    is_edited = card not in (None, render_card(results))
    results["hub"] = destination.record()
    write_json(folder / RESULTS_FILE, results)
    if card and is_edited:
        return (
            card
            if "made_splits" in results["dataset"] or not results["dataset"].get("kind")
            else _migrated(card, results)
        )
    write_card(folder, results)
    note_written(folder, [CARD_FILE])
    return render_card(results)


def _migrated(card_text: str, results: Results) -> str:
    """An earlier release's card names the data's file, may quote rows, and may file its scores under another's data."""
    dataset, card, fresh = results["dataset"], parse_card(card_text), parse_card(render_card(results)).data.to_dict()
    remarks = {f"- {as_markdown(remark)}" for remark in (*dataset.get("notes", []), *dataset.get("warnings", []))}
    text = "\n".join(line for line in card.text.split("\n") if line not in remarks)
    for spelling in (as_markdown(dataset["name"]), dataset["name"]):
        text = re.sub(rf"(?<![\w-]){re.escape(spelling)}(?![\w-])", lambda _: dataset_name(results), text)
    kept = {key: value for key, value in card.data.to_dict().items() if key not in ("datasets", "model-index")}
    return f"---\n{CardData(**fresh | kept).to_yaml()}\n---\n{text}"
