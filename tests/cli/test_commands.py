import io
import subprocess
import sys

import pytest

import pdlib

CONV = "mb2ic8ih6oc4kh3ph1"


def test_python_m_gives_the_output_and_the_status():
    info, mistake = (
        subprocess.run([sys.executable, "-m", "pdlib", *words], capture_output=True, text=True, timeout=60)
        for words in (["info"], ["explain", "ip", "ic"])
    )
    assert (info.returncode, mistake.returncode) == (0, 2)
    assert pdlib.info().version in info.stdout


def test_a_name_survives_an_output_that_cannot_encode_it(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert cli("explain ip ic1oc1ncaf\N{LATIN SMALL LETTER E WITH ACUTE}").status == 0
    assert sys.stdout.buffer.getvalue().startswith(rb"ic1oc1ncaf\xe9")


def test_info_follows_the_thread_count(cli):
    record = cli("info --json --threads 1").records
    assert (record["threads"], record["isa"]) == (1, pdlib.info().isa)


def test_explain_shows_what_the_descriptor_says(cli):
    pd = pdlib.ConvolutionFwdPD((2, 8, 6, 6), (4, 8, 3, 3), True, padding=1, prop_kind="forward_inference")
    status, out, _ = cli(f"explain conv {CONV}")
    assert status == 0
    assert str(pd) in out
    assert cli(f"explain conv {CONV} --json").records[0]["alternatives"] == [other.impl for other in pd.alternatives()]


def test_types_tags_and_batch_reach_the_arguments(cli):
    options = "--dtype u8 --dtype dst=f32 --tag src=nhwc --mb 5 --no-bias"
    arguments = cli(f"explain conv {CONV} --json {options}").records[0]["arguments"]
    assert {name: item["dtype"] for name, item in arguments.items()} == {"src": "u8", "weights": "s8", "dst": "f32"}
    assert (arguments["src"]["format"], arguments["src"]["shape"]) == ("nhwc", [5, 8, 6, 6])


def test_a_gradient_can_be_pinned(cli):
    record = cli(f"explain conv {CONV} --json --pass backward_data --tag diff_src=nchw").records[0]
    assert (record["prop_kind"], record["arguments"]["diff_src"]["format"]) == ("backward_data", "nchw")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"conv {CONV} --tag source=nhwc", "'source'"),
        (f"conv {CONV} --tag src=nhw", "'nhw'"),
        (f"conv {CONV} --dtype f64", "f64"),
        (f"conv {CONV} --pass backward", "'backward_data'"),
        (f"conv {CONV} --mb -1", "-1"),
        (f"conv {CONV} --threads 0", "got 0"),
        ("bnorm ic4 --tag mean=x", "'mean'"),
        ("ip ic4oc4 --algorithm max", "'max'"),
        ("rnn sic4 --algorithm max", "'lstm'"),
    ],
)
def test_a_bad_option_gets_one_line(cli, words, message):
    status, _, err = cli(f"explain {words}")
    assert status != 0
    assert err.count("\n") == 1
    assert message in err


def test_a_problem_that_fails_does_not_stop_the_others(cli):
    outcome = cli("explain ip ic4 ic4oc2 --json")
    assert (outcome.status, ["error" in record for record in outcome.records]) == (1, [True, False])


@pytest.mark.parametrize(
    ("words", "operations"),
    [
        ("ip mb3ic4ih2oc5", 2 * 3 * 16 * 5),
        ("ip mb3ic4oc5 --dtype s8", 2 * 3 * 4 * 5),
        ("ip mb0ic4oc5", 0),
        (f"conv g2{CONV} --pass backward_weights", 2 * 2 * 36 * 4 * 4 * 9),
        ("deconv mb1ic2iw5oc3kw3sw2 --pass backward_data", 2 * 5 * 2 * 3 * 3),
        ("matmul 2x3x4:1x4x5", 2 * 2 * 3 * 4 * 5),
        ("rnn t3mb2sic4slc6", 2 * 3 * 2 * 10 * 16),
        ("rnn t3mb2sic16 --dtype u8", 2 * 3 * 2 * 32 * 64),
        ("rnn t3mb2sic4slc6 --pass backward", 4 * 3 * 2 * 10 * 16),
        ("pool ic4ih6kh2sh2 --pass backward", None),
        ("lrn ic8ih4 --pass backward", None),
        ("prelu 2x8:1x8", None),
        ("bnorm ic8ih4", None),
        ("bnorm ic8ih4 --pass backward", None),
    ],
)
def test_bench_runs_each_pass_and_counts_its_arithmetic(cli, words, operations):
    (record,) = cli(f"bench {words} --seconds 0 --json").records
    assert (record["calls"], record["operations"]) == (3, operations)
    assert record["gflops"] == (operations and pytest.approx(operations / record["median_ms"] / 1e6))


def test_bench_prints_a_row_for_each_problem(cli):
    status, out, err = cli("bench ip ic4oc4 ic8oc8 --seconds 0")
    assert (status, err) == (0, "")
    assert [line.split()[-1] for line in out.splitlines()] == ["problem", "ic4oc4", "ic8oc8"]
