"""A random request of some kind for each seed. A long run: `python -m tests.kinds.sweep FIRST COUNT [SIZE]`.

SIZE is "large" for the layers of real networks, or "long" for sums of up to millions of awkward terms.
"""

from functools import cache, partial

import numpy as np

import pdlib
from tests.core import isolation
from tests.kinds import cases, harness, long_sums
from tests.kinds.cases import pick

INT8_KINDS = [cases.pooling, cases.binary, cases.resampling, cases.shuffle, cases.concat, cases.weighted_sum]


@cache
def product_types():
    return pdlib.info().dtypes


def check_seed(seed, size="small"):
    if size == "long":
        with isolation.seeded_threads(seed):
            long_sums.check_seed(seed)
        return
    rng = (cases.LargeSizes if size == "large" else np.random.Generator)(np.random.PCG64(seed))
    draw = cases.KINDS[seed % len(cases.KINDS)]
    case, layout, backward_seed = draw(rng), pick(rng, "any", *harness.LAYOUTS), pick(rng, seed, seed, 0, 2)
    variant = pick(rng, "f32", "f32", "f32", "post_ops", "post_ops", "int8", "bf16", "f16")
    print(variant, layout, case, flush=True)
    with isolation.seeded_threads(seed):
        if variant == "post_ops" and draw in cases.WITH_POST_OPS:
            harness.check_post_ops(rng, case, layout)
        elif variant == "int8" and draw in cases.PRODUCTS + INT8_KINDS:
            (harness.check_quantised if draw in cases.PRODUCTS else harness.check_int8)(rng, case, layout)
        else:
            is_supported = variant in harness.TOLERANCES and (draw not in cases.PRODUCTS or variant in product_types())
            data_type, backward_layout = variant if is_supported else "f32", pick(rng, *[layout] * 6, *harness.LAYOUTS)
            backward_threads = partial(isolation.seeded_threads, backward_seed)
            harness.check(rng, case, layout, data_type, backward_layout, backward_threads)


if __name__ == "__main__":
    isolation.main("tests.kinds.sweep")
