"""A text file's content as UTF-8 with plain line ends, whatever it was saved as."""

import codecs
import gzip
import logging
import re
import zlib
from io import BufferedReader
from pathlib import Path

from hf_margctrl.data.limits import FREELY_UNPACKED_BYTES, MOST_EXPANSION
from hf_margctrl.errors import InputError

logger = logging.getLogger(__name__)

BLOCK_BYTES = 1 << 22
BYTE_ORDER_MARKS = (  # UTF-32's begins with UTF-16's, so it comes first
    ("utf-32", (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)),
    ("utf-16", (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)),
)


def utf8_content(file: BufferedReader, path: Path, encoding: str | None) -> bytes:
    content = _gunzip(file, path) if file.peek(2)[:2] == b"\x1f\x8b" else file.read()
    if encoding := encoding or _encoding(content, path):
        try:
            content = content.decode(encoding).encode()
        except LookupError:
            raise InputError(f"Unknown --encoding {encoding!r}. Give a name such as utf-8, cp1251 or gbk.") from None
        except UnicodeDecodeError as error:
            raise _undecodable(path, content, error.start, f"is not {encoding}") from error
    content = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
    content = content.replace(b"\r", b"\n")
    if content.startswith(b"```"):  # copied from a chat or a README; the blank line keeps the rows' numbers
        content = b"\n" + content.partition(b"\n")[2].rstrip().removesuffix(b"```")
    return content


def refuse_bomb(unpacked_bytes: int, packed_bytes: int, path: Path) -> None:
    if unpacked_bytes > max(FREELY_UNPACKED_BYTES, MOST_EXPANSION * packed_bytes):
        raise InputError(
            f"{path} unpacks to over {MOST_EXPANSION} times its size, which is the limit. If it is a real table, save "
            "it as CSV or Parquet without compression."
        )


def _gunzip(file: BufferedReader, path: Path) -> bytes:
    blocks = []
    try:
        with gzip.open(file) as unpacked:
            while block := unpacked.read(BLOCK_BYTES):
                blocks.append(block)
                refuse_bomb((len(blocks) - 1) * BLOCK_BYTES + len(block), file.tell(), path)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy or export it again.") from error
    return b"".join(blocks)


def _encoding(content: bytes, path: Path) -> str | None:
    """The encoding to convert from, or None for UTF-8."""
    for encoding, marks in BYTE_ORDER_MARKS:
        if content.startswith(marks):
            return encoding
    even, odd = content[0:400:2], content[1:400:2]
    if (4 * even.count(0) > len(even)) != (4 * odd.count(0) > len(odd)):
        return "utf-16-le" if odd.count(0) > even.count(0) else "utf-16-be"
    position = _first_invalid_byte(content)
    if position is None:
        return None
    if not _looks_western(content):
        raise _undecodable(path, content, position, "is neither UTF-8 nor Windows-1252")
    logger.info("%s is not UTF-8, so it is read as Windows-1252. --encoding chooses another.", path.name)
    return "cp1252"


def _first_invalid_byte(content: bytes) -> int | None:
    start = 0
    while start < len(content):
        try:
            start += codecs.utf_8_decode(
                content[start : start + BLOCK_BYTES], None, start + BLOCK_BYTES >= len(content)
            )[1]
        except UnicodeDecodeError as error:
            return start + error.start
    return None


def _looks_western(content: bytes) -> bool:
    """Western accents stand alone among plain letters; other scripts, and UTF-8 with a stray byte, come in runs."""
    runs = re.findall(rb"[\x80-\xff]+", content)
    in_long_runs = sum(len(run) for run in runs if len(run) > 2)
    in_utf8 = sum(len(run) for run in runs if _first_invalid_byte(run) is None)
    high_bytes = sum(map(len, runs))
    return (
        2 * in_long_runs < high_bytes
        and 2 * in_utf8 < high_bytes
        and not re.search(rb"[\x81\x83\x8d\x8f\x90\x9d]", content)
    )


def _undecodable(path: Path, content: bytes, position: int, fault: str) -> InputError:
    line = content.count(b"\n", 0, position) + 1
    return InputError(
        f"{path} {fault} (line {line}, byte 0x{content[position]:02x}). Name its encoding with --encoding, such as "
        "cp1251, gbk or shift_jis, or save it as UTF-8."
    )
