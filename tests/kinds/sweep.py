"""A random request of some kind for each seed. A long run: `python -m tests.kinds.sweep FIRST COUNT [SIZE [aimed]]`.

SIZE is "large" for the layers of real networks, "thin" for pinned layouts in which most axes have size 1, "long" for
sums of up to millions of awkward terms, or "planned" for dilated and overlapping convolutions in plans.
A further word, "aimed", draws only requests that generated kernels take.
The run ends with a count of pdlib's own kernels that it met.
"""

from functools import partial

import numpy as np

from tests.core import isolation
from tests.kinds import cases, harness, long_sums, planned
from tests.kinds.cases import pick

GENERATORS = {"small": np.random.Generator, "large": cases.LargeSizes, "thin": cases.ThinSizes}
THIN_LAYOUTS = (*harness.LAYOUTS[1:], "mixed", "strided", "strided", "strided")
OWN_DRAWS = {"long": long_sums, "planned": planned}
INT8_KINDS = [cases.pooling, cases.binary, cases.resampling, cases.shuffle, cases.concat, cases.weighted_sum]


def check_aimed(rng, seed):
    draw = cases.AIMED[seed % len(cases.AIMED)]
    case, layout = draw(rng), pick(rng, "any", "channels_last", "strided", "strided")
    if layout == "strided" and isinstance(rng, cases.LargeSizes) and case.name == "Convolution":
        layout = "channels_last"  # odd pins may leave only oneDNN's reference kernel, which would take minutes
    has_post_ops = case.name != "Pooling" and rng.random() < 0.3
    print(f"{has_post_ops=}", layout, case, flush=True)
    with isolation.seeded_threads(seed):
        if draw is cases.whole_words:
            harness.check_words(rng, case, layout, has_post_ops)
        else:
            (harness.check_post_ops if has_post_ops else harness.check)(rng, case, layout)


def check_seed(seed, size="small", aim=None):
    if size in OWN_DRAWS:
        with isolation.seeded_threads(seed):
            OWN_DRAWS[size].check_seed(seed)
        return
    rng = GENERATORS[size](np.random.PCG64(seed))
    if aim:
        check_aimed(rng, seed)
        return
    draw = cases.KINDS[seed % len(cases.KINDS)]
    layouts = THIN_LAYOUTS if size == "thin" else ("any", *harness.LAYOUTS)
    case, layout, backward_seed = draw(rng), pick(rng, *layouts), pick(rng, seed, seed, 0, 2)
    variant = pick(rng, "f32", "f32", "f32", "post_ops", "post_ops", "int8", "bf16", "f16")
    print(variant, layout, case, flush=True)
    with isolation.seeded_threads(seed):
        if variant == "post_ops" and draw in cases.WITH_POST_OPS:
            harness.check_post_ops(rng, case, layout)
        elif variant == "int8" and draw in cases.PRODUCTS + INT8_KINDS:
            (harness.check_quantised if draw in cases.PRODUCTS else harness.check_int8)(rng, case, layout)
        else:
            is_supported = variant in harness.TOLERANCES and harness.runs_in(case, variant)
            data_type, backward_layout = variant if is_supported else "f32", pick(rng, *[layout] * 6, *harness.LAYOUTS)
            backward_threads = partial(isolation.seeded_threads, backward_seed)
            harness.check(
                rng, case, layout, data_type, backward_layout=backward_layout, backward_threads=backward_threads
            )


if __name__ == "__main__":
    isolation.main("tests.kinds.sweep")
