"""Train an LSTM that reads a handwritten digit row by row."""

from typing import Any

import numpy as np
from models import digits
from tqdm import trange

from pdlib import nn

BATCH, EPOCHS, HIDDEN = 32, 20, 64


class Reader(nn.Module):
    def __init__(self) -> None:
        self.lstm = nn.LSTM(8, HIDDEN, batch_first=True, bidirectional=True)
        self.classify = nn.Linear(2 * HIDDEN, 10)

    def forward(self, rows: Any) -> Any:
        _, (final, _) = self.lstm(rows)  # (2, N, HIDDEN): after reading downwards, and upwards
        return self.classify(np.concatenate([final[0], final[1]], axis=1))


def main() -> None:
    nn.manual_seed(0)
    (images, labels), (test_images, test_labels) = digits.load()
    model = Reader()
    optimiser, rng = nn.optim.Adam(model, lr=0.01), np.random.default_rng(0)

    for _ in (progress := trange(EPOCHS, desc="Training", unit="epoch")):
        for rows in digits.batches(rng, len(images), BATCH):
            logits, backward = model.vjp(images[rows])
            loss, diff_logits = nn.functional.cross_entropy(logits, labels[rows])
            _, gradients = backward(diff_logits)
            optimiser.step(gradients)
        optimiser.lr *= 0.9
        progress.set_postfix(loss=f"{loss:.4f}", refresh=False)

    accuracy = np.mean(model(test_images).argmax(axis=1) == test_labels)
    print(f"Accuracy on {len(test_labels)} held-out digits: {accuracy:.1%}")


if __name__ == "__main__":
    main()
