import numpy as np
import pytest

import pdlib
from pdlib import ArgumentError, DTypeError, LayoutError, MemoryDesc, ShapeError
from pdlib.cpu.onednn.rnn import chunks
from pdlib.cpu.runtime.program import Buffer, Program, Ref
from pdlib.desc.rnn_quantization import RnnQuantization
from tests.core.isolation import seeded_threads
from tests.rnn.problems import DIRECTIONS, USUAL, poisoned, problem, random_problem
from tests.support import assert_close

both_cells = pytest.mark.parametrize("cell", ["lstm", "gru"])


def weights_of(task):
    return {name: value for name, value in task.inputs.items() if name.startswith("weights")}


def quantized(task, quantization=None, u8_state=False, **pins):
    """The int8 descriptor for `task`, and its inputs."""
    quantization = quantization or RnnQuantization.calibrate(task.inputs["src_layer"], **weights_of(task))
    names = ["src_layer", *weights_of(task), *(["src_iter"] if u8_state else [])]
    inputs = task.inputs | {name: quantization.quantize(name, task.inputs[name]) for name in names}
    return task.pd("forward_inference", **inputs | pins, quantization=quantization), inputs


def check(task, pd, inputs, tolerance=0.02):
    """The output is within `tolerance` of f32. So are the states, but for the cell's, which is not bounded by 1."""
    expected = task.expected()
    for kernel in [pd, *pd.alternatives()]:
        for name, memory in kernel.create_primitive().execute(**inputs, **poisoned(kernel)).items():
            values = pd.quantization.dequantize(memory) if memory.dtype == np.uint8 else np.asarray(memory)
            bound = tolerance * (2 if name == "dst_iter_c" else 1)
            np.testing.assert_allclose(values, expected[name], rtol=0, atol=bound, err_msg=f"{name} of {kernel!r}")


@both_cells
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("tensors", [("dst_iter",), USUAL])
def test_close_to_f32(rng, cell, direction, layers, tensors):
    task = problem(rng, cell, direction, tensors, T=5, N=3, C=24, H=33, L=layers)
    check(task, *quantized(task), 0.03 if direction == "bidirectional_sum" else 0.02)


@both_cells
@pytest.mark.parametrize("u8_state", [False, True])
@pytest.mark.parametrize("dst_type", ["f32", "u8"])
@pytest.mark.parametrize("tag", ["any", "ntc"])
def test_types_and_layouts_of_data(rng, cell, u8_state, dst_type, tag):
    task = problem(rng, cell, L=2)
    pins = {"src_layer": MemoryDesc((3, 2, 5), "u8", tag), "dst_layer": MemoryDesc((3, 2, 5), dst_type, tag)}
    pd, inputs = quantized(task, u8_state=u8_state, **pins)
    assert pd.md("dst_iter").dtype == inputs["src_iter"].dtype
    check(task, pd, inputs)


@both_cells
def test_one_scale_for_all_weights_and_an_uneven_range(rng, cell):
    task = problem(rng, cell)
    scale = 63 / max(np.abs(value).max() for value in weights_of(task).values())
    check(task, *quantized(task, RnnQuantization(100, 110, scale)))


def test_projection(rng):
    task = problem(rng, tensors=(*USUAL, "weights_projection"), H=40, P=17)
    task.inputs["weights_projection"] *= 0.5
    check(task, *quantized(task))


@pytest.mark.parametrize("seed", range(30))
def test_random_sizes_and_threads(rng, seed):
    task = random_problem(rng, ("gru",), USUAL)
    with seeded_threads(seed):
        check(task, *quantized(task), 0.05)


@both_cells
def test_extreme_values_do_not_saturate(rng, cell):
    task = problem(rng, cell, tensors=(), C=64, T=1)
    task.inputs["src_layer"][...] = 1
    task.inputs["weights_layer"][...] = 1 / 64
    task.inputs["weights_iter"][...] = 0
    check(task, *quantized(task))


def test_eight_bit_weights_are_right_or_refused(rng):
    task = problem(rng, C=64)
    pd, inputs = quantized(task, RnnQuantization.calibrate((-1, 1), **weights_of(task), weight_bits=8))
    try:
        check(task, pd, inputs)
    except pdlib.UnimplementedError as error:
        assert "[-64, 63]" in str(error)


@both_cells
def test_packed_weights_bind_and_serve_other_batch_sizes(rng, cell):
    task = problem(rng, cell, tensors=(), N=20, H=40)
    pd, inputs = quantized(task)
    packed = {name: pd.pack(name, inputs[name]) for name in weights_of(task)}
    step = pd.create_primitive().bind(**inputs | packed, **poisoned(pd))
    step()
    first = inputs["src_layer"][:, :1]
    single = quantized(task, pd.quantization, src_layer=first)[0].create_primitive()
    assert_close(single.execute(src_layer=first, **packed)["dst_layer"], np.asarray(step.outputs["dst_layer"])[:, :1])
    assert_close(step.outputs["dst_layer"], task.expected()["dst_layer"], 0.04)


@both_cells
@pytest.mark.parametrize("u8_state", [False, True])
def test_chunks_change_nothing(rng, monkeypatch, cell, u8_state):
    task = problem(rng, cell, T=11, L=2)
    pd, inputs = quantized(task, u8_state=u8_state)
    monkeypatch.setattr(chunks, "_CHUNK_ELEMENTS", 0)
    monkeypatch.setattr(chunks, "_FEWEST_STEPS", 3)
    results = quantized(task, u8_state=u8_state)[0].create_primitive().execute(**inputs)
    for name, whole in pd.create_primitive().execute(**inputs).items():
        assert_close(results[name], whole, name=name)


@pytest.mark.parametrize(("created", "packed"), [(1, 16), (2, 16), (16, 1)])
def test_weights_packed_after_the_thread_count_changed(rng, created, packed):
    task = problem(rng, N=130, C=200, H=64)
    pdlib.set_num_threads(created)
    pd, inputs = quantized(task)
    pdlib.set_num_threads(packed)
    check(task, pd, inputs, 0.03)


def test_a_gru_on_many_threads_stays_inside_its_scratch(rng):
    pdlib.set_num_threads(5)
    pd, inputs = quantized(problem(rng, "gru", N=130, H=32))
    memories = {name: pd.pack(name, value) for name, value in inputs.items()} | poisoned(pd)
    program = Program()
    program.add(pd.choice, {name: Ref(Buffer(memory._data)) for name, memory in memories.items()})
    scratch = np.full(program.scratch_nbytes + 4096, 171, np.uint8)
    program.scratch_buffer.point_at(scratch)
    program.run()
    assert (scratch[program.scratch_nbytes :] == 171).all()


@pytest.mark.parametrize("empty", ["T", "N"])
def test_empty(rng, empty):
    task = problem(rng, **{empty: 0})
    check(task, *quantized(task, u8_state=True))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"src_layer": MemoryDesc((3, 2, 4), "s8")}, DTypeError, "src_layer: .* s8 wrongly .* got s8"),
        ({"src_layer": (3, 2, 4)}, DTypeError, "src_layer: expected u8 with quantization, got f32"),
        ({"weights_iter": (1, 2, 5, 4, 5)}, DTypeError, "weights_iter: expected s8 with src_layer in u8, got f32"),
        ({"weights_peephole": True}, DTypeError, "lstm with weights_peephole, got u8"),
        ({"dst_iter": MemoryDesc((1, 2, 2, 5), "u8")}, DTypeError, "dst_iter: expected f32 like src_iter"),
        ({"dst_layer": MemoryDesc((3, 2, 5), "u8")}, DTypeError, "dst_layer: expected f32 because a sum"),
        ({"prop_kind": "forward_training"}, ArgumentError, "prop_kind: expected 'forward_inference'"),
        ({"quantization": None}, ArgumentError, "quantization: expected an RnnQuantization"),
        ({"quantization": (64, 128)}, ArgumentError, "quantization: expected an RnnQuantization"),
        ({"quantization": RnnQuantization(1, 0, [1] * 5)}, ShapeError, r"weights_scales: .* \(4, 5\) .* got 5"),
        ({"quantization": RnnQuantization(1, 0, 1, 1)}, ArgumentError, "projection_scales: expected none"),
        (
            {"weights_layer": MemoryDesc((1, 2, 4, 4, 5), "s8", "ldigo")},
            LayoutError,
            "weights_layer: expected int8 weights only in the layout that the library chooses .* got ldigo$",
        ),
    ],
)
def test_refusals(rng, changes, error, message):
    task = problem(rng, direction="bidirectional_sum")
    pd, inputs = quantized(task)
    with pytest.raises(error, match=message):
        pdlib.RnnFwdPD(
            **task.options | inputs | {"quantization": pd.quantization, "prop_kind": "forward_inference"} | changes
        )


def test_other_cells_have_no_int8(rng):
    with pytest.raises(DTypeError, match="expected f32 or bf16 for lbr_gru, got u8"):
        quantized(problem(rng, "lbr_gru"))


def test_the_librarys_packing_can_be_pinned(rng):
    task = problem(rng)
    pd, inputs = quantized(task)
    pinned, _ = quantized(task, **{name: pd.md(name) for name in weights_of(task)})
    assert pinned.impl == pd.impl
    check(task, pinned, inputs)


def test_calibration_spans_data_and_states_and_fills_seven_bits(rng):
    weights = weights_of(problem(rng))
    weights["weights_layer"][..., 0] = weights["weights_iter"][..., 0] = 0
    quantization = RnnQuantization.calibrate([0, 4], **weights)
    assert (quantization.data_scale, quantization.data_shift) == (51, 51)
    data = quantization.quantize("src_layer", [-9, -1, 0, 4, 9])
    assert data.tolist() == [0, 0, 51, 255, 255]
    assert quantization.dequantize(data).tolist() == [-1, -1, 0, 4, 4]
    both = np.concatenate([quantization.quantize(name, value) for name, value in weights.items()], axis=2)
    assert np.abs(both).max(axis=(0, 1, 2)).tolist() == [[0, 63, 63, 63, 63]] * 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RnnQuantization(0, 128, 1), "data_scale: expected a number from"),
        (lambda: RnnQuantization(1, 256, 1), "data_shift: expected an integer from 0 to 255, got 256"),
        (lambda: RnnQuantization(1, 0, [1, -1]), "weights_scales: expected a number from"),
        (lambda: RnnQuantization(1, 0, "one"), "weights_scales: expected numbers"),
        (lambda: RnnQuantization(1, 0, 1).quantize("bias", [1]), "name: expected one of"),
        (lambda: RnnQuantization(1, 0, 1).quantize("src_layer", [np.nan]), "src_layer: expected finite numbers"),
        (lambda: RnnQuantization(1, 0, 200).quantize("weights_iter", np.ones([1] * 5)), r"got \[200, 200\]"),
        (lambda: RnnQuantization(1, 0, 1).quantize("weights_projection", np.ones([1] * 4)), "projection_scales"),
        (lambda: RnnQuantization(1, 0, 1).dequantize([0.5]), "values: expected uint8, got float64"),
        (lambda: RnnQuantization.calibrate([1], np.ones([1] * 5), np.ones([2] * 5)), r"weights_iter: expected \(G"),
    ],
)
def test_bad_parameters(call, message):
    with pytest.raises(pdlib.Error, match=message):
        call()
