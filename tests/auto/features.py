import numpy as np


def draw(n_rows, agreement=0.93, loudness=9.0, n_classes=2, seed=0):
    """Features, labels and places. The place is loud and usually agrees with the label; the label itself is quiet."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(n_classes, size=n_rows)
    others = (labels + generator.integers(1, n_classes, size=n_rows)) % n_classes
    places = np.where(generator.random(n_rows) < agreement, labels, others)
    features = generator.normal(size=(n_rows, 24))
    features[np.arange(n_rows), places] += loudness
    features[np.arange(n_rows), 8 + labels] += 2.2
    return features.astype(np.float32), labels, places
