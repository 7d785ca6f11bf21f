"""Writing an audit's scores into an existing card, on disk or on the Hub."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, HfApi

from hf_margctrl.errors import InputError
from hf_margctrl.files import write_text
from hf_margctrl.report.hub.limits import waiting_out_limits
from hf_margctrl.report.hub.metadata import HUB_ID, parse_card, with_index_results
from hf_margctrl.report.hub.upload import Destination, explaining_refusal, require_token, upload
from hf_margctrl.results.stored import CARD_FILE


def check_card(location: str) -> None:
    """Refuse a card that could not be updated, before any work is done for it."""
    parse_card(_text_of(path, location) if (path := _local_card(location)) else hub_card(Destination(location)))


def add_to_card(location: str, results: Mapping[str, Any]) -> None:
    if path := _local_card(location):
        write_text(path, with_index_results(_text_of(path, location), results, path.resolve().parent.name))
    else:
        add_to_hub_card(Destination(location), results)


def add_to_hub_card(destination: Destination, results: Mapping[str, Any]) -> CommitInfo:
    card = with_index_results(hub_card(destination), results, destination.repo_id.rpartition("/")[2])
    return upload(destination, {CARD_FILE: card.encode()}, "Add per-group scores to the model card")


def _local_card(location: str) -> Path | None:
    path = Path(location).expanduser()
    if path.exists():
        return path / CARD_FILE if path.is_dir() else path
    if path.suffix == ".md" or "/" not in location or not HUB_ID.fullmatch(location):
        raise InputError(
            f"--model_card {location} does not exist. Give a README.md, a folder, or a Hub id as owner/name."
        )
    return None


def hub_card(destination: Destination) -> str:
    require_token(destination.token)
    with explaining_refusal(destination.repo_id):
        path = waiting_out_limits(partial(_download_card, destination))
    return _text_of(path, destination.repo_id) if path else ""


def _download_card(destination: Destination) -> Path | None:
    api, repo_id, revision = HfApi(token=destination.token), destination.repo_id, destination.revision
    api.auth_check(repo_id, write=True)
    if CARD_FILE not in api.list_repo_files(repo_id, revision=revision):
        return None
    return Path(api.hf_hub_download(repo_id, CARD_FILE, revision=revision, force_download=True))


def _text_of(path: Path, location: str) -> str:
    """Empty where the model has no card yet."""
    try:
        return path.read_bytes().decode("utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError as error:
        raise InputError(f"--model_card {location} is not UTF-8 text. Name the model's {CARD_FILE}.") from error
