"""What `accelerate launch` and `torchrun` tell each process. Nothing here waits for another process."""

import os


def n_processes() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def local_rank() -> int | None:
    """The process's number on its machine, which is also its GPU's."""
    return rank if (rank := int(os.environ.get("LOCAL_RANK", -1))) >= 0 else None
