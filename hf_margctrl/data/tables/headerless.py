"""Telling a first row of data from a row of column names."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from hf_margctrl.data.values import NUMBER

NAME = re.compile(r"[^\W\d]\w*")
FILE_NAME = re.compile(r".+\.([A-Za-z]\w{1,3})")
FEWEST_WORDS_IN_A_TEXT = 5


def is_data(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether some cell of `first` is like those below it, and none stands out as a name would."""
    cells = [cell.strip() for cell in first]
    rows = [filled for row in below if any(filled := [cell.strip() for cell in row]) and filled != cells]
    if not rows or _counts_columns(cells):
        return False
    columns = [list(filter(None, column)) for column in zip_longest(*rows, fillvalue="")]
    pairs = [(cell, column) for cell, column in zip(cells, columns, strict=False) if cell and column]
    return any(_is_like(*pair) for pair in pairs) and not any(_stands_out(*pair) for pair in pairs)


def _counts_columns(cells: list[str]) -> bool:
    """As pandas heads a frame whose columns have no names."""
    numbers = [cell for cell in cells if cell]
    return len(numbers) > 1 and numbers == [str(position) for position in range(len(numbers))]


def _is_like(cell: str, column: list[str]) -> bool:
    if cell in column:
        return True
    if NUMBER.fullmatch(cell):  # a year or a position may well be a name
        return not cell.isdecimal() and all(map(NUMBER.fullmatch, column))
    if (file := FILE_NAME.fullmatch(cell)) and any(cell.endswith(f".{file[1]}") for cell in column):
        return True
    is_sentence = len(cell.split()) >= FEWEST_WORDS_IN_A_TEXT and not cell.endswith(("?", ":"))  # as a survey asks
    return is_sentence and _is_prose(column)


def _stands_out(cell: str, column: list[str]) -> bool:
    if cell in column:
        return False
    if all(map(NUMBER.fullmatch, column)):
        return not NUMBER.fullmatch(cell)
    are_files = all(map(FILE_NAME.fullmatch, column))
    return 10 * len(set(column)) <= len(column) or (bool(NAME.fullmatch(cell)) and (are_files or _is_prose(column)))


def _is_prose(column: list[str]) -> bool:
    return 10 * sum(" " in cell for cell in column) >= 9 * len(column)
