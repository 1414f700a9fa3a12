"""Train a digit classifier with the three inner product descriptors: forward, backward data and backward weights."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import pdlib

BATCH, HIDDEN, CLASSES, EPOCHS, LEARNING_RATE = 32, 128, 10, 40, 0.2


class Dense:
    """A layer for batches of one shape. Each descriptor is resolved once; `execute` takes arrays in any layout."""

    def __init__(self, src_shape, outputs, rng):
        shape = (outputs, *src_shape[1:])
        forward = pdlib.InnerProductFwdPD(src=src_shape, weights=shape, bias=True)
        self.pds = forward, pdlib.InnerProductBwdDataPD(forward), pdlib.InnerProductBwdWeightsPD(forward)
        self.forward, self.backward_data, self.backward_weights = (pd.create_primitive() for pd in self.pds)
        self.weights = rng.standard_normal(shape, np.float32) * (2 / forward.ic_total) ** 0.5
        self.bias = np.zeros(outputs, np.float32)

    def __call__(self, src):
        return np.asarray(self.forward.execute(src=src, weights=self.weights, bias=self.bias)["dst"])

    def gradient_of_src(self, diff_dst):
        return np.asarray(self.backward_data.execute(diff_dst=diff_dst, weights=self.weights)["diff_src"])

    def update(self, src, diff_dst):
        gradients = self.backward_weights.execute(src=src, diff_dst=diff_dst)
        self.weights -= LEARNING_RATE * np.asarray(gradients["diff_weights"])
        self.bias -= LEARNING_RATE * np.asarray(gradients["diff_bias"])


def train_step(first, second, images, labels):
    """One step of gradient descent on the cross entropy, which it returns."""
    hidden = np.maximum(first(images), 0)
    logits = second(hidden)
    probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    diff_logits = (probabilities - np.eye(CLASSES, dtype=np.float32)[labels]) / BATCH
    diff_hidden = second.gradient_of_src(diff_logits) * (hidden > 0)
    second.update(hidden, diff_logits)
    first.update(images, diff_hidden)
    return -np.log(probabilities[np.arange(BATCH), labels]).mean()


def predict(first, second, images):
    """All images at once, through descriptors for inference. The relu rides on the first product as a post-op."""
    values = images
    for layer, chain in ((first, [pdlib.post_ops.Eltwise("relu")]), (second, [])):
        tensors = {"src": values, "weights": layer.weights, "bias": layer.bias}
        pd = pdlib.InnerProductFwdPD(**tensors, prop_kind="forward_inference", attr=pdlib.Attr(post_ops=chain))
        values = pd.create_primitive().execute(**tensors)["dst"]
    return np.asarray(values).argmax(axis=1)


def main():
    digits, rng = load_digits(), np.random.default_rng(0)
    images = (digits.images[:, None] / 16).astype(np.float32)  # (1797, 1, 8, 8)
    images, test_images, labels, test_labels = train_test_split(images, digits.target, random_state=0)

    first, second = Dense((BATCH, 1, 8, 8), HIDDEN, rng), Dense((BATCH, HIDDEN), CLASSES, rng)
    print(pdlib.info(), "The formats that oneDNN chose for the first layer:", *first.pds, "", sep="\n\n", flush=True)

    for _ in (progress := trange(EPOCHS, desc="Training", unit="epoch")):
        batches = rng.permutation(len(images))[: len(images) // BATCH * BATCH].reshape(-1, BATCH)
        loss = np.mean([train_step(first, second, images[batch], labels[batch]) for batch in batches])
        progress.set_postfix(loss=f"{loss:.4f}", refresh=False)

    accuracy = np.mean(predict(first, second, test_images) == test_labels)
    print(f"Accuracy on {len(test_labels)} held-out digits: {accuracy:.1%}")


if __name__ == "__main__":
    main()
