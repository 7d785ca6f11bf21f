"""The flags that say when a row is flagged."""

from dataclasses import dataclass

from hf_margctrl.errors import InputError
from hf_margctrl.settings.flags import flag


@dataclass(kw_only=True)
class ThresholdSettings:
    """False positives and false negatives"""

    positive_label: str | None = flag(
        None, "the class to flag (default: of two, the one beside 0, 'negative', 'normal' or the like)"
    )
    threshold: float | None = flag(
        None, "flag a row from this probability up (default: as saved, else the likeliest class)"
    )
    target_fpr: float | None = flag(None, "choose the threshold that flags this share of the negative validation rows")

    def check_thresholds(self) -> None:
        if self.threshold is not None and self.target_fpr is not None:
            raise InputError("--target_fpr chooses the threshold itself. Give either that or --threshold.")
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise InputError(f"--threshold is a probability between 0 and 1, such as 0.8, not {self.threshold:g}.")
        if self.target_fpr is not None and not 0 <= self.target_fpr < 1:
            raise InputError(f"--target_fpr is a share from 0 to under 1, such as 0.05, not {self.target_fpr:g}.")

    def refuse_thresholds_for_pairs(self) -> None:
        gates = getattr(self, "gates", {}).keys() - {"flip_rate"}
        if self.sets_threshold or self.positive_label or gates or getattr(self, "tune_threshold", False):
            raise InputError(
                "Of two answers the higher score wins, so there is no threshold and no positive class. Leave out the "
                "flags about them. As gates, use --fail_under and --gate flip_rate."
            )

    @property
    def sets_threshold(self) -> bool:
        return self.threshold is not None or self.target_fpr is not None
