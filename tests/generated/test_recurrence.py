"""Generated RNNs, against the reference of the descriptors' tests."""

import numpy as np
import pytest

import pdlib
from pdlib import MemoryDesc
from pdlib.cpu.codegen import meeting
from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.control import loop
from pdlib.cpu.generated.recurrence import forward, sharing
from pdlib.cpu.generated.recurrence.kernel import recurrence_kernel
from pdlib.cpu.kernel import with_pinned_layouts
from pdlib.cpu.runtime.program import Buffer, Program, Ref, Runner
from pdlib.cpu.runtime.threads import using_threads
from pdlib.desc.kinds.rnn.declaration import Rnn
from pdlib.desc.request import backward_request, forward_request
from tests.generated.support import THREAD_COUNTS, run_guarded
from tests.rnn import reference
from tests.rnn.problems import DIRECTIONS, FINAL_STATES, USUAL, assert_near, problem
from tests.support import assert_close, normal

CELLS = [("lstm", None), ("lbr_gru", None), *(("vanilla_rnn", name) for name in reference.ACTIVATIONS)]


def request_for(task, prop_kind="forward_inference", layout=MemoryDesc):
    op = Rnn(task.options["cell"], task.options["direction"], task.options["activation"] or "tanh")
    finals = [name for name in FINAL_STATES[: 1 + (op.cell == "lstm")] if name not in task.removed]
    shapes = {name: value.shape for name, value in task.inputs.items()}
    shapes |= {name: op.infer(shapes)[name] for name in ("dst_layer", *finals)}
    return forward_request(op, prop_kind, {n: (MemoryDesc if "weights" in n else layout)(shapes[n]) for n in shapes})


def with_gaps(shape):
    """A slice of a larger tensor whose first two axes are swapped."""
    wide = np.empty([size + 1 for size in (shape[1], shape[0], *shape[2:])], np.uint8).swapaxes(0, 1)
    return MemoryDesc(shape, strides=wide.strides)


def run(request, kernel, inputs, in_place=None):
    def as_taken(name, value):
        md = kernel.mds[name]
        return value if md.is_plain or md.opaque else pdlib.Memory.from_array(value).reorder(md)._data

    kernel = with_pinned_layouts(kernel, request)
    return run_guarded(kernel, {name: as_taken(name, value) for name, value in inputs.items()}, in_place)


def check_forward(task, prop_kind="forward_inference", layout=MemoryDesc, in_place=None):
    request, expected = request_for(task, prop_kind, layout), task.expected()
    kernel = recurrence_kernel(request)
    tensors = run(request, kernel, task.inputs, in_place)
    for name in request.writes:
        assert_near(tensors[name], expected[name], 5e-6, name)
    return request, kernel, tensors


def gradients(task, diffs, layout=MemoryDesc):
    request, kernel, tensors = check_forward(task, "forward_training", layout)
    pins = {f"diff_{name}": md for name, md in request.mds.items()}
    backward = backward_request(request, kernel, "backward", pins)
    diffs = {f"diff_{name}": diffs(*request.mds[name].shape) for name in request.writes}
    return diffs, run(backward, recurrence_kernel(backward), tensors | task.inputs | diffs)


def check_every_pass(rng, task, layout=MemoryDesc):
    check_forward(task, layout=layout)
    diffs, results = gradients(task, lambda *shape: normal(rng, *shape), layout)
    for name, value in task.inputs.items():
        along, gradient = rng.standard_normal(value.shape), results[f"diff_{name}"]
        expected = reference.slope(task.inputs, name, along, diffs, **task.options)
        assert abs((gradient * along).sum() - expected) <= 2e-5 * max(np.linalg.norm(gradient), 1), name


@pytest.mark.parametrize("seed", range(100))
def test_random_layers(rng, monkeypatch, seed):
    (cell, activation), direction = CELLS[seed % 5], DIRECTIONS[rng.integers(2)]
    sizes = {"T": (1, 2, 5), "N": (1, 1, 2, 3, 5, 6, 7, 16, 23), "C": (1, 2, 19), "H": (1, 7, 16, 33, 50, 120)}
    sizes = {name: int(rng.choice(choices)) for name, choices in sizes.items()}
    task = problem(rng, cell, direction, [name for name in USUAL if rng.random() < 0.7], activation, **sizes)
    if rng.random() < 0.5:  # several bands and chunks, on threads that split the units
        monkeypatch.setattr(sharing, "MOST_BAND_SAMPLES", 4)
        monkeypatch.setattr(sharing, "MOST_CACHED_WEIGHTS", 0)
        monkeypatch.setattr(forward, "_steps_of_a_chunk", lambda division, cell: 2)
    with using_threads(THREAD_COUNTS[seed % 4], exactly=True):
        check_every_pass(rng, task, with_gaps if rng.random() < 0.4 else MemoryDesc)


@pytest.mark.parametrize(("steps", "batch"), [(450, 1), (5, 250), (40, 11)])
def test_more_rows_than_a_chunk_holds(rng, steps, batch):
    with using_threads(2, exactly=True):
        check_every_pass(rng, problem(rng, T=steps, N=batch, H=20))


@pytest.mark.parametrize("cell", ["lstm", "lbr_gru"])
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("layers", [1, 3])
def test_stacks_and_both_directions(rng, cell, direction, layers):
    check_every_pass(rng, problem(rng, cell, direction, H=19, L=layers))


@pytest.mark.parametrize("cell", ["lstm", "lbr_gru"])
@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("threads", THREAD_COUNTS)
def test_final_states_may_overwrite_the_initial_ones(rng, cell, steps, threads):
    task = problem(rng, cell, T=steps, N=1, H=120)
    in_place = {name.replace("src", "dst"): name for name in task.inputs if name.startswith("src_iter")}
    with using_threads(threads, exactly=True):
        check_forward(task, in_place=in_place)


@pytest.mark.parametrize(("cell", "activation"), CELLS)
@pytest.mark.parametrize("name", ["src_layer", "weights_iter", "bias"])
def test_nan_reaches_all_that_depends_on_it(rng, cell, activation, name):
    task = problem(rng, cell, tensors=("bias", *FINAL_STATES), activation=activation)
    task.inputs[name].flat[-2] = np.nan
    outputs = check_forward(task)[2]
    assert np.isnan(outputs["dst_layer"]).any() and not np.isnan(outputs["dst_layer"]).all()


def test_one_layout_of_the_weights_and_one_compilation_serve_every_size(rng):
    def after(threads, **sizes):
        with using_threads(threads, exactly=True):
            kernel = check_forward(problem(rng, H=40, **sizes))[1]
        return kernel.mds["weights_layer"], kernel.mds["weights_iter"], compiled.cache_info().misses

    assert after(1, T=1, N=1) == after(2, T=9, N=1) == after(3, T=2, N=30)


def test_the_scratch_of_inference_is_bounded():
    def scratch_nbytes(steps, batch):
        weights = dict.fromkeys(("weights_layer", "weights_iter"), (1, 1, 64, 4, 64))
        request = forward_request(Rnn("lstm"), "forward_inference", {"src_layer": (steps, batch, 64), **weights})
        with using_threads(2):
            kernel, program = recurrence_kernel(request), Program()
        program.add(kernel, {name: Ref(Buffer()) for name in kernel.mds})
        return program.scratch_nbytes

    assert max(scratch_nbytes(10**6, 1), scratch_nbytes(1, 10**6), scratch_nbytes(10**4, 10**4)) < 2**20


def test_a_bias_gradient_of_many_rows_keeps_its_digits(rng):
    task = problem(rng, "vanilla_rnn", activation="relu", tensors=["bias"], T=1000, N=300, C=1, H=2)
    task.inputs["weights_iter"][...], task.inputs["bias"][...] = 0, 9
    results = gradients(task, lambda *shape: np.full(shape, 0.7, np.float32))[1]
    assert_close(results["diff_bias"].ravel(), [210_000] * 2, 1e-6)


def test_neither_backward_kernel_reads_the_others_workspace(rng):
    theirs = problem(rng).pd()
    ours = next(pd for pd in theirs.alternatives() if pd.impl == forward.NAME)
    for hint in (theirs, ours):
        backward = pdlib.RnnBwdPD(hint)
        assert {pd.impl == forward.NAME for pd in (backward, *backward.alternatives())} == {hint is ours}


def pass_around(launch):
    room, values, rounds = launch.pointer(), launch.pointer("s64"), launch.integer()
    everyone = meeting.Meeting(launch, room, rounds > 0)
    with loop(0, rounds) as turn:
        neighbours = values[turn * launch.threads + (launch.thread + 1) % launch.threads]
        values[(turn + 1) * launch.threads + launch.thread] = neighbours + 1
        everyone.wait()


@pytest.mark.parametrize("threads", THREAD_COUNTS)
def test_after_a_meeting_each_thread_sees_what_the_others_wrote(threads):
    room, values = np.full(threads * meeting.BYTES_FOR_A_THREAD, 99, np.uint8), np.zeros((201, threads), np.int64)
    Runner(lambda program, at: program.add_generated(compiled(pass_around), threads, *at, 200)).run([room, values])
    assert (values[-1] == 200).all()
