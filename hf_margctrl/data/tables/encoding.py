"""A text file's content as UTF-8 with plain line ends, whatever it was saved as."""

import codecs
import gzip
import json
import zlib
from io import BufferedReader
from pathlib import Path

from hf_margctrl.data.limits import FREELY_UNPACKED_BYTES, MOST_EXPANSION
from hf_margctrl.errors import InputError

BLOCK_BYTES = 1 << 22


def utf8_content(file: BufferedReader, path: Path, encoding: str | None) -> bytes:
    content = _gunzip(file, path) if file.peek(2)[:2] == b"\x1f\x8b" else file.read()
    if encoding or b"\0" in content or not content.isascii():
        # Only Unicode shows itself. The same bytes are French in one code page and Czech in the next.
        encoding = encoding or json.detect_encoding(content)
        try:
            content = content.decode(encoding).encode()
        except LookupError:
            raise InputError(f"Unknown --encoding {encoding!r}. Give a name such as utf-8, cp1251 or gbk.") from None
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{path} is not {encoding} (line {line}, byte 0x{content[error.start]:02x}). Save it as UTF-8, or "
                f"name its "
                "--encoding. Windows uses cp1252 for Western European languages, cp1250 for Central European ones, "
                "cp1254 for Turkish, cp1251 for Cyrillic, gbk for Chinese and cp932 for Japanese."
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
