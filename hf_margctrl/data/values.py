"""Reading cells as categories or numbers. Python only ever sees a column's distinct values."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import ID_NAME
from hf_margctrl.errors import InputError

Column: TypeAlias = pa.Array | pa.ChunkedArray

MISSING = -1
ALWAYS_MISSING = {"", "nan", "<na>", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
# Among words these may be real values (NA is also Namibia); among numbers they cannot be.
MISSING_AMONG_NUMBERS = {"na", "n/a", "null", "none", "-", "\u2013", "\u2014", "?", "\\n"}
TRUTH = {"1": "1", "true": "1", "yes": "1", "y": "1", "0": "0", "false": "0", "no": "0", "n": "0"}
WHOLE_NUMBER = re.compile(r"\+?(-?\d+)(?:\.0+|,0|,00)?")
WITH_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE][+-]0\d")  # as numpy.savetxt writes labels
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
FRACTION = re.compile(r"[+-]?\d*[.,]\d*[1-9]\d*")

AMOUNT = (
    r"^(?P<sign>[-+(]?)(?P<before>(?:[A-Z]{0,2}\p{Sc}|[A-Z]{3}\b)?) ?(?P<amount>-?[\d.,](?:[\d.,' ]*\d)?)"
    r"(?P<after>(?: ?\p{Sc}| [\pL°/]{1,6})?)\)?$"
)


@dataclass(frozen=True)
class Categories:
    """Row `i` has the value `names[codes[i]]`, or none where its code is `MISSING`."""

    names: list[str]
    codes: np.ndarray
    warnings: list[str] = field(default_factory=list)  # on how they were read

    def as_text(self) -> pa.Array:
        return pa.array(self.names, pa.string()).take(pa.array(self.codes, mask=self.codes == MISSING))


def tidy(text: str) -> str:
    """A value without stray spaces, and with `1.0` written as `1`. Leading zeros stay."""
    text = " ".join(re.sub("[\0\u200b\ufeff]", "", unicodedata.normalize("NFC", text)).split())
    if WITH_EXPONENT.fullmatch(text):
        text = str(float(text))
    whole = WHOLE_NUMBER.fullmatch(text.replace("\u2212", "-"))
    return whole[1] if whole else text


def folded(text: str) -> str:
    """Equal for spellings that differ in case or in how accents are stored. Turkish has two kinds of I in each case."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", text.casefold().replace("i\u0307", "i").replace("\u0131", "i"))


def value_keys(values: Iterable[str], *, match_case: bool = False) -> list[str | None]:
    """A key for each of one column's values: equal for spellings of the same value, None for a missing one."""
    keys = [tidy(unicodedata.normalize("NFKC", value)) for value in values]  # NFKC narrows full-width letters
    keys = [key if match_case else re.sub(r"(?<=\w)\.$", "", folded(key)) for key in keys]
    present = {key for key in keys if key.casefold() not in ALWAYS_MISSING | MISSING_AMONG_NUMBERS}
    if present and present <= {*TRUTH, "-1"}:
        # "None" beside "yes" and "no" may well be a third answer.
        kept = {"none"} if present & {"yes", "no"} else set()
        return [TRUTH.get(key, key) if key in present | kept else None for key in keys]
    if present and all(NUMBER.fullmatch(key) for key in present):
        return [key if key in present else None for key in keys]
    return [None if key.casefold() in ALWAYS_MISSING else key for key in keys]


def categories(column: Column, name: str, *, most: int, cure: str, match_case: bool = False) -> Categories:
    """The sorted values of a column, each named by its commonest spelling. More than `most` are refused.

    Booleans are named in lower case, since it is the file's format that spells them and not the user.
    """
    text = as_text(column, name)
    counted = pc.value_counts(text.drop_null())
    spellings = counted.field("values")
    too_many = InputError(f"The column {name!r} has {len(spellings):,} values, over the limit of {most:,}. {cure}")
    if len(spellings) > 4 * most:
        raise too_many
    keys = value_keys(spellings.to_pylist(), match_case=match_case)
    uses: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for key, spelling, count in zip(keys, spellings.to_pylist(), counted.field("counts").to_pylist(), strict=True):
        if key is not None:
            uses[key][tidy(spelling)] += count
    if len(uses) > most:
        raise too_many
    order = {key: code for code, key in enumerate(sorted(uses, key=_sorting_key))}
    names = [max((count, spelling) for spelling, count in uses[key].items())[1] for key in order]
    names = [name.lower() if name.lower() in ("true", "false") and not match_case else name for name in names]
    code_of_spelling = np.array([*(MISSING if key is None else order[key] for key in keys), MISSING], dtype=np.int64)
    return Categories(names, code_of_spelling[to_numpy(pc.index_in(text, spellings).fill_null(len(keys)))])


def numbers(column: Column, name: str) -> np.ndarray:
    """A column as floats, with NaN for empty cells. Decimal commas, percentages and one unit are understood."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return to_numpy(column.cast(pa.float64(), safe=False))
    text = as_text(column, name)
    try:
        return to_numpy(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        pass
    cells = pc.replace_substring(pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC")), "\u2212", "-")
    markers = pa.array(sorted(ALWAYS_MISSING | MISSING_AMONG_NUMBERS))
    cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), markers), None, cells)
    is_percentage = to_numpy(pc.ends_with(cells, "%").fill_null(False))
    cells = pc.utf8_rtrim(cells, "% ")
    cells, is_money = _without_unit(cells, name)
    cells = _without_thousands_marks(cells, is_money)
    is_number = pc.match_substring_regex(cells, f"^({NUMBER.pattern}|[+-]?inf(inity)?)$", ignore_case=True)
    if (row := pc.index(is_number, False).as_py()) >= 0:
        raise InputError(f"The column {name!r} must hold numbers, but data row {row + 1} has {text[row].as_py()!r}.")
    # A comma is surely decimal once some cell has one that cannot separate thousands.
    with_comma = cells.filter(pc.match_substring(cells, ","))
    if pc.all(pc.match_substring_regex(with_comma, r"^[+-]?[1-9]\d{0,2},\d{3}$")).as_py():
        raise InputError(
            f"In the column {name!r}, the comma of {with_comma[0].as_py()!r} could mark decimals or thousands. "
            "Write the numbers with a decimal point and no separator."
        )
    return to_numpy(pc.replace_substring(cells, ",", ".").cast(pa.float64())) / np.where(is_percentage, 100, 1)


def _without_unit(cells: Column, name: str) -> tuple[Column, bool]:
    """`$1,234.50`, `(5 €)` and `12 kg` as bare numbers, and whether their unit is a currency's sign."""
    parts = pc.extract_regex(cells, AMOUNT)
    if parts.null_count > cells.null_count:
        return cells, False
    sign, before, amount, after = (pc.struct_field(parts, part) for part in ("sign", "before", "amount", "after"))
    nothing = pa.scalar("", amount.type)  # pandas and polars give large strings, which join only with their like
    joined = pc.utf8_trim_whitespace(pc.binary_join_element_wise(before, after, nothing))
    units = sorted(set(pc.unique(joined).drop_null().to_pylist()) - {""})
    if len(units) > 1:
        raise InputError(f"The column {name!r} mixes the units {units[0]} and {units[1]}. Convert it to one.")
    amount = pc.binary_join_element_wise(pc.replace_substring(sign, "(", "-"), amount, nothing)
    return amount, any(unicodedata.category(mark) == "Sc" for unit in units for mark in unit)


def _without_thousands_marks(cells: Column, is_money: bool) -> Column:
    """Spaces and apostrophes mark nothing else. A comma or point does once a cell has two, or the other after it."""
    for mark, decimal in ((" ", "[.,]"), ("'", "[.,]"), (",", r"\."), (".", ",")):
        group = rf"{re.escape(mark)}\d{{3}}"
        is_grouped = pc.match_substring_regex(cells, rf"^[+-]?[1-9]\d{{0,2}}({group})+({decimal}\d+)?$")
        is_sure = mark in " '" or (is_money and mark == ",")  # a sum of money has no third decimal
        telling = pc.match_substring_regex(cells, group if is_sure else f"{group}({group}|{decimal})")
        if pc.any(pc.and_(is_grouped, telling)).as_py():
            cells = pc.if_else(is_grouped, pc.replace_substring(cells, mark, ""), cells)
    return cells


def as_text(column: Column, name: str) -> Column:
    if is_text(column):
        return column
    try:
        return column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise InputError(f"The column {name!r} must have one value a row, but it holds {column.type}.") from error


def is_id(name: str, column: Column) -> bool:
    """By its name, unless it has fractions, as a price index does."""
    if not ID_NAME.search(name):
        return False
    cells = column.slice(0, 1000).to_pylist() if is_text(column) or pa.types.is_floating(column.type) else []
    return not any(FRACTION.fullmatch(str(cell).strip()) for cell in cells)


def emptied(column: Column, rows: np.ndarray) -> Column:
    """With nulls where `rows` is true."""
    return column.take(pa.array(np.arange(len(column)), mask=rows)) if rows.any() else column


def is_blank(column: Column) -> np.ndarray:
    """Which cells are null or only spaces."""
    if is_text(column):
        return to_numpy(pc.or_(pc.equal(pc.binary_length(column), 0), pc.utf8_is_space(column)).fill_null(True))
    return to_numpy(pc.is_null(column, nan_is_null=True))


def value_codes(column: Column) -> np.ndarray:
    """Equal numbers for equal cells, counted from 0."""
    return to_numpy(pc.index_in(column, pc.unique(column))).astype(np.int64)


def filled_cells(column: Column) -> list[str]:
    """The texts of a short column, and none of a column of another type."""
    return [cell.strip() for cell in column.to_pylist() if cell and not cell.isspace()] if is_text(column) else []


def is_text(column: Column) -> bool:
    return column.type in (pa.string(), pa.large_string())


def holds_lists(column: Column) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def to_numpy(column: Column) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


def _sorting_key(key: str) -> tuple[int, float, str]:
    return (0, float(key.replace(",", ".")), key) if NUMBER.fullmatch(key) else (1, 0.0, key)
