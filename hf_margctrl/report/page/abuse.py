"""Which texts the page hides until they are clicked."""

import re
from collections.abc import Callable

from hf_margctrl.results.records import Results
from hf_margctrl.shortcuts.meaning import spoken
from hf_margctrl.shortcuts.sentences import BUILT_IN_ROWS

ABUSE = re.compile(
    r"(?i)toxi|hate|offens|abus|insult|obscen|threat|harass|bully|racis|sexis|profan|nsfw|unsafe|harmful|slur|violen"
)
SWEARING = re.compile(r"(?i)fuck|\bshit|\bbitch|\bcunt|\bwhore|\bslut|\bretard|\bnigg|\bfag|\basshole|\bkike")


def abuse_detector(results: Results) -> Callable[[str], bool]:
    """Classes that are only numbers may be of abuse too, so every text is then hidden."""
    data = results.get("dataset") or {}
    names = [*(data.get("label_names") or ()), *(results.get("label_map") or ())]
    is_about_abuse = any(
        map(ABUSE.search, [*names, data.get("name") or "", (results.get("model") or {}).get("name") or ""])
    )
    hides_all = (
        data.get("kind") in ("text", "preference", None)
        and data.get("name") != BUILT_IN_ROWS
        and (is_about_abuse or not any(map(spoken, names)))
    )
    return lambda text: hides_all or bool(SWEARING.search(text))
