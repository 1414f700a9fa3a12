"""Damaged files and wrong calls get an error that says what is wrong."""

import numpy as np
import onnx
import pytest

import pdlib
from pdlib.onnx import load
from tests.onnx.support import f32, model_of, normal, proto

SCALED = "g (float[n,2] x, int32[n,2] k) => (float[n,2] y) { f = Cast<to=1>(k) p = Mul(x, f) y = Mul(p, w) }"
X, K = normal(3, 2), np.ones((3, 2), np.int32)


def test_unsupported_operators_come_in_one_error():
    with pytest.raises(pdlib.UnimplementedError, match=r"2 that are not supported: Frob .*local.Twist"):
        model_of("g (float[n] x) => (float[n] y) { a = Frob(x) b = Frob(a) y = local.Twist(b) }")


def test_meanings_from_before_opset_7_are_refused():
    with pytest.raises(pdlib.UnimplementedError, match=r"Add \(opset 6\)"):
        model_of("g (float[n] x) => (float[n] y) { y = Add(x, x) }", 6)


@pytest.mark.parametrize(
    ("feeds", "error", "message"),
    [
        ({"x": X}, pdlib.ArgumentError, r"expected \(x: float32\[n, 2\], k: int32\[n, 2\]\), got no 'k'"),
        ({"x": X, "k": K, "z": X}, pdlib.ArgumentError, "the unknown 'z'"),
        ({"x": X, "k": X}, pdlib.DTypeError, r"k: expected int32\[n, 2\], got float32\[3, 2\]"),
        ({"x": X, "k": np.full((3, 2), 2**40)}, pdlib.DTypeError, "k: expected int32.*the value 1099511627776"),
        ({"x": X.T, "k": K}, pdlib.ShapeError, r"x: expected float32\[n, 2\], got shape \(2, 3\)"),
        ({"x": X[0], "k": K}, pdlib.ShapeError, r"x: expected float32\[n, 2\], got shape \(2,\)"),
    ],
)
def test_wrong_calls(feeds, error, message):
    with pytest.raises(error, match=message):
        model_of(SCALED, w=f32(1, 2))(**feeds)


def test_every_truncation_is_refused():
    data = proto(SCALED, w=f32(1, 2)).SerializeToString()
    for length in range(len(data) - 12):  # the last bytes are an opset that no node uses
        with pytest.raises(pdlib.ArgumentError, match="cut short"):
            load(data[:length])


def test_a_pointer_in_place_of_the_file():
    with pytest.raises(pdlib.ArgumentError, match="Git LFS pointer"):
        load(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("missing.bin", "found none"),
        ("short.bin", "expected the data of float32"),
        ("../outside.bin", "inside the model's folder"),
        ("link.bin", "inside the model's folder"),
    ],
)
def test_bad_side_files(tmp_path, location, message):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "outside.bin").write_bytes(bytes(8))
    (folder / "short.bin").write_bytes(bytes(4))
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    model = proto(SCALED, w=f32(1, 2))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(pdlib.ArgumentError, match=message):
        load(folder / "model.onnx")


def function(name, body):
    return f'<domain: "local", opset_import: ["": 18, "local": 1]> {name} (a) => (b) {{ {body} }}'


DOUBLING = "".join(function(f"F{at}", f"t = local.F{at + 1}(a) b = local.F{at + 1}(t)") for at in range(22))


@pytest.mark.parametrize(
    ("body", "functions", "message"),
    [
        ("a = Add(x, y) y = Relu(a)", "", "without cycles"),
        ("y = Add(x, nothing)", "", "gives 'nothing'"),
        ("y = Relu(x) y = Neg(x)", "", "'y' twice"),
        ("y = local.F(x)", function("F", "b = local.F(a)"), "cycle of functions"),
        ("y = local.F0(x)", DOUBLING, "at most 1000000 nodes"),
    ],
    ids=["cycle", "undefined", "twice", "recursion", "doubling"],
)
def test_bad_graphs(body, functions, message):
    with pytest.raises(pdlib.ArgumentError, match=message):
        model_of(f"g (float[n] x) => (float[n] y) {{ {body} }} {functions}")


def test_a_tensor_that_claims_a_huge_size():
    model = proto(SCALED, w=f32(1, 2))
    model.graph.initializer[0].dims[:] = [2**40]
    with pytest.raises(pdlib.ArgumentError, match="elements, got shape"):
        load(model)


def test_names_stay_text():
    source = proto("g (float[n] x) => (float[n] y) { y = Mul(x, forward) }", forward=f32(3))
    source.graph.node[0].name = "<b>\x1b[2J"
    plan = pdlib.compile(model := load(source), f32(1, 2))
    assert model(f32(1, 2)).tolist() == [3, 6]
    assert "\x1b" not in plan.explain()
    assert "&lt;b&gt;" in plan._repr_html_()
