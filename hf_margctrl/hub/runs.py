"""Pushing a finished run: the files that its `results.json` names, and no others."""

import json
import logging
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo

from hf_margctrl.errors import InputError
from hf_margctrl.files import write_json, write_text
from hf_margctrl.hub.cards import CARD_FILE, render_card, write_card
from hf_margctrl.hub.metadata import with_true_dataset
from hf_margctrl.hub.privacy import publishable
from hf_margctrl.hub.upload import Destination, upload
from hf_margctrl.report.page import REPORT_FILE
from hf_margctrl.results.stored import PREDICTIONS_FILE, RESULTS_FILE, read_results

logger = logging.getLogger(__name__)

# The first two show single rows of data that may be private. The last is a pickle, which nothing needs to load.
KEPT_LOCAL = (PREDICTIONS_FILE, REPORT_FILE, "training_args.bin")


def own_files(folder: Path, results: Mapping[str, Any]) -> dict[str, Path]:
    """The run's model, processor and plots, by their names in the repository."""
    if not results.get("files") or results.get("kind") == "audit":
        raise InputError(f"{folder} holds no trained model. Name the --output_dir of a finished training run.")
    files = {name: folder / name for name in results["files"] if name not in (*KEPT_LOCAL, CARD_FILE, RESULTS_FILE)}
    for name, path in files.items():
        if Path(name).is_absolute() or ".." in Path(name).parts or not path.is_file():
            raise InputError(f"{folder} lacks {name}, which is part of its run. Restore the file, or repeat the run.")
    return files


def push_run(folder: Path, destination: Destination, message: str = "Upload the trained model") -> CommitInfo:
    """Upload to a destination that `open_repository` returned. A card that the user has edited is sent as it is."""
    results = read_results(folder)
    files = own_files(folder, results)
    card = folder / CARD_FILE
    stored = card.read_text(encoding="utf-8", errors="replace") if card.is_file() else None
    edited = stored not in (None, render_card(results))
    if stored and (corrected := with_true_dataset(stored, results["dataset"])) != stored:
        write_text(card, corrected)
    results["hub"] = destination.record()
    write_json(folder / RESULTS_FILE, results)
    if not edited:
        write_card(folder, results)
    published = json.dumps(publishable(results), indent=1, ensure_ascii=False) + "\n"
    retry = f"Nothing is lost: the model is on disk, and `hf-margctrl push {shlex.quote(str(folder))}` uploads it."
    try:
        commit = upload(destination, {**files, CARD_FILE: card, RESULTS_FILE: published.encode()}, message)
    except InputError as error:
        raise InputError(f"{error} {retry}") from error
    except KeyboardInterrupt as stop:
        stop.add_note(retry)
        raise
    logger.info("Pushed to %s", commit.repo_url)
    return commit
