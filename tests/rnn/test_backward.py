import numpy as np
import pytest

import pdlib
from tests.core.isolation import THREAD_SETTINGS, seeded_threads
from tests.rnn import problems, reference
from tests.rnn.problems import (
    EVERYTHING,
    GATES,
    USUAL,
    check_backward,
    gradients,
    in_bf16,
    output_gradients,
    poisoned,
    problem,
    random_pins,
    random_problem,
)
from tests.support import assert_close, views


@pytest.mark.parametrize(("cell", "tensors"), list(problems.each_optional_tensor()))
def test_each_optional_tensor(rng, cell, tensors):
    task = problem(rng, cell, tensors=tensors, L=1 if "augru" in cell else 2)
    check_backward(rng, task, task.pd())


@pytest.mark.parametrize("seed", range(50))
def test_random_sizes_layouts_and_threads(rng, seed):
    task = random_problem(rng)
    with seeded_threads(seed):
        forward = task.pd(**random_pins(rng, task))
    with seeded_threads(seed // len(THREAD_SETTINGS)):  # every pair of settings for the two passes
        check_backward(rng, task, forward, **random_pins(rng, task, backward=True))


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize("tensors", [(), USUAL, EVERYTHING])
def test_bf16(rng, cell, tensors):
    task = in_bf16(problem(rng, cell, tensors=tensors, H=33))
    check_backward(rng, task, task.pd(), 0.1)


def test_bf16_gradients_have_their_tensors_types_unless_pinned_to_f32(rng):
    task = in_bf16(problem(rng))
    fwd, pin = task.pd(), pdlib.MemoryDesc(task.inputs["weights_iter"].shape, "f32")
    types = {name: md.dtype for name, md in pdlib.RnnBwdPD(fwd, diff_weights_iter=pin).outputs.items()}
    assert types == {f"diff_{name}": value.dtype for name, value in task.inputs.items()} | {"diff_weights_iter": "f"}
    check_backward(rng, task, fwd, 0.1, diff_weights_iter=pin)


@pytest.mark.parametrize("tensors", [("bias",), EVERYTHING])
def test_two_rounds_into_nan_match_finite_differences(rng, tensors):
    task = problem(rng, tensors=tensors, T=2, C=2, H=2, P=1)
    fwd = task.pd()
    bwd, diffs = pdlib.RnnBwdPD(fwd), output_gradients(rng, fwd)
    first, second = gradients(task, fwd, bwd, diffs), gradients(task, fwd, bwd, diffs)

    def loss(name, value):
        outputs = reference.forward(task.inputs | {name: value}, **task.options)
        return sum((outputs[key.removeprefix("diff_")] * diff).sum() for key, diff in diffs.items())

    for name, value in task.inputs.items():
        steps = 1e-6 * np.eye(value.size).reshape(-1, *value.shape)
        slopes = [(loss(name, value + step) - loss(name, value - step)) / 2e-6 for step in steps]
        assert_close(first[f"diff_{name}"], np.reshape(slopes, value.shape), name=name)
        assert np.array_equal(first[f"diff_{name}"], second[f"diff_{name}"])


@pytest.mark.parametrize("direction", problems.DIRECTIONS)
def test_a_gru_whose_input_is_wider_than_its_gates(rng, direction):
    task = problem(rng, "gru", direction, N=32, C=100, H=4)
    check_backward(rng, task, task.pd())


def test_a_projection_wider_than_the_gates_is_right_or_refused(rng):
    task = problem(rng, tensors=EVERYTHING, N=5, H=2, P=40)
    try:
        check_backward(rng, task, task.pd())
    except pdlib.UnimplementedError as error:
        assert "at most 16 channels from weights_projection, got 40" in str(error)


@pytest.mark.parametrize("name", ["src_layer", "dst_layer", "diff_src_layer", "diff_dst_layer"])
@pytest.mark.parametrize("cell", ["lstm", "lbr_gru"])
def test_one_tensor_batch_first(rng, cell, name):
    task = problem(rng, cell)
    check_backward(rng, task, task.pd(), **{name: task.pin(name.removeprefix("diff_"), "ntc")})


def test_any_view_of_any_argument(rng):
    task = problem(rng, "gru")
    fwd = task.pd()
    bwd, diffs = pdlib.RnnBwdPD(fwd), output_gradients(rng, fwd)
    expected, forward, backward = gradients(task, fwd, bwd, diffs), fwd.create_primitive(), bwd.create_primitive()
    for name, value in (task.inputs | diffs).items():
        for view in views(value).values():
            results = backward.execute(**task.inputs | diffs | {name: view}, **forward.execute(**task.inputs))
            assert all(np.array_equal(results[key], gradient) for key, gradient in expected.items()), name
            assert np.array_equal(view, value)


@pytest.mark.parametrize("empty", ["T", "N"])
def test_empty_input_gives_zero_weight_gradients_and_passes_the_states_through(rng, empty):
    task = problem(rng, tensors=EVERYTHING, **{empty: 0})
    fwd = task.pd()
    diffs = output_gradients(rng, fwd)
    results = gradients(task, fwd, pdlib.RnnBwdPD(fwd), diffs)
    for name, value in task.inputs.items():
        expected = diffs[f"diff_{name.replace('src', 'dst')}"] if "src_iter" in name else np.zeros_like(value)
        assert np.array_equal(results[f"diff_{name}"], expected), name


def test_one_buffer_for_a_states_two_gradients(rng):
    task = problem(rng, T=1)
    fwd = task.pd()
    bwd, diffs = pdlib.RnnBwdPD(fwd), output_gradients(rng, fwd)
    expected = gradients(task, fwd, bwd, diffs)
    shared = {"diff_src_iter": diffs["diff_dst_iter"], "diff_src_iter_c": diffs["diff_dst_iter_c"]}
    bwd.create_primitive().execute(**task.inputs, **fwd.create_primitive().execute(**task.inputs), **diffs, **shared)
    for name, buffer in shared.items():
        assert_close(buffer, expected[name])


@pytest.mark.parametrize("cell", ["lstm", "augru"])
class TestWorkspace:
    @pytest.fixture
    def passes(self, rng, cell):
        task = problem(rng, cell)
        fwd = task.pd()
        arguments = task.inputs | fwd.create_primitive().execute(**task.inputs) | output_gradients(rng, fwd)
        return fwd, pdlib.RnnBwdPD(fwd).create_primitive(), arguments

    def test_missing(self, passes):
        _, backward, arguments = passes
        del arguments["workspace"]
        with pytest.raises(pdlib.ArgumentError, match="workspace: missing"):
            backward.execute(**arguments)

    def test_used_twice(self, passes):
        _, backward, arguments = passes
        backward.execute(**arguments)
        with pytest.raises(pdlib.ArgumentError, match=r"workspace: .* used up"):
            backward.execute(**arguments)

    def test_never_written(self, passes):
        fwd, backward, arguments = passes
        with pytest.raises(pdlib.ArgumentError, match=r"workspace: .* nothing has written"):
            backward.execute(**arguments | {"workspace": pdlib.Memory(fwd.md("workspace"))})

    def test_plain_bytes(self, passes):
        fwd, backward, arguments = passes
        with pytest.raises(pdlib.LayoutError, match="workspace: expected the workspace of this descriptor"):
            backward.execute(**arguments | {"workspace": np.zeros(fwd.md("workspace").nbytes, np.uint8)})

    @pytest.mark.parametrize("other", [{"T": 2, "N": 3}, {"tensors": ("bias", *problems.FINAL_STATES)}])
    def test_of_another_descriptor(self, rng, cell, passes, other):
        _, backward, arguments = passes
        task = problem(rng, cell, **other)
        workspace = task.pd().create_primitive().execute(**task.inputs)["workspace"]
        with pytest.raises(pdlib.LayoutError, match=r"workspace: .* another descriptor's"):
            backward.execute(**arguments | {"workspace": workspace})

    def test_inference_has_none(self, rng, cell):
        pd = problem(rng, cell).pd("forward_inference")
        assert "workspace" not in pd.outputs
        with pytest.raises(pdlib.ArgumentError, match="hint: expected prop_kind 'forward_training'"):
            pdlib.RnnBwdPD(pd)

    def test_bound_steps_take_turns(self, rng, cell):
        task = problem(rng, cell, tensors=("dst_iter",))
        fwd = task.pd()
        bwd, diffs = pdlib.RnnBwdPD(fwd), output_gradients(rng, fwd)
        packed = [{name: pd.pack(name, value) for name, value in task.inputs.items()} for pd in (fwd, bwd)]
        forward = fwd.create_primitive().bind(**packed[0], **poisoned(fwd))
        backward = bwd.create_primitive().bind(**packed[1], **forward.outputs, **diffs, **poisoned(bwd))
        for _ in range(2):
            with pytest.raises(pdlib.ArgumentError, match="workspace"):
                backward()
            forward()
            backward()
            for name, expected in gradients(task, fwd, bwd, diffs).items():
                assert_close(backward.outputs[name], expected, name=name)
