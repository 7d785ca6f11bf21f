"""The measures of a yes-or-no decision: their keys in `results.json`, and their titles in tables."""

MEASURES = {
    "false_positive_rate": "false positives",
    "false_negative_rate": "false negatives",
    "precision": "precision",
    "selection_rate": "flagged",
    "auroc": "AUROC",
    "bpsn_auc": "BPSN",
    "bnsp_auc": "BNSP",
}
GAPS = {
    "false_positive_gap": "false positives",
    "false_negative_gap": "false negatives",
    "equalised_odds": "equalised odds",
    "selection_gap": "flagged",
}
LOWER_IS_BETTER = {"false_positive_rate", "false_negative_rate", "selection_rate", *GAPS}
