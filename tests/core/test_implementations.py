"""The implementation list: registering, declining, and the warning about slow kernels."""

import numpy as np
import pytest
from attrs import evolve

import pdlib
from pdlib import InnerProductBwdDataPD, InnerProductFwdPD, MemoryDesc, register_implementation
from pdlib.cpu import implementations
from tests.core import reference
from tests.support import assert_close, normal


def with_numpy(request):
    if "bias" in request.mds:
        raise pdlib.UnimplementedError("it adds no bias")
    return pdlib.numpy_kernel("mine", request, lambda src, weights, dst: np.matmul(src, weights.T, out=dst))


def registered(offer=with_numpy, **limits):
    return register_implementation("numpy", offer, kind="inner_product", **limits)


@pytest.mark.parametrize("format", ["any", "ab", "ba", "AB16b16a"])
def test_registered_kernel_runs_under_any_pin(rng, format):
    src, weights = normal(rng, 3, 5), normal(rng, 4, 5)
    with registered():
        pd = InnerProductFwdPD(MemoryDesc((3, 5), "f32", format), weights, dst=MemoryDesc((3, 4), "f32", format))
    assert pd.impl.startswith("mine")
    primitive, dst = pd.create_primitive(), pdlib.Memory(pd.md("dst"))
    primitive.bind(src=pd.pack("src", src), weights=weights, dst=dst)()
    assert_close(dst, reference.inner_product(src, weights))
    assert_close(primitive.execute(src=src, weights=weights)["dst"], dst)


def doubling(function, src, attr=None, **arguments):
    """The result of a reorder of `src` that `function` carries out."""
    md = MemoryDesc.from_array(src)
    with register_implementation("mine", lambda request: pdlib.numpy_kernel("mine", request, function), kind="reorder"):
        pd = pdlib.ReorderPD(md, md, attr=attr)
    return np.asarray(pd.create_primitive().execute(src=src, **arguments)["dst"])


SOURCES = [np.arange(3, 3 + size).astype(dtype) for size in (1, 3, 40) for dtype in (np.float32, np.int8)]


@pytest.mark.parametrize("src", SOURCES)
def test_a_returned_result_is_an_error(src):
    with pytest.raises(pdlib.ArgumentError, match=r"'mine' to write dst in place.*returns is not used"):
        doubling(lambda src, dst: 2 * src, src, dst=np.zeros_like(src))


@pytest.mark.parametrize("src", SOURCES)
def test_a_written_result_may_be_returned_too(src):
    def wider(src, dst):
        dst[...] = result = 2.0 * src.astype(float)
        return result

    for function in (wider, lambda src, dst: np.add(src, src, out=dst)):
        assert np.array_equal(doubling(function, src), 2 * src)


def test_rebinding_an_output_is_an_error():
    def rebinding(src, dst):
        dst = 2 * src  # noqa: F841

    with pytest.raises(pdlib.ArgumentError, match=r"got dst back unwritten\.$"):
        doubling(rebinding, np.ones(5, np.float32))


def test_an_output_that_is_read_keeps_its_values():
    src, attr = np.arange(8, dtype=np.float32), pdlib.Attr(post_ops=[pdlib.post_ops.Sum()])
    assert np.array_equal(doubling(lambda src, dst: np.add(src, dst, out=dst), src, attr, dst=src.copy()), 2 * src)
    with pytest.raises(pdlib.ArgumentError, match="write dst in place"):
        doubling(lambda src, dst: src + dst, src, attr, dst=src.copy())

    def negating(request):
        return pdlib.numpy_kernel("mine", request, lambda src, dst: np.negative(src, out=dst))

    with register_implementation("mine", negating, kind="eltwise"):
        pd = pdlib.EltwiseFwdPD(MemoryDesc.from_array(src), algorithm="relu", prop_kind="forward_inference")
    pd.create_primitive().execute(src=src, dst=src)
    assert np.array_equal(src, -np.arange(8))


def test_it_covers_only_what_it_names_and_only_while_registered(rng):
    with registered(prop_kinds=["forward_training"], dtypes=["f32"]):
        forward = InnerProductFwdPD((3, 5), (4, 5))
        backward = InnerProductBwdDataPD(forward)
        others = [
            *forward.alternatives(),
            InnerProductFwdPD((3, 5), (4, 5), True),
            InnerProductFwdPD((3, 5), (4, 5), prop_kind="forward_inference"),
            InnerProductFwdPD(MemoryDesc((3, 5), "u8"), MemoryDesc((4, 5), "s8")),
            pdlib.MatmulPD((3, 5), (5, 4)),
        ]
    assert forward.impl == "mine"
    assert "mine" not in [pd.impl for pd in (*others, backward, InnerProductFwdPD((3, 5), (4, 5)))]
    diff_dst, weights = normal(rng, 3, 4), normal(rng, 4, 5)
    assert_close(
        backward.create_primitive().execute(diff_dst=diff_dst, weights=weights)["diff_src"], diff_dst @ weights
    )


def test_a_registered_reorder_is_not_asked_to_reach_its_own_layouts(rng):
    def offer(request):
        return pdlib.numpy_kernel("mine", request, lambda src, dst: np.copyto(dst, src))

    src = normal(rng, 3, 5)
    with register_implementation("numpy", offer, kind="reorder"):
        primitive = pdlib.ReorderPD(src, MemoryDesc((3, 5), "f32", "ba")).create_primitive()
    assert np.array_equal(primitive.execute(src=src)["dst"], src)


def test_when_all_decline_each_gives_its_reason(monkeypatch):
    with registered() as first, registered(prop_kinds=["backward_data"]) as second, registered(dtypes=["u8"]) as third:
        monkeypatch.setattr("pdlib.cpu.engine.IMPLEMENTATIONS", [first, second, third])
        with pytest.raises(pdlib.UnimplementedError) as refusal:
            InnerProductFwdPD((3, 5), (4, 5), True)
    assert str(refusal.value).splitlines() == [
        "No implementation takes this inner_product:",
        "  numpy: it adds no bias",
        "  numpy: it covers only backward_data",
        "  numpy: it covers only u8",
    ]


def test_a_kernel_cannot_write_its_inputs_and_its_errors_reach_the_caller(rng):
    def spoil(src, weights, dst):
        src[...] = 0

    src = normal(rng, 3, 5)
    with registered(lambda request: pdlib.numpy_kernel("spoiler", request, spoil)):
        primitive = InnerProductFwdPD(src, src).create_primitive()
    for _ in range(2):
        with pytest.raises(ValueError, match="read-only"):
            primitive.execute(src=src, weights=src)
    assert src.all()


@pytest.mark.parametrize(
    ("offer", "message"),
    [
        (lambda request: None, "offer: expected numpy to return a kernel or to decline, got None"),
        (lambda request: evolve(with_numpy(request), mds=request.mds), "src: expected numpy to resolve"),
    ],
)
def test_a_wrong_answer_is_an_error(offer, message):
    with registered(offer), pytest.raises(pdlib.Error, match=message):
        InnerProductFwdPD((3, 5), (4, 5))


@pytest.mark.parametrize("wrong", [{"kind": "dense"}, {"prop_kinds": ["forward"]}, {"dtypes": ["f128"]}, {"offer": 1}])
def test_registration_is_checked(wrong):
    before = list(implementations.IMPLEMENTATIONS)
    with pytest.raises(pdlib.ArgumentError, match=f"{next(iter(wrong))}: expected"):
        register_implementation("numpy", **{"offer": with_numpy, "kind": "inner_product"} | wrong)
    assert before == implementations.IMPLEMENTATIONS


def test_a_slow_kernel_gives_way_to_a_later_fast_one():
    with registered(lambda request: evolve(with_numpy(request), is_slow=True)):
        pd = InnerProductFwdPD((3, 5), (4, 5))
        assert "mine" in [other.impl for other in pd.alternatives()]


def test_a_pin_that_lands_on_a_slow_kernel_names_the_better_format(monkeypatch):
    def slow_when_pinned(request):
        return evolve(with_numpy(request), is_slow=not request.mds["src"].is_any)

    with registered(slow_when_pinned) as entry:
        monkeypatch.setattr("pdlib.cpu.engine.IMPLEMENTATIONS", [entry])
        with pytest.warns(pdlib.PerformanceWarning, match="Use 'any', or src in nc") as caught:
            InnerProductFwdPD(MemoryDesc((3, 5), "f32", "cn"), (4, 5))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_row_slice_is_fast_or_warned_about(rng, recwarn):
    src, weights = normal(rng, 8, 64)[:, :32], normal(rng, 16, 32)
    pd = InnerProductFwdPD(MemoryDesc.from_array(src), weights)
    assert len(recwarn) == pd.choice.is_slow
    assert_close(pd.create_primitive().execute(src=src, weights=weights)["dst"], reference.inner_product(src, weights))


@pytest.mark.parametrize("shape", [(1, 16), (7, 33), (64, 256), (3, 5, 7), (4, 16, 3, 3), (2, 3, 2, 2, 2)], ids=str)
def test_open_formats_reach_a_fast_kernel(shape):
    forward = InnerProductFwdPD(shape, (10, *shape[1:]), True)
    for pd in (forward, InnerProductBwdDataPD(forward), pdlib.InnerProductBwdWeightsPD(forward)):
        assert not pd.choice.is_slow
