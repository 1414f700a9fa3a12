"""Cases with given sizes and options, where `cases` draws them."""

from tests.kinds import reference
from tests.kinds.cases import Case


def window(rank, **options):
    return {"strides": (1,) * rank, "dilations": (1,) * rank, "padding": [(0, 0)] * rank} | options


def convolution(src, weights, **options):
    options = window(len(src) - 2, groups=1) | options
    return Case("Convolution", reference.convolution, {"src": src, "weights": weights}, options)


def deconvolution(src, weights, **options):
    options = window(len(src) - 2, groups=1, output_padding=(0,) * (len(src) - 2)) | options
    return Case("Deconvolution", reference.deconvolution, {"src": src, "weights": weights}, options)


def pooling(src, algorithm, kernel, **options):
    options = window(len(kernel), algorithm=algorithm, kernel=kernel, ceil_mode=False) | options
    return Case("Pooling", reference.pooling, {"src": src}, options)


def lrn(src, local_size):
    options = {"algorithm": "across_channels", "local_size": local_size, "alpha": 1.5, "beta": 0.75, "k": 1.0}
    return Case("Lrn", reference.lrn, {"src": src}, options)


def normalization(name, formula, inputs, **options):
    return Case(name, formula, inputs, {"epsilon": 1e-5, "use_global_stats": False} | options)


def inner_product(src, outputs):
    return Case("InnerProduct", reference.inner_product, {"src": src, "weights": (outputs, *src[1:])})


def matmul(src, weights):
    return Case("Matmul", reference.matmul, {"src": src, "weights": weights})


def resampling(src, dst):
    return Case("Resampling", reference.resampling, {"src": src}, {"dst": dst, "algorithm": "linear"})


def eltwise(src, algorithm):
    return Case("Eltwise", reference.eltwise, {"src": src}, {"algorithm": algorithm, "alpha": 0.0, "beta": 0.0})
