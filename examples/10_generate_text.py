"""Answer a question with a pretrained SmolLM2-135M, a token at a time. Give a question, or get a sample."""

import sys
from itertools import islice, takewhile

from models import smollm, text

MOST_TOKENS = 100


def main(question: str) -> None:
    model, tokenizer = smollm.pretrained(), text.tokenizer(smollm.REPOSITORY)
    tokens = smollm.generate(model, tokenizer.encode(smollm.chat_prompt(question)).ids)
    pending = []
    for token in takewhile(lambda token: token != smollm.END_OF_TURN, islice(tokens, MOST_TOKENS)):
        pending.append(token)
        # One character may take several tokens.
        if not (piece := tokenizer.decode(pending)).endswith("\N{REPLACEMENT CHARACTER}"):
            print(piece, end="", flush=True)
            pending.clear()
    print()


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or "Why is the sky blue?")
