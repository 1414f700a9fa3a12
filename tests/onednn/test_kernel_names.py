"""The rules that go by names, on the names and numbers in oneDNN's source from 3.2 to 3.13."""

import pytest
from attrs import evolve

from pdlib import MemoryDesc
from pdlib.cpu.onednn import faults
from pdlib.cpu.onednn.faults import int8
from pdlib.cpu.onednn.faults.record import NOT_REF, Fault
from pdlib.cpu.runtime.state import isa_name, runtime
from pdlib.desc.kinds.inner_product import InnerProduct
from pdlib.desc.kinds.softmax import Softmax
from pdlib.desc.request import forward_request

INT8_PRODUCT = forward_request(
    InnerProduct(), "forward_inference", {"src": MemoryDesc((2, 8), "u8"), "weights": MemoryDesc((4, 8), "s8")}
)
# For each pattern of a record, names that it has to find and names that it must not.
NAMES = {
    NOT_REF: (
        "jit:uni x64:gemm:jit gemm:ref gemm_s8u8s32:ref simple_nhwc:any",
        "ref:any ref_int8:any conv:any+ref:any",
    ),
    "ref": ("ref:any", "jit:avx10_1_512 jit_uni"),
    "^(simple|ref)": ("simple:any ref:any", "jit:uni"),
    "jit": ("jit:uni jit_uni jit_int:avx512_core jit:avx10_2 lrn_jit:avx512_core", "ref:any simple:any"),
    "^jit": (
        "jit_uni_int8:avx2 jit_deconvolution:avx10_1_512_amx jit_int8_1x1:avx512_core_vnni "
        "jit_1x1_deconvolution:avx512_core+jit_int8_1x1:avx512_core",
        "conv:any+jit:avx512_core conv:any+x64:gemm_s8u8s32:jit",
    ),
    "jit:": ("jit:avx2 jit:avx10_1_512_amx conv:any+jit:avx512_core", "x64:gemm:jit jit_dw:avx2"),
    "jit:(avx512|avx10)": (
        "jit:avx512_core jit:avx512_core_fp16 jit:avx10_1_512 jit:avx10_2_512 jit:avx10_2",
        "jit:avx2 jit:avx2_vnni_2 jit:sse41",
    ),
    "jit:sse41": ("jit:sse41", "jit:avx jit_int:sse41"),
    "jit:(avx2|sse41|uni)": ("jit:avx2 jit:avx2_vnni_2 jit:sse41 jit:uni", "jit:avx512_core ref:any"),
    "sse41": ("jit:sse41 jit_1x1:sse41 jit_dw:sse41 jit_uni_int8:sse41", "jit:avx2"),
    "jit_1x1": ("jit_1x1:avx2 conv:any+jit_1x1:avx512_core", "jit:avx512_core brgconv_1x1:avx2"),
    "jit_bf16": ("jit_bf16:avx512_core jit_bf16:avx512_core_bf16", "gemm:jit:bf16"),
    "jit_int:avx2": ("jit_int:avx2", "jit_int:avx512_core jit:avx2"),
    "jit_uni_int8": ("jit_uni_int8:avx2_vnni jit_deconvolution:avx2+jit_uni_int8_1x1:avx2", "jit_int8:avx512_core"),
    "lrn_jit": ("lrn_jit:avx512_core lrn_jit:avx10_1_512", "jit:avx2"),
    "brg": ("brgconv:avx2 brg_conv_fwd:avx10_2_amx_2 brgconv_1x1:avx10_1_512_amx", "brdgmm_dw:avx512_core"),
    "brg.*avx2": (
        "brg:avx2 brg_matmul:avx2_vnni_2 brgemm:avx2_vnni brg_conv_fwd:avx2 brg_deconv:avx2+brgconv_strided:avx2",
        "brg_matmul:avx10_2 brg_matmul:avx10_2_512_amx_2 brg:avx512_core jit:avx2",
    ),
    "brgconv_strided": (
        "brgconv_strided:avx512_core brg_deconv:avx10_1_512_amx+brgconv_strided:avx10_1_512_amx",
        "brg_deconv:avx2+brg_conv_fwd:avx2",
    ),
    "brgemm": ("brgemm:avx512_core brgemm:avx10_1_512_amx", "ref ref+matmul"),
    "gemm": ("x64:gemm_s8u8s32:jit gemm_s8s8s32:ref conv:any+x64:gemm_s8s8s32:jit", "brdgmm_dw:avx2"),
    "(?<!br)gemm": ("x64:gemm:jit x64:gemm_s8u8s32:jit gemm:jit:f32", "brgemm:avx2 brgemm_bwd_d:avx512_core"),
    "ncsp": ("conv:any+jit_uni_ncsp:conv+jit:avx2 conv:any+jit_uni_ncsp_convolution:matmul+gemm:jit:f32", "jit:avx2"),
    "ncsp(_convolution)?:matmul": (
        "jit_uni_ncsp:matmul+brg_matmul:avx2 jit_uni_ncsp_convolution:matmul+brg_matmul:avx2",
        "jit_uni_ncsp:conv+brg_conv_fwd:avx2",
    ),
}


def test_every_pattern_has_names():
    assert {fault.kernel for fault in faults.PASSED_OVER + faults.WORKAROUNDS} - {""} <= NAMES.keys()


@pytest.mark.parametrize("pattern", NAMES)
def test_a_pattern_finds_its_kernels_only(pattern):
    found, others = (names.split() for names in NAMES[pattern])
    assert list(filter(Fault(kernel=pattern, when="", reason="").names, found + others)) == found


def test_the_softmax_rule_holds_on_amx():
    mds = {"src": MemoryDesc((3, 19, 2), "f32", "aBc16b"), "dst": MemoryDesc((3, 19, 2), "u8", "aBc16b")}
    request = forward_request(Softmax(algorithm="accurate", axis=1), "forward_inference", mds)
    assert faults.kernel_fault(request, "jit:avx10_1_512") and not faults.kernel_fault(request, "jit:avx2")


def test_slow_kernels():
    slow = ["ref:any", "ref_int8:any", "conv:any+ref:any", "gemm:ref", "simple_nchw:any"]
    fast = ["x64:gemm:jit", "simple_nhwc:any", "brg_matmul:avx10_2", "jit_uni_ncsp:conv+jit:avx2", "nspc_bnorm:any"]
    assert [name for name in slow + fast if faults.is_slow(INT8_PRODUCT, name)] == slow


@pytest.mark.parametrize(
    ("isa", "kernel", "saturates"),
    [
        ("avx2", "x64:gemm_s8u8s32:jit", True),
        ("avx512_core", "jit_int8:avx512_core", True),
        ("avx512_core_vnni", "jit_int8:avx512_core_vnni", False),
        ("avx512_core_vnni", "jit_uni_int8:avx2", True),
        ("avx512_core_bf16", "brg_matmul:avx512_core+reorder", True),
        ("avx512_core_bf16", "jit_int8:avx512_core_bf16", False),
        ("avx512_core_amx", "brg_matmul:avx10_1_512_amx", False),
        ("avx512_core_fp16", "brg_conv_fwd:avx10_2", False),
        ("avx2_vnni", "jit_deconvolution:avx2+jit_uni_int8_1x1:avx2_vnni", False),
        ("avx2_vnni_2", "brg_matmul:avx2_vnni_2", False),
        ("sve_256", "brg:sve_256", False),
    ],
)
def test_which_int8_kernels_saturate(monkeypatch, isa, kernel, saturates):
    monkeypatch.setattr(int8, "runtime", lambda: evolve(runtime(), isa=isa))
    assert (faults.int8_weights_check(INT8_PRODUCT, kernel) is not None) == saturates


@pytest.mark.parametrize(
    ("number", "machine", "name"),
    [
        (0x1, "x86_64", "sse41"),
        (0x1F, "AMD64", "avx2_vnni_2"),
        (0x1EF, "x86_64", "avx512_core_fp16"),  # also called avx10_1_512
        (0xFEF, "x86_64", "avx512_core_amx"),
        (0x201FF, "x86_64", "avx512_core_fp16"),  # avx10_2
        (0x22FFF, "x86_64", "avx512_core_amx"),  # avx10_2_amx_2
        (0x1, "arm64", "asimd"),
        (0x7, "aarch64", "sve_256"),
        (0x27, "aarch64", "sve_512"),
        (0, "ppc64le", "ppc64le"),
    ],
)
def test_instruction_sets(number, machine, name):
    assert isa_name(number, machine) == name
