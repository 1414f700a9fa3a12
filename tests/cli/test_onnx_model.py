"""`explain` and `bench` on an ONNX file."""

import pytest

onnx = pytest.importorskip("onnx")

HOSTILE = "a=b\x1b[2J"


def saved(path, text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 17]> {text}'), path)
    return path


@pytest.fixture
def model(tmp_path):
    text = "g (float[N,L] x, float[L,4] w) => (float[N,4] y) { p = MatMul(x, w) y = Relu(p) }"
    return saved(tmp_path / "model.onnx", text)


def test_one_shape_settles_the_inputs_that_share_its_sizes(cli, model):
    outcome = cli("explain --json --shape x=3x5", model)
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.records["inputs"] == {"x": [3, 5], "w": [5, 4]}
    assert "matmul" in [step["kind"] for step in outcome.records["steps"]]


def test_a_size_that_is_not_given_is_one(cli, model):
    outcome = cli("explain", model)
    assert "'x': float32[1, 1]" in outcome.out
    assert "taken as (1, 1)" in outcome.err


def test_bench(cli, model):
    record = cli("bench --json --seconds 0 --precision bf16 --shape x=3x5", model).records
    assert (record["calls"], record["precision"]) == (3, "bf16")
    assert 0 < record["best_ms"] <= record["median_ms"]
    assert "of 3 calls" in cli("bench --seconds 0", model).out


def test_a_model_in_segments(cli, tmp_path):
    text = "g (float[6] x) => (int64[1,N] y) { p = Relu(x) y = NonZero(p) }"
    record = cli("explain --json", saved(tmp_path / "m.onnx", text)).records
    assert record["steps"] is None
    assert "NonZero" in record["text"]


def test_names_stay_text(cli, model):
    file = onnx.load(model)
    file.graph.input[0].name = file.graph.node[0].input[0] = file.graph.node[0].name = HOSTILE
    onnx.save(file, model)
    for outcome in (cli("explain", model), cli("explain", model, "--shape", f"{HOSTILE}=2x3")):
        assert outcome.status == 0
        assert "\x1b" not in outcome.out + outcome.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--shape x=3y5", "expected NAME=SIZES"),
        ("--shape z=3", "expected an input among ['x', 'w'], got 'z'"),
        ("--shape x=3x5x7", "x: expected float32[N, L]"),
        ("--shape x=999999999999x999999", "GB"),
        ("--mb 4", "got --mb"),
    ],
)
def test_bad_options_are_refused(cli, model, words, message):
    outcome = cli("bench", model, *words.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_a_missing_file_and_a_shape_without_a_model(cli, tmp_path):
    assert "none.onnx" in cli("explain", tmp_path / "none.onnx").err
    assert "ends in .onnx" in cli("explain matmul 2x3:3x4 --shape x=1").err
