"""New Python processes that do not wait for torch and transformers to be imported.

Each is forked from a server that has imported those libraries and nothing else, so the package starts afresh in it.
A test of what gets imported needs `subprocess` instead.
"""

import contextlib
import gc
import multiprocessing
import os
import runpy
import socket
import sys
import tempfile
from pathlib import Path

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(["transformers.trainer", "transformers.pipelines", "matplotlib.figure", "optuna", "timm"])
PATIENCE_SECONDS = 600


@contextlib.contextmanager
def started(*arguments, cwd=".", **environment):
    """Start `python -c CODE ...`, `python -m MODULE ...` or `python SCRIPT ...`, and kill it when the block ends."""
    with tempfile.TemporaryDirectory() as streams:
        given = (list(map(str, arguments)), Path(cwd).resolve(), os.environ | environment, streams)
        process = SERVER.Process(target=_act_as_python, args=given)
        process.streams = Path(streams)
        process.start()
        try:
            yield process
        finally:
            process.kill()
            process.join()


def output_of(process):
    """Wait for it to succeed, and return what it printed."""
    process.join(PATIENCE_SECONDS)
    assert process.exitcode == 0, (process.streams / "stderr").read_text(encoding="utf-8")[-3000:]
    return (process.streams / "stdout").read_text(encoding="utf-8")


def python(*arguments, **options):
    with started(*arguments, **options) as process:
        return output_of(process)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def ranks(n_processes, *arguments):
    """Run a distributed job on the CPU beside the block, whose end waits for every rank to succeed."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": str(n_processes), "LOCAL_WORLD_SIZE": str(n_processes), "CUDA_VISIBLE_DEVICES": ""}
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(started(*arguments, RANK=str(rank), LOCAL_RANK=str(rank), **shared))
            for rank in range(n_processes)
        ]
        yield
        for process in processes:
            output_of(process)


def _act_as_python(arguments, cwd, environment, streams):
    gc.freeze()
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(Path(streams, name), os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = [str(cwd), *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    match arguments:
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            exec(code, {"__name__": "__main__"})
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__")
        case [script, *_]:
            sys.argv = arguments
            runpy.run_path(script, run_name="__main__")
