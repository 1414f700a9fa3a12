"""Find which sentences mean much the same, with a pretrained MiniLM. Give two or more, or get four samples."""

import sys

import numpy as np
from models import minilm

SENTENCES = [
    "The cat is asleep on the sofa.",
    "Shares fell sharply after the bank raised interest rates.",
    "A kitten naps on the couch.",
    "Higher borrowing costs sent the stock market down.",
]


def main(sentences: list[str]) -> None:
    if len(sentences) < 2:
        sys.exit("Give at least two sentences, each in quotes.")
    embeddings = minilm.embed(minilm.pretrained(), sentences)
    similarities = embeddings @ embeddings.T
    np.fill_diagonal(similarities, -1)
    for sentence, row in zip(sentences, similarities, strict=True):
        print(f"{sentence}\n  nearest, at {row.max():.2f}: {sentences[row.argmax()]}")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
