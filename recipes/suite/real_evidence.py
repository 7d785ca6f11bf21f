"""How often does an audit find a shortcut in a model that reads only real evidence?

    python recipes/suite/real_evidence.py --data_root DATA

The model is a logistic regression on plain words of praise and blame, fitted on Amazon reviews. Each seed fits it anew,
and audits it on 600 other reviews.
"""

import argparse
from pathlib import Path

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from tasks import reviews

import hf_margctrl as mc

PRAISE = "great excellent love loved wonderful perfect best amazing awesome fantastic happy enjoyed favorite beautiful"
BLAME = "bad worst terrible awful poor boring waste disappointed disappointing horrible useless junk stupid broke"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_root", type=Path, default=Path("data"))
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(20)))
    options = parser.parse_args()
    every, n_clean = reviews(options.data_root)[["text", "label"]], 0
    for seed in options.seeds:
        rows = every.sample(3600, random_state=seed)
        model = make_pipeline(CountVectorizer(vocabulary=f"{PRAISE} {BLAME}".split()), LogisticRegression())
        model.fit(rows["text"][600:], rows["label"][600:])
        found = mc.audit(model, rows[:600], heat_maps=False, split_seed=seed).shortcuts
        n_clean += not found
        print(f"seed {seed}:", [shortcut.name for shortcut in found], flush=True)
    print(f"No finding in {n_clean} of {len(options.seeds)} seeds.")


if __name__ == "__main__":
    main()
