"""ResNet-18 on 224-pixel images, through `model(x)`."""

from functools import partial
from types import ModuleType

from attrs import evolve

from benchmarks.case import Cases, Contender, Row, Settings, normal
from benchmarks.measure import compare
from benchmarks.models import direct, draw_weights, tensors
from benchmarks.peers import Function, eager, load_torch, peers
from benchmarks.primitives import meeting_time
from examples.models.resnet import ResNet18

FLOPS_A_PIXEL = 3.63e9 / 224**2


def cases(settings: Settings) -> Cases:
    shapes = settings.shapes([(1, 224), (16, 224)], lambda rng: rng.integers((2, 160), (7, 289)).tolist(), fresh=1)
    for shape in shapes:
        yield "N{} {}px".format(*shape), partial(_run, settings, *shape)


def _run(settings: Settings, batch: int, side: int) -> Row:
    rng, model = settings.rng(), ResNet18()
    weights, x = draw_weights(model, rng), normal(rng, batch, 3, side, side)

    def plain(torch: ModuleType) -> Function:
        from benchmarks.torch_networks import resnet18

        return partial(resnet18, tensors(torch, weights))

    contenders = {"pdlib": Contender(partial(model, x)), "pdlib direct": Contender(partial(direct(model), x))}
    if "torch" in settings.peers:
        from benchmarks.torch_networks import channels_last, folded, resnet18

        tuned = folded(tensors(load_torch(), weights))
        contenders["torch folded"] = eager(lambda x: resnet18(tuned, channels_last(x)), x)
    row = compare(
        settings,
        contenders | peers(settings, plain, x, keep_as=f"resnet18-{batch}-{side}"),
        turn=0.3,
        flops=FLOPS_A_PIXEL * batch * side**2,
    )
    return evolve(row, notes={"us to meet": meeting_time()})
