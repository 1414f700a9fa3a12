import numpy as np
import pytest

import pdlib
from pdlib import Attr, MemoryDesc
from pdlib.cli import timing
from pdlib.cli.attributes import read_attributes
from pdlib.cli.benchdnn import Script
from pdlib.cli.describe import describe
from pdlib.cli.drivers import DRIVERS
from pdlib.cli.options import Options
from pdlib.cpu.entry import Implementation
from pdlib.desc.primitive_desc import known_kinds
from pdlib.post_ops import Binary, Depthwise, Eltwise, Prelu, Sum

pytestmark = pytest.mark.filterwarnings("ignore::pdlib.PerformanceWarning")

CONV, IMAGE = "mb2ic8ih6oc4kh3ph1", (2, 8, 6, 6)
INFERENCE = {"prop_kind": "forward_inference"}


def jobs(command):
    return [describe(case) for case, _ in Script(command.split(), {}).cases()]


def md(format, dtype="f32", shape=IMAGE):
    return MemoryDesc(shape, dtype, format)


def conv(src=IMAGE, weights=(4, 8, 3, 3), bias=None, dst=None, **keywords):
    return pdlib.ConvolutionFwdPD(src, weights, bias, dst, padding=1, **keywords)


def lstm(**keywords):
    weights = dict.fromkeys(("weights_layer", "weights_iter"), (1, 2, 4, 4, 4))
    states = {"src_iter": True, "src_iter_c": True, "bias": True}
    return pdlib.RnnFwdPD(cell="lstm", src_layer=(3, 2, 4), **weights, **states, **keywords)


SAME_AS = {
    f"--conv {CONV}": lambda: conv(bias=True),
    f"conv {CONV}": lambda: conv(bias=True, **INFERENCE),
    f"./benchdnn --mode=P --conv --dir=FWD_I --alg=WINO {CONV}": lambda: conv(algorithm="winograd", **INFERENCE),
    f"--conv --dir FWD_D --stag=aBx8b --wtag=xba --dtag=axb {CONV}": lambda: conv(
        md("nChw8c"), md("hwio", shape=(4, 8, 3, 3)), None, md("nhwc", shape=(2, 4, 6, 6))
    ),
    f"--conv --dir=FWD_D --wtag=hwigo g1{CONV}": lambda: conv(weights=md("hwio", shape=(4, 8, 3, 3))),
    f"--conv --dir=BWD_D --stag=axb {CONV}": lambda: pdlib.ConvolutionBwdDataPD(conv(md("nhwc")), diff_src=md("nhwc")),
    f"--conv --dir=BWD_WB {CONV}": lambda: pdlib.ConvolutionBwdWeightsPD(conv(bias=True)),
    f"--conv --cfg=u8s8f32 --attr-scales=wei:per_oc+dst:common:2* --attr-zero-points=src:common:1 g2{CONV}": lambda: (
        conv(
            md("any", "u8"),
            md("any", "s8", (4, 4, 3, 3)),
            True,
            (2, 4, 6, 6),
            groups=2,
            attr=Attr(scales={"weights": 3, "dst": 0}, zero_points={"src": 0}),
        )
    ),
    f"--conv --attr-post-ops=sum:0.5+clip:0:1e+06+add:f32:per_oc+binary_mul:s8:13:axb {CONV}": lambda: conv(
        bias=True,
        attr=Attr(
            post_ops=[
                Sum(0.5),
                Eltwise("clip", 0, 1e6),
                Binary("add", (1, 4, 1, 1), "operand_2"),
                Binary("mul", md("nhwc", "s8", (2, 1, 6, 6)), "operand_3"),
            ]
        ),
    ),
    "--deconv --dir=FWD_D ic4iw5oc6kw3": lambda: pdlib.DeconvolutionFwdPD((2, 4, 5), (6, 4, 3)),
    "--ip --dir=BWD_W --mb=0 mb3ic4oc5": lambda: pdlib.InnerProductBwdWeightsPD(
        pdlib.InnerProductFwdPD((3, 4), (5, 4))
    ),
    "--matmul --strides=8x1:: --wtag=ba --bia_dt=f32 --bia_mask=1 --attr-fpmath=bf16 3x4:4x5": lambda: pdlib.MatmulPD(
        MemoryDesc((3, 4), strides=(8, 1)), md("ba", shape=(4, 5)), (3, 1), attr=Attr(fpmath_mode="bf16")
    ),
    "--pool --alg=avg_np ic8ih6kh2": lambda: pdlib.PoolingFwdPD(md("nchw"), kernel=2, algorithm="avg_exclude_padding"),
    "--lrn --alg=WITHIN --tag=axb ic8ih6": lambda: pdlib.LrnFwdPD(md("nhwc"), alpha=2**-13, algorithm="within_channel"),
    "--resampling --alg=linear ic8ih6oh9": lambda: pdlib.ResamplingFwdPD(md("nchw"), (2, 8, 9, 9), algorithm="linear"),
    "--bnorm ic8ih6": lambda: pdlib.BatchNormFwdPD(md("nchw"), epsilon=1 / 16),
    "--bnorm --flags=GCR ic8ih6eps0.5": lambda: pdlib.BatchNormFwdPD(
        md("nchw"), scale=True, use_global_stats=True, fuse_relu=True, epsilon=0.5
    ),
    "--lnorm --flags=H --stat_tag=abx 2x8x6x6": lambda: pdlib.LayerNormFwdPD(md("abcd"), shift=True, epsilon=1 / 16),
    "--gnorm --tag=axb:axb g4ic8ih6": lambda: pdlib.GroupNormFwdPD(md("nhwc"), md("nhwc"), groups=4, epsilon=1 / 16),
    "--rnn --alg=VANILLA_LSTM --direction=sum --with-peephole=true --prop=FWD_D --t=3 sic4": lambda: lstm(
        direction="bidirectional_sum", weights_peephole=True
    ),
    "--eltwise --alg=elu_dst --alpha=2 2x8x6x6": lambda: pdlib.EltwiseFwdPD(
        md("abcd"), algorithm="elu_use_dst_for_bwd", alpha=2
    ),
    "eltwise --alg=swish 2x8x6x6": lambda: pdlib.EltwiseFwdPD(IMAGE, algorithm="swish", **INFERENCE),
    "--softmax --alg=LOGSOFTMAX --mb=2 9x8x6x6": lambda: pdlib.SoftmaxFwdPD(md("abcd"), axis=1, algorithm="log"),
    "--shuffle --axis=2 --group=3 2x8x6x6": lambda: pdlib.ShuffleFwdPD(md("abcd"), axis=2, group_size=3),
    "--prelu 2x8x6x6:1x8": lambda: pdlib.PreluFwdPD(md("abcd"), (1, 8, 1, 1)),
    "--binary --alg=MUL --sdt=s8:u8 --attr-scales=src1:common:2 2x8x6x6:2": lambda: pdlib.BinaryPD(
        md("abcd", "s8"), md("any", "u8", (2, 1, 1, 1)), IMAGE, algorithm="mul", attr=Attr(scales={"src_1": 0})
    ),
    "--reduction --alg=norm_lp_sum --p=3 2x8x6x6:2x1x6x6": lambda: pdlib.ReductionPD(
        md("abcd"), algorithm="norm_lp_sum", axis=1, p=3
    ),
    "--reorder --ddt=s8 --dtag=aBx4b 2x8x6x6": lambda: pdlib.ReorderPD(md("abcd"), md("aBcd4b", "s8")),
    "--concat --axis=0 --stag=abx:axb 2x8x6x6:2x8x6x6": lambda: pdlib.ConcatPD([md("nchw"), md("nhwc")], axis=0),
    "--sum --sdt=f32:s8:u8 --scales=2 2x8x6x6": lambda: pdlib.SumPD(
        [md("abcd", dtype) for dtype in ("f32", "s8", "u8")], IMAGE, scales=[2, 2, 2]
    ),
}


@pytest.mark.parametrize("command", SAME_AS)
def test_a_command_line_asks_what_the_constructor_does(command):
    (job,) = jobs(command)
    got, expected = job.pd.request, SAME_AS[command]().request
    assert (got.op, got.prop_kind, got.attr) == (expected.op, expected.prop_kind, expected.attr)
    assert dict(got.mds) == dict(expected.mds)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("--attr-acc-mode=relaxed --attr-deterministic=1", Attr(accumulation_mode="relaxed", deterministic=True)),
        ("--attr-dropout=0.25:7:ab", Attr(dropout=True)),
        ("--attr-dropout=0 --attr-fpmath=bf16:true", Attr(fpmath_mode="bf16")),
        ("--attr-rounding-mode=dst:stochastic", Attr(rounding_mode="stochastic")),
        ("--attr-post-ops=sum:2:3:f32+prelu:per_oc", Attr(post_ops=[Sum(2, 3), Prelu((1, 8), "operand_1")])),
        (
            "--attr-scales=wei:per_ocic:f16:32x1+src0:1:f32 --attr-zero-points=wei:2:u4",
            Attr(
                scales={"weights": 3, "src": 1},
                zero_points={"weights": 2},
                groups={"weights_scale": (32, 1)},
                dtypes={"weights_scale": "f16", "weights_zero_point": "u4"},
            ),
        ),
    ],
)
def test_attributes_that_need_a_newer_library_are_read_on_any(command, expected):
    ((case, _),) = Script(["matmul", *command.split(), "4x64:64x8"], {}).cases()
    assert read_attributes(Options(case), pdlib.MatmulPD((4, 64), (64, 8)).request, "f32").attr == expected


def test_tensors_after_a_depthwise_post_op_have_its_size():
    (job,) = jobs("--conv --dtag=abx --attr-post-ops=dw:k3s2p1+add:f32:per_tensor ic16ih8oc16kh1")
    assert job.pd.request.mds["dst"] == md("nchw", shape=(2, 16, 4, 4))
    assert job.pd.attr.post_ops == (Depthwise(3, 2, 1, bias=True), Binary("add", (2, 16, 4, 4), "operand_1"))


def test_run_time_sizes_get_a_note():
    assert [len(job.notes) for job in jobs("--matmul --runtime_dims_masks=0:0,1:0 3x4:4x5")] == [0, 1]


def test_an_rnn_with_gaps_gets_a_note():
    assert [len(job.notes) for job in jobs("--rnn --trivial-strides=true,false sic8")] == [0, 1]


def test_every_kind_of_onednn_has_a_driver():
    exported = (getattr(pdlib, name) for name in pdlib.__all__)
    classes = [item for item in exported if isinstance(item, type) and hasattr(item, "_op_type")]
    assert {driver.kind for driver in DRIVERS.values()} == {item._op_type.kind for item in classes} <= {*known_kinds()}


def test_options_count_for_the_problems_after_them_in_every_combination():
    found = jobs("--ip ic1oc1 --dir=FWD_I,BWD_D --mb=3,4 ic2oc1 --reset --match=ic3 ic3oc1 ic4oc1")
    assert [(job.pd.prop_kind, job.pd._shape("src")) for job in found] == [
        ("forward_training", (2, 1)),
        *((prop_kind, (batch, 2)) for prop_kind in ("forward_inference", "backward_data") for batch in (3, 4)),
        ("forward_training", (2, 3)),
    ]


def test_a_kernel_can_be_asked_for_or_passed_over():
    (usual,) = jobs(f"--conv {CONV}")
    other = usual.pd.alternatives()[-1].impl
    assert jobs(f"--conv --impl={other} {CONV}")[0].pd.impl == other
    assert jobs(f"--conv --skip-impl=nothing,{usual.pd.impl} {CONV}")[0].pd.impl != usual.pd.impl


def test_bench_passes_the_scales_given_and_works_in_place(monkeypatch):
    calls, bind = [], pdlib.Primitive.bind
    monkeypatch.setattr(pdlib.Primitive, "bind", lambda self, **given: calls.append(given) or bind(self, **given))
    timing.time_calls(*jobs("--binary --inplace=true --attr-scales=src1:common:0.25 4x4:4x4"), seconds=0)
    assert calls[-1]["dst"] is calls[-1]["src_0"]
    assert np.asarray(calls[-1]["src_1_scale"]).tolist() == [0.25]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"--conv --axis=1 {CONV}", "--axis"),
        (f"--conv --engine=gpu {CONV}", "--engine"),
        (f"--conv --dt=f32:f32 {CONV}", "one for each of src, weights, dst"),
        (f"--conv --cfg=fast {CONV}", "--cfg"),
        (f"--conv --dir=UP {CONV}", "'UP'"),
        (f"--conv --impl=absent {CONV}", "--impl"),
        (f"--conv --attr-post-ops=magic {CONV}", "'magic'"),
        (f"--conv --attr-post-ops=relu:x {CONV}", "expected a number"),
        (f"--conv --attr-post-ops=relu:0:0:2 {CONV}", "scale"),
        (f"--conv --attr-post-ops=add:f32:16 {CONV}", "16"),
        (f"--conv --dir=BWD_D --attr-post-ops=relu {CONV}", "post_ops"),
        ("--matmul --attr-post-ops=sum:1:0:s8 3x4:4x5", "dst's type"),
        ("--matmul --attr-dropout=0.5:1:undef 3x4:4x5", "--attr-dropout"),
        ("--matmul --encoding=csr+0.9:: 3x4:4x5", "--encoding"),
        ("--matmul --inplace=true 3x4:4x5", "--inplace"),
        ("--bnorm --flags=CA ic8", "--flags"),
        ("--bnorm --flags=C --dir=BWD_D ic8", "BWD_DW"),
        ("--lnorm --stat_tag=ba 3x4x5", "--stat_tag"),
        ("--reorder --oflag=s8s8_comp:1 3x4", "--oflag"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(cli, command, message):
    status, out, err = cli(f"explain {command}")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err.split(": ", 2)[2]


def test_the_reasons_of_a_refusal_stay_apart(cli, monkeypatch):
    entries = [Implementation(name, None, prop_kinds=["backward"]) for name in ("first", "second")]
    monkeypatch.setattr("pdlib.cpu.engine.IMPLEMENTATIONS", entries)
    assert cli("explain --matmul 2x3:3x4").err.endswith(
        "takes this matmul: first: it covers only backward; second: it covers only backward\n"
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("--ip --dirr=FWD_I ic1oc1", "--dirr"),
        ("--ip ic1oc1 --dir", "expected a value"),
        ("--ip --match=( ic1oc1", "regular expression"),
        ("ic1oc1 --ip", "expected a driver"),
        ("--ip", "at least one problem"),
    ],
)
def test_a_command_line_that_cannot_be_read_runs_nothing(cli, command, message):
    status, out, err = cli(f"explain {command}")
    assert (status, out) == (2, "")
    assert message in err
