"""An argument has PyTorch's position and default, or is refused."""

import inspect

import pytest

from pdlib import nn

torch = pytest.importorskip("torch")

SPACES = [(nn, torch.nn), (nn.functional, torch.nn.functional), (nn.optim, torch.optim), (nn.init, torch.nn.init)]
THEIR_NAMES = {"model": "params", "values": "data"}
OTHER_DEFAULTS = {("dropout", "training")}  # which follows `vjp` unless it is given


def pairs():
    for ours, theirs in SPACES:
        for name in sorted(set(ours.__all__) & set(dir(theirs)) - {"Optimizer"}):
            try:
                signatures = [inspect.signature(getattr(space, name)).parameters for space in (ours, theirs)]
            except (TypeError, ValueError):  # a module, or a function written in C
                continue
            if all(at.kind is not at.VAR_POSITIONAL for signature in signatures for at in signature.values()):
                yield pytest.param(name, *signatures, id=name)


@pytest.mark.parametrize(("name", "ours", "theirs"), list(pairs()))
def test_positions_and_defaults(name, ours, theirs):
    positional = [[key for key, at in each.items() if at.kind is not at.KEYWORD_ONLY] for each in (ours, theirs)]
    positional[1] += ["divisor_override"] * (name == "AvgPool1d")  # as in two and three axes
    assert [THEIR_NAMES.get(key, key) for key in positional[0]] == positional[1][: len(positional[0])]
    for key in ours.keys() & theirs.keys():
        if theirs[key].default is not inspect.Parameter.empty and (name, key) not in OTHER_DEFAULTS:
            assert ours[key].default == theirs[key].default, key
