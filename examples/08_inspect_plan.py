"""See what the planner makes of a residual block: kernels, layouts, fusions, reorders, and the time of each step."""

import numpy as np
from models.resnet import Block

import pdlib


def main() -> None:
    pdlib.nn.manual_seed(0)
    block, x = Block(64, 128, stride=2), np.random.default_rng(0).standard_normal((1, 64, 56, 56), np.float32)

    unfused, plan = pdlib.compile(block, x, fuse=False), pdlib.compile(block, x)
    print("One step for each operation:", unfused.explain(), "", sep="\n")
    print("With batch norm folded, and the relus and the addition fused:", plan.explain(), "", sep="\n")
    print("Where the time goes:", plan.profile(x), "", sep="\n")

    convolution = next(step for step in plan.steps if step.kind == "convolution")
    print(f"Each step has an ordinary descriptor. That of {convolution.name}:", convolution.pd, "", sep="\n")

    difference = np.abs(plan(x) - unfused(x)).max()
    print(f"Fusion takes {len(unfused.steps)} steps down to {len(plan.steps)}. The results differ by {difference:.0e}")


if __name__ == "__main__":
    main()
