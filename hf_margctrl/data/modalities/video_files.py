"""The one place where a video is opened. PyAV is the `video` extra, so it is imported late."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from hf_margctrl.data.limits import MOST_PIXELS
from hf_margctrl.errors import InputError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg")
# FFmpeg goes by content, not by name, and would follow a playlist to other files or to the network.
CONTAINERS = "mov,avi,matroska,mpeg,mpegts"


@contextmanager
def _opened(path: str) -> Iterator[tuple[Any, Any]]:
    try:
        import av
    except ImportError as error:
        raise InputError("Reading videos needs PyAV. Run: pip install 'hf-margctrl[video]'") from error
    try:
        with Path(path).open("rb") as file, av.open(file, options={"format_whitelist": CONTAINERS}) as container:
            if not container.streams.video:
                raise ValueError("it has no video stream")
            stream = container.streams.video[0]
            if stream.width * stream.height > MOST_PIXELS:
                raise ValueError(f"its frames have more than the limit of {MOST_PIXELS:,} pixels")
            yield container, stream
    except (av.FFmpegError, OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the video {path}: {reason}. Replace or remove it.") from error


def count_frames(path: str) -> int:
    """Counted from the packets, which is far quicker than decoding them."""
    with _opened(path) as (container, stream):
        if not (count := sum(packet.size > 0 for packet in container.demux(stream))):
            raise ValueError("it has no frames")
    return count


def read_frames(path: str, start: int, stride: int, count: int, side: int) -> np.ndarray:
    """Frames x side x side x RGB: upright, resized by the shorter side, and cut to the centre.

    The last frame is repeated where the video ends early.
    """
    with _opened(path) as (container, stream):
        chosen = islice(container.decode(stream), start, start + (count - 1) * stride + 1, stride)
        frames = [_central_square(frame, side) for frame in chosen]
        if not frames:
            raise ValueError("its frames cannot be decoded")
    return np.stack(frames + frames[-1:] * (count - len(frames)))


def _central_square(frame: Any, side: int) -> np.ndarray:
    scale = side / min(frame.width, frame.height)
    width, height = round(frame.width * scale), round(frame.height * scale)
    pixels = frame.to_ndarray(format="rgb24", width=width, height=height, interpolation="AREA")
    top, left = (height - side) // 2, (width - side) // 2
    return np.rot90(pixels[top : top + side, left : left + side], round(frame.rotation / 90))
