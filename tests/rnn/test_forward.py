import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pdlib
from pdlib.cpu.onednn.rnn import chunks
from pdlib.cpu.runtime.program import Buffer, Program, Ref
from tests.core.isolation import seeded_threads
from tests.rnn import problems
from tests.rnn.problems import EVERYTHING, FORWARD, GATES, check_forward, in_bf16, problem, random_pins, random_problem
from tests.support import ROOT, assert_close, views

both_passes = pytest.mark.parametrize("prop_kind", FORWARD)


def f32(values, *shape):
    return np.array(values, np.float32).reshape(shape)


def run(inputs, **options):
    return pdlib.RnnFwdPD(**inputs, **options).create_primitive().execute(**inputs)


@both_passes
@pytest.mark.parametrize(("cell", "tensors"), list(problems.each_optional_tensor()))
def test_each_optional_tensor(rng, prop_kind, cell, tensors):
    task = problem(rng, cell, tensors=tensors, L=1 if "augru" in cell else 2)
    pd = task.pd(prop_kind)
    assert pd.inputs.keys() == task.inputs.keys()
    assert not pd.outputs.keys() & task.removed.keys()
    check_forward(task, pd)


@both_passes
@pytest.mark.parametrize("seed", range(60))
def test_random_sizes_layouts_and_threads(rng, prop_kind, seed):
    task = random_problem(rng)
    with seeded_threads(seed):
        check_forward(task, task.pd(prop_kind, **random_pins(rng, task)))


@both_passes
@pytest.mark.parametrize("seed", range(20))
def test_bf16(rng, prop_kind, seed):
    task = in_bf16(random_problem(rng))
    check_forward(task, task.pd(prop_kind, **random_pins(rng, task)), 3e-2)


@both_passes
def test_one_gru_step_with_pytorchs_weights(prop_kind):
    inputs = {
        "src_layer": f32(1, 1, 1, 1),
        "src_iter": f32(0.5, 1, 1, 1, 1),
        "weights_layer": f32([0.2, 0.1, 0.3], 1, 1, 1, 3, 1),
        "weights_iter": f32([0.5, 0.4, 0.6], 1, 1, 1, 3, 1),
        "bias": f32([0.02 + 0.05, 0.01 + 0.04, 0.03, 0.7], 1, 1, 4, 1),
    }
    assert_close(run(inputs, cell="lbr_gru", prop_kind=prop_kind)["dst_layer"], [[[0.583628]]])


@both_passes
def test_one_lstm_step(prop_kind):
    inputs = {
        "src_layer": f32(1, 1, 1, 1),
        "src_iter_c": f32(0.5, 1, 1, 1, 1),
        "weights_layer": f32([0.1, 0.2, 0.3, 0.4], 1, 1, 1, 4, 1),
        "weights_iter": f32([1, 1, 1, 1], 1, 1, 1, 4, 1),
    }
    outputs = run(inputs, cell="lstm", prop_kind=prop_kind)
    assert_close(outputs["dst_iter"], [[[[0.241584]]]])
    assert_close(outputs["dst_iter_c"], [[[[0.427850]]]])


@pytest.mark.parametrize(("layers", "bias", "expected"), [(2, 0, [[1, 5], [4, 2]]), (1, 1, [[2, 5], [5, 3]])])
def test_directions_stay_apart_through_a_stack(layers, bias, expected):
    ones = np.ones((layers, 2, 1, 1, 1), np.float32)
    inputs = {
        "src_layer": f32([1, 2], 2, 1, 1),
        "weights_layer": ones,
        "weights_iter": ones,
        "bias": bias * ones[..., 0],
    }
    outputs = run(inputs, cell="vanilla_rnn", activation="relu", direction="bidirectional_concat")
    assert np.asarray(outputs["dst_layer"])[:, 0].tolist() == expected


@both_passes
@pytest.mark.parametrize("cell", GATES)
def test_saturated_gates_stay_finite(rng, prop_kind, cell):
    task = problem(rng, cell, H=19)
    task.inputs["bias"] = np.sign(task.inputs["bias"]) * np.float32(1e4)
    task.inputs["bias"][:, :, 3:] *= 0.5
    check_forward(task, task.pd(prop_kind))


@pytest.mark.parametrize("name", ["weights_layer", "weights_iter", "weights_projection"])
def test_one_matrix_pinned_and_the_others_open(rng, name):
    task = problem(rng, tensors=EVERYTHING, C=40, H=32, P=24)
    check_forward(task, task.pd("forward_inference", **{name: pdlib.MemoryDesc.from_array(task.inputs[name])}))


@pytest.mark.parametrize("cell", ["augru", "lbr_augru"])
@pytest.mark.parametrize("bf16", [False, True])
def test_each_sample_of_a_large_batch_gets_its_own_attention(rng, cell, bf16):
    pdlib.set_num_threads(2)
    task = problem(rng, cell, N=130, H=16)
    task = in_bf16(task) if bf16 else task
    check_forward(task, task.pd("forward_inference"), 3e-2 if bf16 else 2e-5)


def test_an_fpmath_mode_is_accepted(rng):
    task = problem(rng)
    check_forward(task, task.pd(attr=pdlib.Attr(fpmath_mode="bf16")), 3e-2)


def test_any_view_of_any_input(rng):
    task = problem(rng, tensors=EVERYTHING, L=2)
    primitive, expected = task.pd("forward_inference").create_primitive(), task.expected()["dst_layer"]
    for name, value in task.inputs.items():
        for kind, view in views(value).items():
            assert_close(primitive.execute(**task.inputs | {name: view})["dst_layer"], expected, name=f"{kind} {name}")
            assert np.array_equal(view, value)


def test_many_threads_share_a_primitive(rng):
    tasks = [problem(rng, tensors=(), H=32) for _ in range(8)]
    primitive = tasks[0].pd().create_primitive()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda task: primitive.execute(**task.inputs), tasks))
    for task, result in zip(tasks, results, strict=True):
        assert_close(result["dst_layer"], task.expected()["dst_layer"])


@pytest.mark.parametrize("cell", ["vanilla_rnn", "lstm", "gru", "lbr_gru"])
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("bound", [False, True])
def test_streaming_with_one_buffer_for_each_state(rng, cell, layers, bound):
    task = problem(rng, cell, T=4, N=3, H=70, L=layers)
    expected, sequence = task.expected(), task.inputs.pop("src_layer")
    x, y = sequence[:1].copy(), np.empty((1, 3, 70), np.float32)
    pd = task.pd("forward_inference", src_layer=x)
    arguments = {name: pd.pack(name, value) if "weights" in name else value for name, value in task.inputs.items()}
    states = {name.replace("src", "dst"): value for name, value in task.inputs.items() if name.startswith("src")}
    arguments |= states | {"src_layer": x, "dst_layer": y}
    primitive = pd.create_primitive()
    step = primitive.bind(**arguments) if bound else lambda: primitive.execute(**arguments)
    for frame, wanted in zip(sequence, expected["dst_layer"], strict=True):
        x[0] = frame
        step()
        assert_close(y[0], wanted)
    for name, state in states.items():
        assert_close(state, expected[name])


def test_the_streaming_example(capsys):
    names = runpy.run_path(str(ROOT / "examples" / "03_stream_lstm.py"))
    assert_close(names["streamed"], names["expected"])
    assert "match" in capsys.readouterr().out


@both_passes
@pytest.mark.parametrize("tensors", [EVERYTHING, problems.FINAL_STATES])
@pytest.mark.parametrize("empty", ["T", "N"])
def test_no_steps_pass_the_states_through_and_no_batch_gives_nothing(rng, prop_kind, tensors, empty):
    task = problem(rng, "lstm", "bidirectional_concat", tensors, **{empty: 0})
    check_forward(task, task.pd(prop_kind))


@pytest.mark.parametrize("cell", ["lstm", "gru", "lbr_gru"])
def test_weights_packed_for_another_batch_size(rng, cell):
    tasks = [problem(np.random.default_rng(0), cell, tensors=(), T=1, N=batch, C=96, H=96) for batch in (1, 16, 64)]
    weights = {name: tasks[0].inputs[name] for name in ("weights_layer", "weights_iter")}
    for source in tasks:
        packed = {name: source.pd("forward_inference").pack(name, value) for name, value in weights.items()}
        assert all(np.array_equal(packed[name], value) for name, value in weights.items())
        for task in tasks:
            task.inputs |= weights
            pd = task.pd("forward_inference")
            outputs = pd.create_primitive().execute(**task.inputs | packed)
            assert_close(outputs["dst_layer"], task.expected()["dst_layer"])
            if any(memory.md != pd.md(name) for name, memory in packed.items()):
                with pytest.raises(pdlib.LayoutError, match=r"weights_\w+: expected (.+), got (?!\1,)"):
                    pd.create_primitive().bind(**task.inputs | packed, **outputs)


@pytest.mark.parametrize(("created", "packed"), [(1, 4), (4, 1)])
def test_weights_packed_after_the_thread_count_changed(rng, created, packed):
    task = problem(rng, "lbr_gru", T=1, N=64, C=200, H=200)
    pdlib.set_num_threads(created)
    pd = task.pd("forward_inference")
    pdlib.set_num_threads(packed)
    check_forward(task, pd)


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize("steps", [6, 11])
@pytest.mark.parametrize("tensors", [(), EVERYTHING])
def test_long_inference_in_chunks(rng, monkeypatch, cell, steps, tensors):
    monkeypatch.setattr(chunks, "_CHUNK_ELEMENTS", 0)
    monkeypatch.setattr(chunks, "_FEWEST_STEPS", 3)
    for direction, layers in [("left2right", 1)] if "augru" in cell else [("left2right", 2), ("right2left", 1)]:
        task = problem(rng, cell, direction, tensors, T=steps, N=17, L=layers)
        check_forward(task, task.pd("forward_inference", **random_pins(rng, task)))


def test_scratch_stops_growing_with_the_number_of_steps():
    def scratch_nbytes(steps):
        weights = (1, 1, 64, 4, 64)
        shapes = {"src_layer": (steps, 64, 64), "weights_layer": weights, "weights_iter": weights}
        kernel, program = pdlib.RnnFwdPD(cell="lstm", **shapes, prop_kind="forward_inference").choice, Program()
        program.add(kernel, {name: Ref(Buffer()) for name in kernel.mds})
        return program.scratch_nbytes

    assert scratch_nbytes(50_000) < 2 * scratch_nbytes(1_000)
