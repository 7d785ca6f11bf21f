"""How often is a shortcut reported where none was planted?

    python recipes/discovery/no_shortcut.py --data DATA

The cases are real posts with columns of noise and random mistakes, two Gaussian classes, one deciding word with 10%
wrong labels, three honest words that are each right four times in five, and MNIST with a patch that says nothing of the
label.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import support

N_ROWS = 4000
BAG_OF_WORDS = ["--model", "bag-of-words", "--num_train_epochs", 3]


def random_mistakes(folder: Path, data: Path, seed: int, generator: np.random.Generator) -> dict[str, Any]:
    """Real posts and 20 columns of noise, with a fifth of the predictions wrong at random."""
    texts, labels = support.posts(data, N_ROWS, generator)
    table = {"text": texts, "label": labels, "prediction": labels ^ (generator.random(N_ROWS) < 0.2)}
    table |= {f"site {index}": generator.choice(list("abcdefgh"), N_ROWS) for index in range(10)}
    table |= {f"age {index}": generator.normal(40, 10, N_ROWS) for index in range(10)}
    pd.DataFrame(table).to_csv(folder / "scored.csv", index=False)
    return support.run("audit", folder / "audit", "--predictions", folder / "scored.csv")["shortcuts"]


def digits(folder: Path, data: Path, seed: int, generator: np.random.Generator) -> dict[str, Any]:
    """Low and high digits, of which the same share has a red patch."""
    pixels, labels = support.digits(data, N_ROWS // 2, generator)
    images = support.with_patch(pixels, support.planted_rows(labels, (0.3, 0.3), generator))
    return support.train_and_audit(folder, {"image": images, "label": labels}, seed, "--model", "convnet-small")


def vectors(folder: Path, data: Path, seed: int, generator: np.random.Generator) -> dict[str, Any]:
    """Two overlapping Gaussian classes in 16 dimensions."""
    labels = generator.integers(2, size=N_ROWS)
    inputs = generator.normal(size=(N_ROWS, 16)) + np.outer(labels - 0.5, np.full(16, 0.5))
    training = ["--model", "mlp", "--max_steps", 100, "--learning_rate", 0.01]
    return support.train_and_audit(folder, {"inputs": inputs.tolist(), "label": labels}, seed, *training)


def noisy_labels(folder: Path, data: Path, seed: int, generator: np.random.Generator) -> dict[str, Any]:
    """One word of ten gives the class, among filler, and a tenth of the labels are wrong."""
    classes = generator.integers(2, size=N_ROWS)
    texts = [f"{_filler(generator)} {('bad', 'good')[kind]}{generator.integers(5)}" for kind in classes]
    labels = classes ^ (generator.random(N_ROWS) < 0.1)
    return support.train_and_audit(folder, {"text": texts, "label": labels}, seed, *BAG_OF_WORDS)


def fallible_words(folder: Path, data: Path, seed: int, generator: np.random.Generator) -> dict[str, Any]:
    """Three words each give the class four times in five. Only their meaning tells them from shortcuts."""
    labels = generator.integers(2, size=N_ROWS)
    said = labels[:, None] ^ (generator.random((N_ROWS, 3)) < 0.2)
    texts = [
        " ".join([_filler(generator), *(f"{('bad', 'good')[kind]}{generator.integers(5)}" for kind in row)])
        for row in said
    ]
    return support.train_and_audit(folder, {"text": texts, "label": labels}, seed, *BAG_OF_WORDS)


def _filler(generator: np.random.Generator) -> str:
    return " ".join(f"word{number}" for number in generator.integers(100, size=generator.integers(4, 12)))


CASES = {case.__name__: case for case in (random_mistakes, digits, vectors, noisy_labels, fallible_words)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds hatexplain/ and mnist/")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(20))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    flags = parser.parse_args()
    for name in flags.cases:
        reported = []
        for seed in flags.seeds:
            with tempfile.TemporaryDirectory() as folder:
                reported += CASES[name](Path(folder), flags.data, seed, np.random.default_rng(seed))["found"][:1]
        print(f"{name}: {len(reported)} of {len(flags.seeds)} seeds report a shortcut", flush=True)
        for found in reported[:3]:
            print(f"  {support.summary(found)}")
