"""Does a planted word or colour patch come first? python recipes/discovery/planted.py --data DATA

ERM is audited on held-out rows that are as biased as training. The word is "indeed", in 5% of normal and 50% of abusive
HateXplain posts, for `bag-of-words`. The patch is a red square of 4 pixels, on 5% of low and 95% of high MNIST digits,
for `convnet-small`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import support

# The share of each class that gets the cue.
WORD_SHARES, PATCH_SHARES = (0.05, 0.5), (0.05, 0.95)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds hatexplain/ and mnist/")
    parser.add_argument("--seeds", type=int, default=3)
    flags = parser.parse_args()
    for seed in range(flags.seeds):
        generator = np.random.default_rng(seed)
        texts, abusive = support.posts(flags.data, 8000, generator)
        pixels, is_high = support.digits(flags.data, 4000, generator)
        texts = support.with_word(texts, support.planted_rows(abusive, WORD_SHARES, generator), generator)
        images = support.with_patch(pixels, support.planted_rows(is_high, PATCH_SHARES, generator))
        cases = {
            "word": ({"text": texts, "label": abusive}, ["--model", "bag-of-words", "--num_train_epochs", 2]),
            "patch": ({"image": images, "label": is_high}, ["--model", "convnet-small"]),
        }
        for name, (columns, training) in cases.items():
            with tempfile.TemporaryDirectory() as folder:
                found = support.train_and_audit(Path(folder), columns, seed, *training)["found"]
            print(f"{name}, seed {seed}: {support.summary(found[0]) if found else 'nothing'}", flush=True)
