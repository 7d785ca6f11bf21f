"""The Optuna study that workers share: what it is of, its finished runs, and who is training which of the others."""

import json
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import optuna
import psutil
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from hf_margctrl.api.record import PATH_FLAGS, data_digest
from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.cli.sweep.trials import Record, Run, digest, shared_flags
from hf_margctrl.errors import FolderInUse, InputError
from hf_margctrl.files import write_json
from hf_margctrl.results.claims import claimed
from hf_margctrl.settings.sweep import SweepSettings
from hf_margctrl.settings.training import PLAN_FLAGS

STUDY_FORMAT = 1
IDENTITY_FILE = "study.json"
JOURNAL_FILE = "journal.log"
WORK_FOLDER = "work"
HEARTBEAT_SECONDS, SILENT_SECONDS_UNTIL_DEAD = 30, 300
WORKER_PREFIX = "worker:"


def study_identity(settings: SweepSettings, prepared: Prepared, rules: Sequence[str]) -> dict[str, Any]:
    """What all runs of a study share. It holds no path, so that it is the same on every machine."""
    # The flags that override presets are part of each run's key instead.
    flags = shared_flags(settings)
    return {name: value for name, value in flags.items() if name not in (*PATH_FLAGS, *PLAN_FLAGS)} | {
        "model": prepared.describe()["model"]["name"],
        "data": data_digest(prepared.raw_splits.values()),
        "select": list(rules),
        "format_version": STUDY_FORMAT,
        "weights": prepared.weights,
        "fits_head": prepared.fits_head,
        "tune_threshold": settings.tune_threshold,
    }


def _stored_identity(folder: Path) -> Any:
    try:
        return json.loads((folder / IDENTITY_FILE).read_bytes())
    except (OSError, ValueError):
        return None


@contextmanager
def claimed_for(folder: Path, identity: Mapping[str, Any], overwrite: bool) -> Iterator[None]:
    """A folder belongs to one dataset and model; the methods, trials and seeds may change."""
    with ExitStack() as held:
        try:
            held.enter_context(claimed(folder / WORK_FOLDER, team=digest(identity)))
        except FolderInUse as error:
            raise FolderInUse(
                f"A sweep with other data or settings is writing to {folder}. Wait for it to end, or choose another "
                "--output_dir."
            ) from error
        _record_identity(folder, identity, overwrite)
        yield


def workers_lock(folder: Path) -> FileLock:
    """For what the workers of one sweep must do in turn."""
    return FileLock(folder / f".{JOURNAL_FILE}.lock")


def _record_identity(folder: Path, identity: Mapping[str, Any], overwrite: bool) -> None:
    stored = _stored_identity(folder)
    if stored == identity:
        return
    if isinstance(stored, dict) and "weights" not in stored and not overwrite:
        raise InputError(
            f"{folder} holds a sweep that an earlier release began, with other presets. Its tables and results.json "
            "still open, and have each winner's command. To search further, choose another --output_dir."
        )
    if isinstance(stored, dict) and not overwrite:
        changed = sorted(key for key in {*stored, *identity} if stored.get(key) != identity.get(key))
        raise InputError(
            f"{folder} holds a sweep that differs in: {', '.join(changed)}. Choose another --output_dir, or pass "
            "--overwrite_output_dir."
        )
    write_json(folder / IDENTITY_FILE, identity)


def open_storage(url: str | None, folder: Path) -> Any:
    if url is None:
        path = folder / JOURNAL_FILE
        try:
            return JournalStorage(JournalFileBackend(str(path), lock_obj=_JournalLock(path)))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged. Delete it to start the sweep again.") from error
    try:
        with workers_lock(folder):  # workers that start together would both create the tables
            return optuna.storages.RDBStorage(url, engine_kwargs={"pool_pre_ping": True})
    except Exception as error:  # each database driver has its own; their messages may quote the password
        raise InputError(
            f"Cannot open the --storage database ({type(error).__name__}). Give a URL such as sqlite:///study.db or "
            "postgresql://user@host/name, check that the database is up, and install its Python driver."
        ) from error


class _JournalLock:
    """Unlike Optuna's own lock, this one dies with its process, and mends the line that a kill has cut short."""

    def __init__(self, journal: Path) -> None:
        self.journal, self.lock = journal, workers_lock(journal.parent)

    def acquire(self) -> bool:
        self.lock.acquire()
        with self.journal.open("rb+") as file:
            size = file.seek(0, 2)
            file.seek(max(size - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
        return True

    def release(self) -> None:
        self.lock.release()


class SharedStudy:
    """Only finished runs become Optuna trials, so a kill leaves nothing to clean up but a claim that lapses."""

    def __init__(self, storage: Any, identity: str, rules: Sequence[str]) -> None:
        self.rules, self._worker = rules, WORKER_PREFIX + uuid.uuid4().hex
        self.study = optuna.create_study(
            storage=storage,
            study_name=f"hf-margctrl-{STUDY_FORMAT}-{identity}",
            directions=["maximize"] * len(rules),
            load_if_exists=True,
        )

    def records(self) -> dict[str, Record]:
        """By run key. Where a worker that seemed dead finished a run too, the first record counts."""
        stored = (trial.user_attrs for trial in reversed(self.study.get_trials(deepcopy=False)))
        return {entry["key"]: entry["record"] for entry in stored if "record" in entry}

    def add(self, run: Run, record: Record) -> None:
        outcomes = [record["rules"][rule] for rule in self.rules]
        states = {outcome["state"] for outcome in outcomes}
        state = TrialState.FAIL if "failed" in states else TrialState.COMPLETE
        state = TrialState.PRUNED if states == {"pruned"} else state
        described = {"method": run.trial.method, "parameters": run.trial.parameters, "seed": run.seed}
        self.study.add_trial(
            optuna.trial.create_trial(
                state=state,
                values=[outcome["validation"] for outcome in outcomes] if state == TrialState.COMPLETE else None,
                user_attrs={**described, "key": run.key, "record": record},
            )
        )

    @contextmanager
    def claim(self, runs: Sequence[Run], take: Callable[[list[Run]], list[Run]]) -> Iterator[list[Run]]:
        """Reserve what `take` picks from the runs that are neither finished nor another worker's. It may be none."""
        while chosen := take(self._available(runs)):
            self._announce(chosen)
            # Each worker writes before it reads, so of two that want the same run at least one sees the other.
            if len(self._available(chosen)) == len(chosen):
                break
            self._announce([])
            time.sleep(random.SystemRandom().uniform(0, 0.5))
        if not chosen:
            yield []
            return
        done = threading.Event()
        heart = threading.Thread(target=self._beat, args=(chosen, done), daemon=True)
        heart.start()
        try:
            yield chosen
        finally:
            done.set()
            heart.join()
            self._announce([])

    def _available(self, runs: Sequence[Run]) -> list[Run]:
        # Claims are read first: a run that finishes between the two reads is then seen in one or the other.
        others = [
            claim
            for name, claim in self.study.user_attrs.items()
            if name.startswith(WORKER_PREFIX) and name != self._worker and claim["runs"] and _is_alive(claim)
        ]
        taken = {key for claim in others for key in claim["runs"]} | self.records().keys()
        return [run for run in runs if run.key not in taken]

    def _announce(self, runs: Sequence[Run]) -> None:
        process = {"host": _host(), "pid": psutil.Process().pid}
        self.study.set_user_attr(self._worker, process | {"time": time.time(), "runs": [run.key for run in runs]})

    def _beat(self, runs: Sequence[Run], done: threading.Event) -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            self._announce(runs)


def _host() -> str:
    """Containers can share a host name, and yet not see each other's processes."""
    with suppress(OSError):
        return f"{socket.gethostname()} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _is_alive(claim: Mapping[str, Any]) -> bool:
    if time.time() - claim["time"] > SILENT_SECONDS_UNTIL_DEAD:
        return False
    try:
        return claim["host"] != _host() or psutil.Process(claim["pid"]).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
