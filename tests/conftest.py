"""Keeps every test off the network and out of the user's caches.

The Hugging Face libraries read their environment once, on import, so it is set here before any test module loads.
"""

import atexit
import gc
import json
import logging
import os
import shutil
import sys
import tempfile
import time
import types
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.hub_stand_in import WRITE_TOKEN, HubStandIn

STAND_IN = HubStandIn()
HOME = Path(tempfile.mkdtemp(prefix="hf_margctrl_tests_"))
atexit.register(shutil.rmtree, HOME, ignore_errors=True)

# None removes a variable.
ISOLATION = {
    "HF_ENDPOINT": STAND_IN.url,
    # `datasets` also asks a host called "datasets-server." + the endpoint's. As a proxy, the stand-in gets that too.
    "http_proxy": STAND_IN.url,
    "no_proxy": "127.0.0.1,localhost",
    "HF_HOME": str(HOME / "huggingface"),
    "HF_MARGCTRL_CACHE": str(HOME / "hf_margctrl"),
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_XET": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    **dict.fromkeys(["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]),
    **dict.fromkeys(["HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_METRICS_CACHE", "HF_MODULES_CACHE"]),
}
# An xdist worker inherits the changed environment, so the first process hands the original values down.
REPLACED = "HF_MARGCTRL_TESTS_REPLACED"
os.environ.setdefault(REPLACED, json.dumps({name: os.environ.get(name) for name in ISOLATION}))
for _name, _value in ISOLATION.items():
    os.environ.pop(_name, None)
    if _value is not None:
        os.environ[_name] = _value
# Marked as absent, or accelerate would search the disk for this optimiser at every training step.
sys.modules.setdefault("lomo_optim", None)


@pytest.hookimpl(wrapper=True)
def pytest_collection() -> Iterator[None]:
    """Collection imports torch and transformers. Their million objects stay, so the collector need not search them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_runtest_logfinish() -> None:
    """Every `Trainer.train` runs a full collection, which would search all that earlier tests imported and kept."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def blank_plots() -> Iterator[Callable[..., None]]:
    """Figures are built but saved blank, since drawing one takes longer than a tiny run. Yields the real `savefig`."""
    from matplotlib.figure import Figure
    from PIL import Image

    savefig = Figure.savefig
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", lambda figure, path, **options: Image.new("1", (1, 1)).save(path, "PNG"))
        yield savefig


@pytest.fixture
def real_plots(blank_plots: Callable[..., None], monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", blank_plots)


@pytest.fixture
def hub() -> Iterator[HubStandIn]:
    """An empty Hub, with nobody logged in and nothing of it cached. Subprocesses reach it too."""
    yield STAND_IN
    STAND_IN.reset()
    for folder in [HOME / "huggingface/hub", *HOME.glob("huggingface/datasets/*___*")]:
        shutil.rmtree(folder, ignore_errors=True)
    if file_system := sys.modules.get("huggingface_hub.hf_file_system"):
        file_system.HfFileSystem.clear_instance_cache()


@pytest.fixture
def logged_in(hub: HubStandIn, monkeypatch: pytest.MonkeyPatch) -> str:
    """Log in as the stand-in's USER with a write token, and return it."""
    monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)
    return WRITE_TOKEN


@pytest.fixture
def instant_retries(monkeypatch: pytest.MonkeyPatch) -> None:
    """Skip the 23 s that the Hub client sleeps between its retries of a failing request."""
    clock = types.SimpleNamespace(**{**vars(time), "sleep": lambda seconds: None})
    monkeypatch.setattr("huggingface_hub.utils._http.time", clock)


@pytest.fixture(scope="session")
def original_environment() -> dict[str, str]:
    """For a subprocess that needs the real Hub and the user's model cache. It keeps the tests' own product cache."""
    original = json.loads(os.environ[REPLACED])
    kept = {name: ISOLATION[name] for name in ("HF_MARGCTRL_CACHE", "HF_UPDATE_DOWNLOAD_COUNTS", "OMP_NUM_THREADS")}
    return {name: value for name, value in {**os.environ, **original, **kept}.items() if value is not None}


@pytest.fixture(scope="session")
def shared_data() -> Path:
    """The folder of public data sets, which cannot be part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return folder


@pytest.fixture(autouse=True)
def usual_logging() -> Iterator[None]:
    """The command line sets up the package's logger for the rest of its process."""
    yield
    logger = logging.getLogger("hf_margctrl")
    logger.setLevel(logging.NOTSET)
    logger.handlers, logger.propagate = [], True
