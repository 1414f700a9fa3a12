"""Seeded fuzzing: every outcome must be the right value or a pdlib error.

`python -m tests.core.fuzz FIRST COUNT [WORD ...]` runs seeds in child processes under a cap on memory and time, and
prints each failure. A result is right if it equals NumPy's (inner product, reorder and post-ops) or else the result
with open formats and contiguous arrays, which each kind's own tests compare with a reference.

The words narrow the run to some kinds, such as Pooling, or to "junk" or "valid" arguments.
"""

import contextlib
import pickle
import random

import numpy as np

import pdlib
from pdlib import Attr, Memory, MemoryDesc, post_ops
from tests.core import isolation, problems, reference
from tests.core.isolation import GUARD
from tests.kinds.guards import run_between_guard_pages
from tests.support import views

LARGEST_RUN = 2**22
# Not LibraryError, which means that a request got past pdlib's checks and failed in C.
REFUSALS = (pdlib.ArgumentError, pdlib.DTypeError, pdlib.LayoutError, pdlib.ShapeError, pdlib.UnimplementedError)
PRODUCTS = ("InnerProduct", "Matmul", "Convolution", "Deconvolution")
WITH_POST_OPS = (*PRODUCTS, "Reorder", "Pooling", "Eltwise", "Binary", "Reduction", "Resampling")
JUNK = [
    *(None, True, False, 0, 1, -1, 2, 7, 2**31 - 1, 2**31, 2**64, -(2**63), 10**400, 0.5, 1e39, float("nan"), np.inf),
    *(
        1j,
        "",
        "any",
        "nchw",
        "aB0b",
        "AB9999a9999b",
        "f64",
        "same",
        b"ab",
        object(),
        float,
        np.floating,
        {},
        {"src": 1},
    ),
    *((), (0,), (-1, 2), (2, 2), [1, 1], (1.5, 2), (None, 1), (2**31, 1), (2**30,) * 4, (1,) * 13, [[1, 2], [3]]),
    *((2, 2**31 - 1), [(1, 1)], [(0, 2**31 - 1)], range(2), np.int64(2), np.float32(2), np.array(1.0), np.arange(3)),
    *(np.zeros((2, 2), np.float32), np.zeros((2, 2), ">f4"), np.zeros(2, object), np.zeros((0, 3), np.float32)),
    *(np.broadcast_to(np.float32(1), (2**20,) * 3), MemoryDesc((3,)), MemoryDesc((2, 2), "s32", "ba"), Attr()),
    *(Attr(scales={"src": 0}), Attr(zero_points={"dst": 0}), Attr(post_ops=[post_ops.Sum()]), Attr(fpmath_mode="any")),
]


def note(*what):
    """Say what is about to happen, so that a crash can be traced to it."""
    print("  ", *what, flush=True)


def fuzz_values(r, rng, kind):
    """Junk in the constructors and methods of MemoryDesc, Memory, Attr and the post-ops."""
    md = problems.draw_layout(r, MemoryDesc(problems.draw_shape(r, r.randint(1, 5))))
    array = np.zeros(md.shape, md.dtype)
    function, *arguments = r.choice(
        [
            (MemoryDesc, md.shape, "f32", "any"),
            (lambda shape, strides: MemoryDesc(shape, strides=strides), (2, 2), (4, 1)),
            (MemoryDesc.from_array, array, None),
            (md.matches, "ab"),
            (md.with_format, "ab"),
            (md.transposed, (1, 0)),
            (Memory, md),
            (Memory.from_array, array, None),
            (Memory.from_array(array).reorder, md),
            (lambda value: Attr(**{r.choice(("post_ops", "scales", "zero_points", "fpmath_mode")): value}), ()),
            (lambda name, mask: Attr(scales=[(name, mask)]), "src", 0),
            (post_ops.Eltwise, "clip", 0, 1),
            (post_ops.Binary, "add", md, "operand"),
            (post_ops.Sum, 1.0),
        ]
    )
    arguments[r.randrange(len(arguments))] = r.choice(JUNK)
    note(function, describe(arguments))
    result = function(*arguments)
    if isinstance(result, MemoryDesc | Attr):
        assert {result} == {pickle.loads(pickle.dumps(result))}
    if isinstance(result, MemoryDesc):
        assert len(result.to_svg()) < 100_000


def fuzz_constructor(r, rng, kind):
    """Junk in one argument of a descriptor. If it is taken, the primitive must run."""
    make, arguments = problems.draw_problem(r, kind)
    if r.random() < 0.2 and problems.backward_classes(kind):
        make, arguments = r.choice(problems.backward_classes(kind)), {"hint": make(**arguments)}
        arguments |= dict.fromkeys(r.sample(("src", "diff_src", "diff_dst", "diff_weights"), r.randint(0, 1)))
    arguments[r.choice([*arguments, "attr", "dst"][: -1 if kind == "Rnn" else None])] = r.choice(JUNK)
    note(make.__name__, describe(arguments))
    pd = make(**arguments)
    assert pd.impl in str(pd)
    if pd.is_fwd and max(md.nbytes for md in (pd.inputs | pd.outputs).values()) < LARGEST_RUN:
        results = pd.create_primitive().execute(**draw_inputs(rng, pd))
        assert {name: memory.md for name, memory in results.items()} == pd.outputs


def fuzz_call(r, rng, kind):
    """Junk in one argument of execute or bind."""
    make, arguments = problems.draw_problem(r, kind)
    pd = make(**arguments)
    given = {name: Memory(md) for name, md in (pd.inputs | pd.outputs).items()}
    name = r.choice([*given, "unknown"])
    given[name] = r.choice(r.choice([JUNK, list(given.values())]))
    note(make.__name__, describe(arguments), name, describe(given[name]))
    primitive = pd.create_primitive()
    primitive.execute(**given) if r.random() < 0.5 else primitive.bind(**given)()
    assert np.size(given[name]) == pd.md(name).size


def fuzz_layouts(r, rng, kind):
    """Pinned formats, other kernels, views and post-ops must leave the values as they are, in every pass."""
    make, arguments = problems.draw_problem(r, kind)
    note(make.__name__, describe(arguments))
    plain = make(**arguments)
    has_chain = r.random() < 0.3 and _all_f32(plain) and kind in WITH_POST_OPS
    chain = problems.draw_post_ops(r, plain.md("dst")) if has_chain else []
    pins = draw_pins(r, plain, [name for name in (*arguments, "dst") if name in plain.request.mds])
    if "srcs" in arguments:
        pins["srcs"] = [problems.draw_layout(r, md) for md in arguments["srcs"]]
    note("pins", pins, chain)
    pinned = draw_kernel(r, make(**arguments | pins, attr=Attr(post_ops=chain)))
    inputs = draw_inputs(rng, pinned)
    expected = plain.create_primitive().execute(**{name: inputs[name] for name in plain.inputs})
    truth = dict(expected)
    if kind == "InnerProduct" and _all_f32(plain):
        truth["dst"] = reference.inner_product(**inputs)
    if kind == "Reorder" and plain.md("src").dtype == plain.md("dst").dtype:
        truth["dst"] = inputs["src"]
    if chain:
        truth["dst"] = np.float32(reference.after_post_ops(truth["dst"], chain, inputs))  # overflows as dst does
    results = run_somehow(r, pinned, inputs)
    compare(results, truth, exact=kind == "Reorder" and not chain)
    if not chain and plain.prop_kind == "forward_training" and _all_f32(plain) and problems.backward_classes(kind):
        backward = r.choice(problems.backward_classes(kind))
        plain = backward(plain)
        pins = draw_pins(r, plain, plain.request.mds)
        note(backward.__name__, pins)
        pinned = draw_kernel(r, backward(pinned, **pins))
        inputs = draw_inputs(rng, plain) | inputs
        expected = plain.create_primitive().execute(**{name: (inputs | expected)[name] for name in plain.inputs})
        compare(run_somehow(r, pinned, {name: (inputs | results)[name] for name in pinned.inputs}), expected)


def fuzz_quantisation(r, rng, kind):
    """An int8 product with scales and zero points must equal the f32 product of the values that they stand for."""
    make, arguments = problems.draw_problem(r, kind)
    types = {"src": r.choice(("u8", "s8")), "weights": "s8"}
    floats = make(**arguments | {name: arguments[name].shape for name in types})
    masks = {"src": 0, "weights": r.choice((0, floats.request.op.output_channel_mask(floats.request.mds))), "dst": 0}
    attr = Attr(
        scales={name: mask for name, mask in masks.items() if r.random() < 0.6},
        zero_points={name: 0 for name in types if r.random() < 0.25},
    )
    arguments |= {name: MemoryDesc(arguments[name].shape, dtype) for name, dtype in types.items()}
    note(make.__name__, describe(arguments), attr)
    pd = draw_kernel(r, make(**arguments, dst=floats.md("dst").shape, attr=attr))
    inputs = draw_inputs(rng, pd)
    inputs |= {f"{name}_zero_point": rng.integers(1, 9, 1, np.int32) for name, _ in attr.zero_points}
    inputs |= {f"{name}_scale": np.abs(inputs[f"{name}_scale"]) + 1 for name, _ in attr.scales}
    values = {name: inputs[name] for name in floats.inputs}
    for name in types:
        scale = inputs.get(f"{name}_scale", np.ones(1))
        along = [
            size if scale.size > 1 and masks[name] >> axis & 1 else 1 for axis, size in enumerate(pd.md(name).shape)
        ]
        values[name] = np.float32((inputs[name] - inputs.get(f"{name}_zero_point", 0)) * scale.reshape(along))
    expected = np.asarray(floats.create_primitive().execute(**values)["dst"]) / inputs.get("dst_scale", 1)
    compare(run_somehow(r, pd, inputs), {"dst": expected})


def fuzz_types(r, rng, kind):
    """Another type for dst, in one layout with the source, must give the f32 result in that type."""
    make, arguments = problems.draw_problem(r, kind)
    plain = make(**arguments)
    sources = [name for name in plain.inputs if name.startswith("src")]
    tag = r.choice([problems.draw_layout(r, plain.md("dst")).tag, *problems.usual_tags(plain.md("dst").ndim)])
    dst = MemoryDesc(plain.md("dst").shape, r.choice(("f32", "bf16", "f16", "s32", "s8", "u8"))).with_format(tag)
    pins = {name: plain.md(name).with_format(tag) for name in sources if name in arguments and kind != "InnerProduct"}
    attr = Attr(scales={name: 0 for name in (*sources, "dst") if r.random() < 0.1})
    note(make.__name__, describe(arguments), pins, dst, attr)
    pd = draw_kernel(r, make(**arguments | pins | {"dst": dst}, attr=attr))
    inputs = draw_inputs(rng, pd) | {f"{name}_scale": np.ones(1, np.float32) for name, _ in attr.scales}
    result = run_somehow(r, pd, inputs)["dst"]
    floats = {name: np.float32(inputs[name]) for name in plain.inputs}
    in_f32 = {name: floats[name].shape for name in floats if isinstance(arguments.get(name), MemoryDesc)}
    in_f32 |= {"srcs": [floats[name].shape for name in sources]} if "srcs" in arguments else {}
    expected = np.asarray(make(**arguments | in_f32 | {"dst": dst.shape}).create_primitive().execute(**floats)["dst"])
    if dst.dtype.kind in "iu":
        expected = np.clip(expected, np.iinfo(dst.dtype).min, np.iinfo(dst.dtype).max)
    elif expected.min(initial=0) < -1e38:  # the maximum of a window that holds only padding
        return
    # Narrow sources leave the precision of the steps in between open.
    is_fine = dst.data_type == "f32" and plain.request.data_type == "bf16"
    compare({"dst": result.astype(np.float64) if is_fine else result}, {"dst": expected})


def draw_pins(r, pd, names):
    share = 0.08 if pd.kind == "rnn" else 0.5  # an RNN refuses most layouts
    return {name: problems.draw_layout(r, pd.md(name)) for name in names if r.random() < share}


def draw_kernel(r, pd):
    if r.random() < 0.6:
        kernels = [pd, *pd.alternatives()]
        own = [kernel for kernel in kernels if kernel.impl.startswith("pdlib:")]
        pd = r.choice(r.choice([kernels, own or kernels]))
    note("kernel", pd.impl)
    return pd


def draw_inputs(rng, pd):
    mds = pd.inputs | ({"dst": pd.md("dst")} if pd.attr.has_sum else {})
    return {name: problems.draw_values(rng, name, md) for name, md in mds.items() if name != "workspace"}


def run_somehow(r, pd, inputs):
    """A descriptor that was made has to run."""
    try:
        return _run_somehow(r, pd, inputs)
    except REFUSALS as refusal:
        raise AssertionError(f"{pd.impl} refused to run") from refusal


def _run_somehow(r, pd, inputs):
    """Through bind or execute, on views or on memory whose surroundings and gaps must stay as they are."""
    binds, given, guarded = r.random() < 0.4, {}, []
    for name, md in (pd.inputs | pd.outputs).items():
        value = inputs.get(name)
        if name == "workspace":
            given |= {name: value} if value else {}
        elif binds and name in pd.inputs and md.data_type == "s8":
            given[name] = pd.pack(name, value)
        elif md.is_plain and md.size and (binds or r.random() < 0.5):
            block = np.full(md.nbytes + 512, GUARD, np.uint8)
            start, strides = (
                256 + md.dtype.itemsize * r.randrange(4),
                np.multiply(md.element_strides, md.dtype.itemsize),
            )
            given[name] = np.ndarray(md.shape, md.dtype, block, start, strides)
            given[name][...] = np.asarray(value) if value is not None else 77
            guarded.append((name, block, block.copy()))
        elif value is not None and binds:
            given[name] = Memory.from_array(value).reorder(md)
        elif value is not None:
            given[name] = r.choice(list(views(np.asarray(value)).values())[:-1])
        elif binds:
            given[name] = Memory(md)
    untouched = {name: np.array(given[name]) for name, _, _ in guarded}
    primitive = pd.create_primitive()
    if binds:
        (step := primitive.bind(**given))()
    results = step.outputs if binds else primitive.execute(**given)
    results = {name: memory if name == "workspace" else np.array(memory) for name, memory in results.items()}
    if pd.impl.startswith("pdlib:"):
        compare(results, run_between_guard_pages(pd, inputs), exact=True)
    for name, block, before in guarded:
        if name in pd.outputs:
            given[name][...] = untouched[name]
        assert np.array_equal(block, before), f"bytes in or around {name} changed"
    return results


def compare(results, expected, exact=False):
    for name in results.keys() - {"workspace"}:
        actual, wanted, dtype = reference.f64(results[name]), reference.f64(expected[name]), results[name].dtype
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        tolerance = 1 if dtype.kind in "iu" else largest * (2e-4 if dtype == np.float32 else 2e-2)
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=0 if exact else tolerance, err_msg=name)


def describe(value):
    with np.printoptions(threshold=0, edgeitems=1):
        return " ".join(repr(value).split())[:600]


def _all_f32(pd):
    return all(md.data_type == "f32" for md in pd.request.mds.values())


def check_seed(seed, *words):
    """Whether pdlib refused the case."""
    r, rng = random.Random(seed), np.random.default_rng(seed)
    kind = r.choice([word for word in words if word not in ("junk", "valid")] or problems.KINDS)
    junk = {fuzz_values: 1, fuzz_constructor: 2, fuzz_call: 1}
    valid = {
        fuzz_layouts: 6,
        fuzz_quantisation: 3 * (kind in PRODUCTS),
        fuzz_types: 3 * (kind not in ("Reorder", "Rnn")),
    }
    fuzzers = junk if "junk" in words else valid if "valid" in words else junk | valid
    (fuzzer,) = r.choices(list(fuzzers), fuzzers.values())
    with contextlib.suppress(*REFUSALS), isolation.seeded_threads(seed):
        fuzzer(r, rng, kind)
        return False
    return True


if __name__ == "__main__":
    isolation.main("tests.core.fuzz")
