"""Train a small convolutional network on handwritten digits."""

import numpy as np
from models import digits
from tqdm import trange

from pdlib import nn

BATCH, EPOCHS = 32, 8


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def main() -> None:
    nn.manual_seed(0)
    (images, labels), (test_images, test_labels) = digits.load()
    model = nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Dropout(0.1), nn.Linear(32 * 2 * 2, 10))
    optimiser, rng = nn.optim.SGD(model, lr=0.02, momentum=0.9), np.random.default_rng(0)

    for _ in (progress := trange(EPOCHS, desc="Training", unit="epoch")):
        for rows in digits.batches(rng, len(images), BATCH):
            # There is no mode to switch: `vjp` uses batch statistics and dropout, and a plain call does not.
            logits, backward = model.vjp(images[rows, None])
            loss, diff_logits = nn.functional.cross_entropy(logits, labels[rows])
            _, gradients = backward(diff_logits)
            optimiser.step(gradients)
        progress.set_postfix(loss=f"{loss:.4f}", refresh=False)

    accuracy = np.mean(model(test_images[:, None]).argmax(axis=1) == test_labels)
    print(f"Accuracy on {len(test_labels)} held-out digits: {accuracy:.1%}")


if __name__ == "__main__":
    main()
