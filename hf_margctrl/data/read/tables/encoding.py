"""A text file's content as UTF-8 with plain line ends, whatever it was saved as."""

import codecs
import gzip
import logging
import re
import zlib
from io import BufferedReader
from itertools import islice
from pathlib import Path

from hf_margctrl.data.limits import FREELY_UNPACKED_BYTES, MOST_EXPANSION
from hf_margctrl.errors import InputError

logger = logging.getLogger(__name__)

BLOCK_BYTES = 1 << 22
WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def utf8_content(file: BufferedReader, path: Path, encoding: str | None) -> bytes:
    content = _gunzip(file, path) if file.peek(2)[:2] == b"\x1f\x8b" else file.read()
    if not content.isascii() or b"\0" in content or encoding:
        encoding = encoding or _encoding(content, path)
        try:
            content = content.decode(encoding).encode()
        except LookupError:
            raise InputError(f"Unknown --encoding {encoding!r}. Give a name such as utf-8, cp1251 or gbk.") from None
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{path} is not {encoding} (line {line}, byte 0x{content[error.start]:02x}). Name its encoding with "
                "--encoding, such as cp1251, gbk or shift_jis, or save it as UTF-8."
            ) from error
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


def _encoding(content: bytes, path: Path) -> str:
    """Where charset-normalizer cannot tell, UTF-8 is tried, and its failure names the line.

    Given a whole table, it samples the ASCII between the words in doubt, and may pass over valid UTF-8.
    """
    from charset_normalizer import from_bytes

    if content.startswith(WIDE_MARKS) or 8 * content[:400].count(0) > len(content[:400]):
        sample, candidates, most_mess = content, WIDE_ENCODINGS, 1.0
    else:
        runs = list(islice(re.finditer(rb"[\x80-\xff]+", content), 500))
        if 2 * sum(run[0].decode(errors="ignore").encode() == run[0] for run in runs) >= len(runs):
            return "utf-8"
        near = b" ".join(content[max(run.start() - 6, 0) : run.end() + 6] for run in runs)
        sample, candidates, most_mess = re.sub(rb"[^\w\x80-\xff]", b" ", near), ["cp1252"], 0.5
    best = from_bytes(sample, cp_isolation=candidates, threshold=most_mess).best()
    if best and best.encoding == "cp1252":
        logger.warning("%s is read as Windows-1252 (%.30s). If that is wrong, pass --encoding.", path.name, best)
    return best.encoding if best else "utf-8"
