"""oneDNN for Python, on NumPy arrays."""

from pdlib import nn, post_ops
from pdlib.cpu.caches import clear_caches
from pdlib.cpu.engine import CpuEngine
from pdlib.cpu.handle import live_handles
from pdlib.cpu.implementations import register_implementation
from pdlib.cpu.info import info
from pdlib.cpu.kernel import numpy_kernel
from pdlib.cpu.memory import Memory
from pdlib.cpu.primitive import Primitive
from pdlib.cpu.threads import get_num_threads, set_num_threads
from pdlib.desc.attr import Attr
from pdlib.desc.batch_norm import BatchNormBwdPD, BatchNormFwdPD
from pdlib.desc.binary import BinaryPD
from pdlib.desc.convolution import (
    ConvolutionBwdDataPD,
    ConvolutionBwdWeightsPD,
    ConvolutionFwdPD,
    DeconvolutionBwdDataPD,
    DeconvolutionBwdWeightsPD,
    DeconvolutionFwdPD,
)
from pdlib.desc.eltwise import EltwiseBwdPD, EltwiseFwdPD
from pdlib.desc.engine import set_default_engine
from pdlib.desc.group_norm import GroupNormBwdPD, GroupNormFwdPD
from pdlib.desc.inner_product import InnerProductBwdDataPD, InnerProductBwdWeightsPD, InnerProductFwdPD
from pdlib.desc.layer_norm import LayerNormBwdPD, LayerNormFwdPD
from pdlib.desc.lrn import LrnBwdPD, LrnFwdPD
from pdlib.desc.matmul import MatmulPD
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.pooling import PoolingBwdPD, PoolingFwdPD
from pdlib.desc.prelu import PreluBwdPD, PreluFwdPD
from pdlib.desc.primitive_desc import PrimitiveDesc
from pdlib.desc.reduction import ReductionPD
from pdlib.desc.reorder import ReorderPD
from pdlib.desc.request import Request
from pdlib.desc.resampling import ResamplingBwdPD, ResamplingFwdPD
from pdlib.desc.rnn_pd import RnnBwdPD, RnnFwdPD
from pdlib.desc.rnn_quantization import RnnQuantization
from pdlib.desc.shuffle import ShuffleBwdPD, ShuffleFwdPD
from pdlib.desc.softmax import SoftmaxBwdPD, SoftmaxFwdPD
from pdlib.desc.variadic import ConcatPD, SumPD
from pdlib.errors import (
    ArgumentError,
    DTypeError,
    Error,
    LayoutError,
    LibraryError,
    PerformanceWarning,
    ShapeError,
    TraceError,
    UnimplementedError,
)
from pdlib.graph.cache import plan_cache_info, set_plan_cache_size
from pdlib.graph.plan import Plan, compile
from pdlib.nn.quantize import quantize

__all__ = [
    "ArgumentError",
    "Attr",
    "BatchNormBwdPD",
    "BatchNormFwdPD",
    "BinaryPD",
    "ConcatPD",
    "ConvolutionBwdDataPD",
    "ConvolutionBwdWeightsPD",
    "ConvolutionFwdPD",
    "DTypeError",
    "DeconvolutionBwdDataPD",
    "DeconvolutionBwdWeightsPD",
    "DeconvolutionFwdPD",
    "EltwiseBwdPD",
    "EltwiseFwdPD",
    "Error",
    "GroupNormBwdPD",
    "GroupNormFwdPD",
    "InnerProductBwdDataPD",
    "InnerProductBwdWeightsPD",
    "InnerProductFwdPD",
    "LayerNormBwdPD",
    "LayerNormFwdPD",
    "LayoutError",
    "LibraryError",
    "LrnBwdPD",
    "LrnFwdPD",
    "MatmulPD",
    "Memory",
    "MemoryDesc",
    "PerformanceWarning",
    "Plan",
    "PoolingBwdPD",
    "PoolingFwdPD",
    "PreluBwdPD",
    "PreluFwdPD",
    "Primitive",
    "PrimitiveDesc",
    "ReductionPD",
    "ReorderPD",
    "Request",
    "ResamplingBwdPD",
    "ResamplingFwdPD",
    "RnnBwdPD",
    "RnnFwdPD",
    "RnnQuantization",
    "ShapeError",
    "ShuffleBwdPD",
    "ShuffleFwdPD",
    "SoftmaxBwdPD",
    "SoftmaxFwdPD",
    "SumPD",
    "TraceError",
    "UnimplementedError",
    "clear_caches",
    "compile",
    "get_num_threads",
    "info",
    "live_handles",
    "nn",
    "numpy_kernel",
    "plan_cache_info",
    "post_ops",
    "quantize",
    "register_implementation",
    "set_num_threads",
    "set_plan_cache_size",
]

set_default_engine(CpuEngine())
