"""What each level of nested folders says: the split, the class, an attribute, or nothing."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, zip_longest

from hf_margctrl.data.columns import column_key, listing
from hf_margctrl.data.options import Options
from hf_margctrl.data.split_names import standard_split
from hf_margctrl.errors import InputError

# Such names divide files into lots, and are nobody's classes.
LOT = re.compile(
    r"(?i)(batch|part|shard|chunk|fold|folder|session|upload|export)[ _-]?\d+|(19|20)\d\d([ _.-]?\d\d){0,2}"
)
LEVEL = re.compile(r"folder\d+")
NAMES_SHOWN = 5

Level = list[str]  # each file's folder at one depth, or ""


@dataclass(frozen=True)
class Levels:
    labels: Level | None
    label_level: str
    splits: Level | None
    attributes: dict[str, Level]
    notes: list[str]


def read_levels(paths: Sequence[str], options: Options, *, prefers_inner: bool = False) -> Levels:
    """The levels that differ, splits aside, are `folder_1`, `folder_2`, ... Where two could be the class, flags choose.

    Where one level merely divides another, as breeds do animals, the outer is the class unless `prefers_inner`.
    """
    found = [list(level) for level in zip_longest(*(path.split("/")[:-1] for path in paths), fillvalue="")]
    splits = next(filter(_names_splits, found), None)
    found = [level for level in found if level is not splits]
    splits = splits and [name or "train" for name in splits]
    varying = [level for level in found if len(set(level) - {""}) > 1] or found[:1]
    levels = {f"folder_{number}": level for number, level in enumerate(varying, start=1)}
    if not levels:
        return Levels(None, "", splits, {}, [])
    flagged = {column_key(name) for name in (*(options.group_columns or []), options.split_by or "")}
    grouped = [name for name in levels if column_key(name) in flagged]
    usual = [name for name, level in levels.items() if name == "folder_1" or 2 * level.count("") < len(level)]
    candidates = [name for name in usual if name not in grouped] or usual
    likeliest = candidates[-1 if prefers_inner else 0]
    candidates = [
        name for name in candidates if name == likeliest or not all(map(LOT.fullmatch, set(levels[name]) - {""}))
    ]
    crossing = [pair for pair in combinations(usual, 2) if _recurs(levels[pair[1]], levels[pair[0]])]
    chosen = next((name for name in levels if [column_key(name)] == list(map(column_key, options.label_columns))), None)
    notes = []
    if chosen is None:
        if pair := next((pair for pair in crossing if set(pair) <= set(candidates)), None):
            raise _two_readings(levels, *pair)
        chosen = likeliest
        notes = [
            f"The {len(set(levels[name]) - {''}):,} folder names of another level are not the classes. "
            f"--label_column {name} would make them so, and --group_columns {name} the groups."
            for name in usual
            if name != chosen and name not in grouped
        ]
    attributes = {*grouped, *usual} - {chosen}
    return Levels(levels[chosen], chosen, splits, {name: levels[name] for name in sorted(attributes)}, notes)


def _names_splits(level: Level) -> bool:
    names = set(level) - {""}
    return all(map(standard_split, names)) and (len(names) > 1 or "" not in level)


def _recurs(inner: Level, outer: Level) -> bool:
    parents = defaultdict(set)
    for name, parent in set(zip(inner, outer, strict=True)):
        parents[name].add(parent)
    return any(len(above) > 1 for name, above in parents.items() if name)


def _names(level: Level) -> str:
    return listing(sorted(set(level) - {""}), NAMES_SHOWN)


def _two_readings(levels: dict[str, Level], outer: str, inner: str) -> InputError:
    readings = [
        f"For the classes {_names(levels[label])}, pass --label_column {label} --group_columns {other}."
        for label, other in ((inner, outer), (outer, inner))
    ]
    return InputError(f"The folders are nested, and either level could be the classes. {' '.join(readings)}")
