"""What a launcher tells each process, read as Accelerate reads it. Nothing here waits for another process."""

import os

# Of torchrun and `accelerate launch`, then of Intel MPI and MPICH, Open MPI and MVAPICH.
SIZE = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
RANK = ("RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK")
LOCAL_RANK = ("LOCAL_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK")
LOCAL_SIZE = ("LOCAL_WORLD_SIZE", "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE")


def n_processes() -> int:
    return _first_of(SIZE) or 1


def is_main_process() -> bool:
    return n_processes() == 1 or not _first_of(RANK)


def local_rank() -> int | None:
    """The process's number on its machine, which is also its GPU's."""
    return _first_of(LOCAL_RANK)


def leave_process_group() -> None:
    """Make this process a worker of its own, on its own GPU."""
    if n_processes() == 1:
        return
    rank, visible = local_rank() or 0, os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = [str(rank)] if visible is None else visible.split(",")
    os.environ["CUDA_VISIBLE_DEVICES"] = devices[rank % len(devices)]
    for name in (*SIZE, *RANK, *LOCAL_RANK, *LOCAL_SIZE):
        os.environ.pop(name, None)


def _first_of(names: tuple[str, ...]) -> int | None:
    return next((value for name in names if (value := int(os.environ.get(name, -1))) >= 0), None)
