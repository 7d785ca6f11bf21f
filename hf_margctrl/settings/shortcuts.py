"""The flags that name shortcuts."""

from dataclasses import dataclass

from hf_margctrl.settings.flags import flag


@dataclass(kw_only=True)
class ShortcutSettings:
    """Shortcuts"""

    shortcut: list[str] | None = flag(
        None, "words:muslim,islam, regex:PATTERN, column:site, or found:runs/audit#1,3 for those of a stored audit"
    )
    not_shortcut: list[str] | None = flag(None, "honest evidence, in the same forms, which is never trained out")
