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
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
PLAIN_LINES = re.compile(rb"^[\t\r -~]*\n", re.MULTILINE)


def utf8_content(file: BufferedReader, path: Path, encoding: str | None) -> bytes:
    content = _gunzip(file, path) if file.peek(2)[:2] == b"\x1f\x8b" else file.read()
    if encoding or b"\0" in content or not content.isascii():
        encoding = encoding or ("utf-8" if _is_utf8(content) else _encoding(content, path))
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


def most_unpacked_bytes(packed_bytes: int) -> int:
    return max(FREELY_UNPACKED_BYTES, MOST_EXPANSION * packed_bytes)


def refuse_bomb(unpacked_bytes: int, packed_bytes: int, path: Path, cure: str = "save it as plain CSV") -> None:
    if unpacked_bytes > most_unpacked_bytes(packed_bytes):
        raise InputError(
            f"{path} unpacks to over {MOST_EXPANSION} times its size, which is the limit. If it is a real table, "
            f"{cure}."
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


def _is_utf8(content: bytes) -> bool:
    """Also with a stray byte, whose line is then named. Read as anything else, all its other accents would be lost."""
    text = content.decode(errors="ignore")
    valid_bytes, is_wide = len(text.encode()), 8 * text.count("\0") > len(text)
    return not is_wide and len(content) - valid_bytes <= valid_bytes - len(text)


def _encoding(content: bytes, path: Path) -> str:
    """For a file that is not UTF-8. Where the library cannot tell, decoding as UTF-8 fails and names the line."""
    from charset_normalizer import from_bytes

    # It judges by samples, which would miss a few foreign lines among plain ones.
    best = from_bytes(PLAIN_LINES.sub(b"", content), cp_isolation=ENCODINGS, threshold=0.5).best()
    if best and best.encoding == "cp1252":
        logger.warning("%s is read as Windows-1252 (%.60r). If that is wrong, pass --encoding.", path.name, str(best))
    return best.encoding if best else "utf-8"
