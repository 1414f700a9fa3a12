"""Download an ONNX file, run it on some sentences, and print how alike they are. The first run downloads 91 MB."""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from models import text

from pdlib import onnx

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["The cat is asleep on the sofa.", "A kitten naps on the couch.", "Shares fell sharply on Monday."]


def main(sentences: list[str]) -> None:
    model = onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    ids, mask = text.ids_and_mask(REPOSITORY, sentences)
    states = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))

    embeddings = (states * mask[..., None]).sum(1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    for sentence, likeness in zip(sentences, embeddings @ embeddings[0], strict=True):
        print(f"{likeness:5.2f}  {sentence}")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
