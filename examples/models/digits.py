"""The handwritten digits that ship with scikit-learn."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

Labelled = tuple[NDArray[np.float32], NDArray[Any]]


def load() -> tuple[Labelled, Labelled]:
    """Images (N, 8, 8) from 0 to 1 with their labels: 1,347 to train on, and 450 held out."""
    digits = load_digits()
    images = (digits.images / 16).astype(np.float32)
    train, test, train_labels, test_labels = train_test_split(images, digits.target, random_state=0)
    return (train, train_labels), (test, test_labels)


def batches(rng: np.random.Generator, count: int, size: int) -> NDArray[Any]:
    """One epoch's row numbers. All batches have one size, so that one plan serves them."""
    return rng.permutation(count)[: count // size * size].reshape(-1, size)
