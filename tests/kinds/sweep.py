"""Random requests of every kind, one for each seed. For a long run: `python -m tests.kinds.sweep 0 10000`."""

import sys
from functools import cache

import numpy as np

import pdlib
from tests.kinds import cases, harness
from tests.kinds.cases import pick

INT8_KINDS = [cases.pooling, cases.binary, cases.resampling, cases.shuffle, cases.concat, cases.weighted_sum]


@cache
def product_types():
    return pdlib.info().dtypes


def check_seed(seed):
    rng, draw = np.random.default_rng(seed), cases.KINDS[seed % len(cases.KINDS)]
    case, layout, threads = draw(rng), pick(rng, "any", *harness.LAYOUTS), pick(rng, 1, 2, 3, 7)
    variant = pick(rng, "f32", "f32", "f32", "post_ops", "post_ops", "int8", "bf16", "f16")
    print(seed, variant, layout, threads, case, flush=True)
    pdlib.set_num_threads(threads)
    if variant == "post_ops" and draw in cases.WITH_POST_OPS:
        harness.check_post_ops(rng, case, layout)
    elif variant == "int8" and draw in cases.PRODUCTS + INT8_KINDS:
        (harness.check_quantised if draw in cases.PRODUCTS else harness.check_int8)(rng, case, layout)
    else:
        is_supported = variant in harness.TOLERANCES and (draw not in cases.PRODUCTS or variant in product_types())
        harness.check(rng, case, layout, variant if is_supported else "f32", pick(rng, *[layout] * 6, *harness.LAYOUTS))


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        check_seed(seed)
