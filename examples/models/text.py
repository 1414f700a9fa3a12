"""Text as tokens, with the `tokenizers` package."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def tokenizer(repository: str) -> Any:
    """A model's tokenizer, with `encode`, `encode_batch` and `decode`. It pads a batch to its longest text."""
    import tokenizers

    loaded = tokenizers.Tokenizer.from_pretrained(repository)
    if hasattr(loaded, "compile"):  # from version 1; transformers keeps to earlier ones
        loaded.padding = tokenizers.Padding()
        return loaded.compile()
    loaded.enable_padding()
    return loaded


def ids_and_mask(repository: str, texts: list[str]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """A row of token ids for each text, and a mask that is 0 on the padding."""
    encodings = tokenizer(repository).encode_batch(texts)
    return np.array([each.ids for each in encodings]), np.array([each.attention_mask for each in encodings])
