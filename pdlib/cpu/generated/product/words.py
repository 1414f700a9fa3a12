"""Products whose source is already narrow. Neighbouring channels make 32-bit words, which move as f32 would."""

from pdlib.cpu.codegen.target import target
from pdlib.desc.dtypes import ITEMSIZES
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def word_arithmetic(request: Request) -> str:
    """The arithmetic for a bf16 or u8 convolution that the tiles can compute as it is stored."""
    attr, types = request.attr, {name: md.data_type for name, md in request.mds.items()}
    is_bf16 = (types.get("src"), types.get("weights")) == ("bf16", "bf16") and target().has_bf16
    is_int8 = (types.get("src"), types.get("weights")) == ("u8", "s8") and target().has_vnni
    if not request.is_fwd or not (is_bf16 or is_int8):
        raise UnimplementedError("it covers only f32, and the forward pass in bf16 and u8 on a CPU that has them")
    if types["dst"] not in ("f32", types["src"]) or types.get("bias", "f32") != "f32":
        raise UnimplementedError("it covers only an f32 bias, and a dst in f32 or in the type of src")
    if attr.zero_points or any(name != "weights" for name, _ in attr.scales):
        raise UnimplementedError("it takes no zero points, and scales only for the weights")
    if not all(md.size for md in request.mds.values()):
        raise UnimplementedError("a tensor is empty")
    return "bf16_words" if is_bf16 else "u8_words"


def has_whole_words(src: MemoryDesc) -> bool:
    """Whether each pixel of channels-last data is a whole number of words, and starts at one."""
    counts = [step for size, step in zip(src.shape, src.element_strides, strict=True) if size > 1 < step]
    return not any(count * ITEMSIZES[src.data_type] % 4 for count in (src.shape[1], *counts))


def in_words(src: MemoryDesc) -> MemoryDesc:
    """Channels-last data with a word in place of each group of channels."""
    if (in_a_word := 4 // ITEMSIZES[src.data_type]) == 1:
        return src
    if not has_whole_words(src):
        raise UnimplementedError(f"it covers only channels and strides that are multiples of {in_a_word}")
    (batch, channels, *sizes), (image_step, _, *steps) = src.shape, src.element_strides
    strides = image_step // in_a_word, 1, *[step // in_a_word for step in steps]
    return MemoryDesc.from_layout((batch, channels // in_a_word, *sizes), "f32", strides)
