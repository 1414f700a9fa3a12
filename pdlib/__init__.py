"""oneDNN for Python, on NumPy arrays."""

from pdlib import nn, post_ops
from pdlib.cpu.caches import clear_caches, get_primitive_cache_capacity, set_primitive_cache_capacity
from pdlib.cpu.engine import CpuEngine
from pdlib.cpu.info import info
from pdlib.cpu.kernel import numpy_kernel
from pdlib.cpu.memory import Memory
from pdlib.cpu.primitive import Primitive
from pdlib.cpu.registration import register_implementation
from pdlib.cpu.runtime.handle import live_handles
from pdlib.cpu.runtime.threads import get_num_threads, set_num_threads
from pdlib.desc.attr import Attr
from pdlib.desc.engine import set_default_engine
from pdlib.desc.kinds.batch_norm import BatchNormBwdPD, BatchNormFwdPD
from pdlib.desc.kinds.binary import BinaryPD
from pdlib.desc.kinds.convolution import (
    ConvolutionBwdDataPD,
    ConvolutionBwdWeightsPD,
    ConvolutionFwdPD,
    DeconvolutionBwdDataPD,
    DeconvolutionBwdWeightsPD,
    DeconvolutionFwdPD,
)
from pdlib.desc.kinds.eltwise import EltwiseBwdPD, EltwiseFwdPD
from pdlib.desc.kinds.group_norm import GroupNormBwdPD, GroupNormFwdPD
from pdlib.desc.kinds.inner_product import InnerProductBwdDataPD, InnerProductBwdWeightsPD, InnerProductFwdPD
from pdlib.desc.kinds.layer_norm import LayerNormBwdPD, LayerNormFwdPD
from pdlib.desc.kinds.lrn import LrnBwdPD, LrnFwdPD
from pdlib.desc.kinds.matmul import MatmulPD
from pdlib.desc.kinds.pooling import PoolingBwdPD, PoolingFwdPD
from pdlib.desc.kinds.prelu import PreluBwdPD, PreluFwdPD
from pdlib.desc.kinds.reduction import ReductionPD
from pdlib.desc.kinds.reorder import ReorderPD
from pdlib.desc.kinds.resampling import ResamplingBwdPD, ResamplingFwdPD
from pdlib.desc.kinds.rnn.descriptors import RnnBwdPD, RnnFwdPD
from pdlib.desc.kinds.shuffle import ShuffleBwdPD, ShuffleFwdPD
from pdlib.desc.kinds.softmax import SoftmaxBwdPD, SoftmaxFwdPD
from pdlib.desc.kinds.variadic import ConcatPD, SumPD
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.primitive_desc import PrimitiveDesc
from pdlib.desc.request import Request
from pdlib.desc.rnn_quantization import RnnQuantization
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
from pdlib.nn.quantize import Quantization, quantize
from pdlib.nn.quantized_parameter import QuantizedParameter
from pdlib.plan.cache import plan_cache_info, set_plan_cache_size
from pdlib.plan.compiled import Plan, compile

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
    "Quantization",
    "QuantizedParameter",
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
    "get_primitive_cache_capacity",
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
    "set_primitive_cache_capacity",
]

set_default_engine(CpuEngine())
