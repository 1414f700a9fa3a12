import io
import os
import random
import shlex
import subprocess
import sys

import pytest

from pdlib.cli import reports
from pdlib.cli.arguments import parse_arguments, problem_options
from pdlib.cli.benchdnn import Script
from pdlib.cli.describe import describe
from pdlib.cli.logs.reader import Log
from pdlib.cli.logs.rows import ranked_rows

WINDOW = "mb2_ic8oc4_ih6oh6kh3sh1dh0ph1_iw6ow6kw3sw1dw0pw1"
OLD = "src_f32::blocked:acdb::f0 wei_f32:ap:blocked:Acdb16a::f0 bia_undef::undef::: dst_f32:a:blocked:acdb::f0"
NEW = OLD.replace("_", ":")
CONV = f"conv --dir=FWD_I --stag=acdb --attr-post-ops=eltwise_relu {WINDOW}"


def conv(head="v1,primitive,exec", tensors=NEW, kernel="jit:avx2", ms="2.5"):
    attributes = "attr-scratchpad:user attr-post-ops:eltwise_relu "
    fields = ["cpu", "convolution", kernel, "forward_inference", tensors, attributes, "alg:convolution_direct", WINDOW]
    return ",".join(["onednn_verbose", head, *fields, ms])


def execution(kind, tensors, problem, attributes="", auxiliary="", ms=1, engine="cpu", kernel="jit:uni"):
    fields = [engine, kind, kernel, "undef", tensors, attributes, auxiliary, problem, str(ms)]
    return ",".join(["onednn_verbose,v1,primitive,exec", *fields])


def reorder(dst="f32::blocked:ba::f0", **keywords):
    return execution("reorder", f"src:f32::blocked:ab::f0 dst:{dst}", "4x8", **keywords)


@pytest.fixture
def replay(cli, tmp_path):
    def run(*lines, command="explain --json"):
        (tmp_path / "log").write_text("\n".join(lines))
        return cli(command, tmp_path / "log")

    return run


@pytest.mark.parametrize(
    "line",
    [
        conv("exec", OLD),
        conv("1688000000000.125000,exec", OLD),
        conv("primitive,exec", OLD),
        conv("1688000000000.125000,primitive,exec", OLD),
        conv(),
        conv("v1,1688000000000.125000,primitive,exec"),
        conv("v1,1688000000000,125000,primitive,exec", ms="2,5"),
        conv(ms="25e-01"),
        f" 12%|#  | 3/25 [rank0]: {conv()}\r",
        f'    "{conv()}\\n",',
    ],
)
def test_every_format_gives_the_same_problem(replay, line):
    outcome = replay(line)
    (problem,) = outcome.records["problems"]
    assert (outcome.status, outcome.err, problem["command"]) == (0, "", CONV)
    assert problem["logged"] == {"impl": "jit:avx2", "count": 1, "total_ms": 2.5, "median_ms": 2.5}
    assert problem["arguments"]["src"] == {"use": "input", "shape": [2, 8, 6, 6], "dtype": "f32", "format": "nhwc"}


@pytest.mark.parametrize(
    "isa",
    [
        "Intel AVX2",
        "Intel AVX-512 with AVX512BW, AVX512VL, and AVX512DQ extensions",
        "Intel AVX10.1 and Intel AMX with bfloat16, float16 and 8-bit integer support",
    ],
)
def test_the_header_is_read_whole(replay, isa):
    header = ["oneDNN v3.12.0 (commit 80afa71)", "cpu,runtime:OpenMP,nthr:24", f"cpu,isa:{isa}"]
    log = replay(*(f"onednn_verbose,v1,info,{line}" for line in header), conv()).records["log"]
    assert (log["version"], log["threads"], log["isa"]) == ("3.12.0", 24, isa)


def test_a_log_may_be_pasted_or_piped(cli, monkeypatch):
    outcomes = [cli("explain --json", conv()), cli(f"explain --json {conv()}")]
    for words in ("explain --json -", "explain --json"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\xff caf\xe9\n" + conv().encode())))
        outcomes.append(cli(words))
    assert [[problem["command"] for problem in outcome.records["problems"]] for outcome in outcomes] == [[CONV]] * 4


MIXED = [
    "onednn_verbose,v1,info,oneDNN v3.12.0 (commit 0)",
    "onednn_verbose,v1,info,cpu,runtime:OpenMP,nthr:6",
    "onednn_verbose,v1,primitive,info,template:operation,engine,primitive,implementation",
    conv("v1,primitive,create:cache_miss", ms="100"),
    *[reorder(ms=1)] * 3,
    "epoch 1, loss 0.5",
    reorder("s8::blocked:ab::f0", ms=2, kernel="ref:any"),
    conv(ms="1"),
    conv("exec", OLD, ms="4"),
    conv(kernel="ref:any", ms="10"),
]


def test_problems_are_counted_once_and_ranked_by_total_time(replay):
    found = replay(*MIXED).records
    assert [(problem["origin"].rpartition(":")[2], *problem["logged"].values()) for problem in found["problems"]] == [
        ("10", "jit:avx2 ref:any", 3, 15, 4),
        ("5", "jit:uni", 3, 3, 1),
        ("9", "ref:any", 1, 2, 2),
    ]
    expected = {"calls": 7, "logged_ms": 20, "reorder_ms": 5, "layout_reorder_ms": 3, "reference_ms": 10, "refused": 0}
    assert {key: found["summary"][key] for key in expected} == expected
    assert (found["log"]["version"], found["log"]["threads"]) == ("3.12.0", 6)


@pytest.mark.parametrize("command", ["explain", "bench --seconds 0"])
def test_the_text_ends_with_the_ranking_and_the_shares(replay, command):
    out = replay(*MIXED, command=command).out
    first = next(line for line in out.splitlines() if line.startswith("75.0%"))
    assert (first.split()[1:4], first.endswith(CONV)) == (["15.000", "3", "4.0000"], True)
    assert "5.000 ms (25.0%), of which 3.000 ms (15.0%)" in out
    assert "reference kernels  10.000 ms (50.0%)" in out


def test_open_formats_save_the_difference_for_each_call(replay, monkeypatch):
    monkeypatch.setattr(reports, "time_calls", lambda job, _: [0.002 if job.pd.request.mds["src"].is_any else 0.005])
    found = replay(*[conv(tensors=NEW.replace("acdb", "dcba"))] * 4, command="bench --json").records
    (problem,) = found["problems"]
    assert (problem["median_ms"], problem["open"]["median_ms"]) == pytest.approx((5, 2))
    assert (found["summary"]["pdlib_ms"], found["summary"]["open_saves_ms"]) == pytest.approx((20, 12))


MATMUL = "src:f32::blocked:ab::f0 wei:f32::blocked:ab::f0 dst:f32::blocked:ab::f0"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (reorder(engine="gpu:0"), "gpu"),
        (reorder("s8::blocked:ab::f1:s8m1"), "private"),
        (reorder("f32::blocked:aB4b:64x4:f0"), "gaps"),
        (reorder(attributes="attr-from-the-future:1"), "attr-from-the-future"),
        (reorder(auxiliary="batch:file"), "batch:file"),
        (execution("sdpa", "", "query:1x1x2x2,key:1x1x2x2,val:1x1x2x2"), "sdpa"),
        (execution("matmul", MATMUL.replace(":blocked:ab:", ":sparse:grouped:", 1), "32x64:4x64x32"), "dense"),
        (execution("matmul", MATMUL, "32x64:4x64x32"), "grouped"),
        (execution("matmul", MATMUL, "4294967296x2:2x2"), "2147483647"),
        (execution("matmul", "src:f32::blocked:ab::f0", "2x2:2x2"), "dst"),
    ],
)
def test_a_refused_problem_keeps_its_time_and_stops_no_other(replay, line, message):
    outcome = replay(line, conv())
    replayed, refused = outcome.records["problems"]
    assert (outcome.status, "error" in replayed, outcome.records["summary"]["logged_ms"]) == (1, False, 3.5)
    assert message in refused["error"]
    assert "log:1: " in outcome.err


def test_what_is_left_out_or_changed_is_said(replay):
    packed = conv(tensors=NEW.replace("ap:blocked:Acdb16a::f0", ":wino:::f0"))
    outcome = replay(packed, "onednn_verbose,v1,graph,exec,cpu,100002,sdp,1.5", conv()[:-12])
    assert (outcome.status, outcome.records["summary"]["calls"]) == (1, 1)
    assert all(
        words in outcome.err for words in ("weights are left open", "graph partitions", "log:3: expected an execution")
    )


def test_a_gemm_call_is_a_matmul_with_its_leading_dimensions(replay):
    tensors = "src_f32::blocked:ab:f0 wei_f32::blocked:ba:f0 dst_f32::blocked:ab:f0"
    line = execution("gemm_api", tensors, "3x4:4x5", "lda:8 ldb:6 attr-post-ops:sum:2 ", kernel="")
    (problem,) = replay(line).records["problems"]
    assert problem["command"] == "matmul --stag=8x1 --wtag=1x6 --dtag=ab --attr-post-ops=sum:2 3x4:4x5"
    assert "error" not in problem


def test_an_rnn_has_only_the_tensors_that_were_logged(replay):
    tensors = " ".join(f"{name}:f32:a:blocked:abc::f0" for name in ("src_layer", "wei_layer", "wei_iter", "dst_layer"))
    auxiliary = "alg:vanilla_gru direction:unidirectional_right2left activation:undef flags:"
    (problem,) = replay(execution("rnn", tensors, "l1t3mb2sic4slc6dhc4dic4", "", auxiliary)).records["problems"]
    assert {name: item["shape"] for name, item in problem["arguments"].items()} == {
        "src_layer": [3, 2, 6],
        "weights_layer": [1, 1, 6, 3, 4],
        "weights_iter": [1, 1, 4, 3, 4],
        "dst_layer": [3, 2, 4],
    }


def test_text_from_a_log_stays_text(replay):
    problem = "4x8n\x1b[2J$(id);`id`"
    outcome = replay(reorder().replace("4x8", problem), command="explain")
    assert "\x1b" not in outcome.out + outcome.err
    assert shlex.split(replay(reorder().replace("4x8", problem)).records["problems"][0]["command"])[-1] == problem


@pytest.mark.parametrize(
    ("content", "more", "message"),
    [
        (b"ic1oc2\n", "", "needs its driver"),
        (conv().encode("utf-16"), "", "UTF-8"),
        (conv().encode(), "absent", "absent: expected a driver, a log"),
        (b"ic1oc2\n", "cnv", "Drivers: ip conv"),
        (conv().encode(), "--dtype bf16", "--dtype"),
        (conv().encode(), "--dt=bf16", "--dt"),
    ],
)
def test_a_command_without_a_readable_log_runs_nothing(cli, tmp_path, content, more, message):
    (tmp_path / "log").write_bytes(content)
    status, out, err = cli(f"explain {more}", tmp_path / "log")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


RUNS = [
    f"conv --dir=FWD_B,BWD_D,BWD_WB --stag=axb --dtag=axb g2{WINDOW}",
    "conv --dt=u8:s8:u8 --attr-scales=wei:per_oc --attr-post-ops=sum:0.5+relu:0.25+add:f32:per_oc ic8iw9oc8kw3",
    "deconv --dir=FWD_D,BWD_D ic4id3oc6kd2sd2",
    "ip --dir=FWD_B,BWD_D,BWD_W --stag=abx mb3ic4ih2oc5",
    "matmul --strides=64x8x1:: --wtag=acb --bia-dt=f32 --bia_mask=4 2x3x4:1x4x5",
    "pool --dir=FWD_D,BWD_D --tag=aBx8b --alg=max,avg_np ic8ih7kh3sh2ph1",
    "lrn --dir=FWD_D,BWD_D --tag=axb ic16ih4ls3beta0.5",
    "resampling --dir=FWD_D,BWD_D --tag=axb --alg=linear ic8ih3oh6",
    "bnorm --dir=FWD_I,BWD_DW --tag=axb --flags=CH ic8ih4",
    "lnorm --dir=FWD_D,BWD_DW --tag=abx --flags=C 3x4x16",
    "rnn --dir=FWD_I,BWD_DW --alg=lstm --direction=concat t3sic4slc6",
    "rnn --alg=vanilla_rnn --activation=logistic t2sic4",
    "rnn --alg=lstm --cfg=u8u8u8u8 t3sic16",
    "eltwise --dir=FWD_D,BWD_D --tag=abx --alg=linear --alpha=2 --beta=-0.5 3x17",
    "softmax --dir=FWD_D,BWD_D --stag=abx --alg=log --axis=1 3x16",
    "shuffle --dir=FWD_D,BWD_D --tag=abx --group=2 2x6x5",
    "prelu --dir=FWD_D,BWD_DW --stag=abx:abx 2x8x5:1x8x1",
    "binary --stag=abx:abx --alg=mul 3x16:1x16",
    "reduction --stag=abx --alg=sum 3x16:3x1",
    "reorder --stag=abx --dtag=aBx4b --ddt=s8 --attr-scales=dst:common:2 2x6x3",
    "concat --stag=abx --axis=0 2x3:4x3:1x3",
    "sum --sdt=f32:f32:f32 --stag=abx 5x7",
]


def essence(pd):
    tensors = {name: (md.shape, md.data_type) for name, md in pd.request.mds.items()}
    return pd.request.op, pd.prop_kind, pd.attr.scales, len(pd.attr.post_ops), tensors


@pytest.fixture(scope="module")
def real_log():
    """What the loaded oneDNN prints for `RUNS`, with pdlib's generated kernels passed over."""
    words = [
        word for run in RUNS for word in f"--{run.split()[0]} --reset --skip-impl=pdlib {run.partition(' ')[2]}".split()
    ]
    environment = os.environ | {"ONEDNN_VERBOSE": "1", "ONEDNN_VERBOSE_TIMESTAMP": "1"}
    command = [sys.executable, "-m", "pdlib", "bench", "--seconds", "0", *words]
    return words, subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=120, check=True
    ).stdout


def test_a_real_log_gives_back_the_problems_that_made_it(real_log):
    words, text = real_log
    log = Log()
    log.read(text.splitlines(), "log")
    cases = [row.case for row in ranked_rows(log) if row.case]
    typed = [parse_arguments(["explain", *shlex.split(case.command)]) for case in cases]
    assert [next(Script(args.words, problem_options(args)).cases())[0] for args in typed] == cases
    replayed = [essence(describe(case).pd) for case in cases]
    missing = [case.command for case, _ in Script(words, {}).cases() if essence(describe(case).pd) not in replayed]
    assert (missing, log.unreadable) == ([], [])


def test_mutated_lines_are_replayed_or_refused(real_log):
    draw, log = random.Random(0), Log()
    lines = sorted({line.rpartition(",")[0].partition("exec,")[2] for line in real_log[1].splitlines()} - {""})
    for _ in range(600):
        line = draw.choice(lines)
        at, noise = draw.randrange(len(line)), draw.choice([*"012_-.:+x* aB\0\N{SUPERSCRIPT TWO}", "", "9" * 30])
        log.read([f"onednn_verbose,exec,{line[:at]}{noise}{line[at + draw.randrange(4) :]},1"], "log")
    rows = ranked_rows(log)
    for row in rows:
        row.replay(None)
    assert all(row.report or row.error for row in rows)
    assert 20 < sum(bool(row.error) for row in rows) < len(rows) - 20
