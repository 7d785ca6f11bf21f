"""Datasets on the Hub, or saved by `datasets`. Their Arrow files stay on disk, mapped into memory."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import datasets
from huggingface_hub import HfApi, errors as hub_errors

from hf_margctrl.compat import fingerprint_of
from hf_margctrl.data.roles.labels import named_indices
from hf_margctrl.data.source import UNSPLIT, Source
from hf_margctrl.data.split_names import with_standard_names
from hf_margctrl.data.stacking import BULKY_CELL_BYTES, with_column
from hf_margctrl.errors import InputError, hub_reason

TIMEOUT_SECONDS = 10


class UnknownDataset(InputError):
    """The Hub answered, and has no such dataset."""


def read_hub(hub_id: str, config: str | None = None, revision: str | None = None) -> Source:
    # To `datasets`, names such as csv and pandas mean a reader of the current folder's files, even of pickles.
    if hub_id.isidentifier() and find_spec(f"datasets.packaged_modules.{hub_id}"):
        raise UnknownDataset(f"{hub_id!r} is a file format, not a Hub dataset.")
    outage = _outage(hub_id, revision)
    was_offline = datasets.config.HF_HUB_OFFLINE
    # Offline, `datasets` goes straight to its cache instead of retrying for minutes.
    datasets.config.HF_HUB_OFFLINE = was_offline or outage is not None
    try:
        loaded = datasets.load_dataset(hub_id, config, revision=revision)
    except Exception as error:  # `datasets` reports a bad configuration, file or download with many builtin types
        if isinstance(error, MemoryError) or "space" in str(error.__cause__ or error).lower().split():
            raise
        raise InputError(_explanation(hub_id, outage, error)) from error
    finally:
        datasets.config.HF_HUB_OFFLINE = was_offline
    source = source_of(loaded, name=hub_id)
    source.hub_id = hub_id
    if outage:
        source.notes.append(f"{outage}, so the latest cached copy of {hub_id} is used, whatever its revision.")
    return source


def read_saved(folder: Path) -> Source:
    """A folder written by `save_to_disk`."""
    try:
        return source_of(datasets.load_from_disk(folder), name=folder.resolve().name)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot read the saved dataset {folder}: {error}. Save it again.") from error


def source_of(loaded: datasets.Dataset | Mapping[str, datasets.Dataset], name: str) -> Source:
    parts = with_standard_names({UNSPLIT: loaded} if isinstance(loaded, datasets.Dataset) else loaded)
    source = Source(tables={}, name=name, version=" ".join(map(fingerprint_of, parts.values())))
    declared = {split: _class_names(part.features) for split, part in parts.items()}
    for split, part in parts.items():
        table = part.with_format("arrow")[:]  # follows `select`, `shuffle` and `filter`, with a chunk for each row
        is_scattered = table.num_columns and table.column(0).num_chunks > len(table) / 2
        table = table.combine_chunks() if is_scattered and table.nbytes < BULKY_CELL_BYTES * len(table) else table
        for column, names in declared[split].items():
            if all(others.get(column, names) == names for others in declared.values()):
                source.value_names[column] = names
            else:  # the splits number their classes differently
                table = with_column(table, column, named_indices(table[column], column, names).as_text())
        items = {name: kind.feature for name, kind in part.features.items() if hasattr(kind, "feature")}
        source.tables[split], source.list_names = table, source.list_names | _class_names(items)
    return source


def _class_names(features: dict[str, Any]) -> dict[str, list[str]]:
    return {name: kind.names for name, kind in features.items() if isinstance(kind, datasets.ClassLabel) and kind.names}


def _outage(hub_id: str, revision: str | None) -> str | None:
    """Ask the Hub once, without retries: None if the dataset can be read, else why the Hub is of no help now."""
    try:
        if HfApi().dataset_info(hub_id, revision=revision, timeout=TIMEOUT_SECONDS).gated:
            HfApi().auth_check(hub_id, repo_type="dataset")
    except hub_errors.GatedRepoError as error:
        raise InputError(
            f"The dataset {hub_id} is gated. Accept its terms on its Hub page, then run `hf auth login`."
            + hub_reason(error)
        ) from error
    except hub_errors.RevisionNotFoundError as error:
        raise InputError(f"The dataset {hub_id} has no revision {revision!r}. Check --revision.") from error
    except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError) as error:
        raise UnknownDataset(f"The Hub has no dataset {hub_id!r} (for a private one, run `hf auth login`).") from error
    except hub_errors.HfHubHTTPError as error:
        if (status := error.response.status_code) in (401, 403, 404):
            raise UnknownDataset(
                f"The Hub refuses the dataset {hub_id!r} (status {status}; for a private one, run `hf auth login`)."
                + hub_reason(error)
            ) from error
        return f"The Hub answered with an error (status {status}.{hub_reason(error)})"
    except hub_errors.OfflineModeIsEnabled:
        return "The Hub cannot be reached while HF_HUB_OFFLINE is set"
    except Exception as error:  # the HTTP library, and so its errors, differ between versions of huggingface_hub
        return f"The Hub cannot be reached ({type(error).__name__})"
    return None


def _explanation(hub_id: str, outage: str | None, error: Exception) -> str:
    local = "a local copy (--data_dir for a benchmark, else a file or folder as --dataset)"
    if outage:
        return f"{outage}, and the dataset {hub_id} is not cached. Try again later, or give {local}."
    cause = " ".join(str(error.__cause__ or error).split("Example of usage")[0].split())[:600].rstrip(".")
    if "config" in cause.lower():
        return f"Cannot load the dataset {hub_id}: {cause}. Choose with --dataset_config."
    return f"Cannot load the dataset {hub_id}: {cause}. Try again, or give {local}."
