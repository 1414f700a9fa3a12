"""Size queries that several kinds share. They answer alike in every pass."""

from pdlib.desc.primitive_desc import PrimitiveDesc


def _spatial_size(tensor: str, axis: int, meaning: str) -> property:
    def size(self: PrimitiveDesc) -> int:
        return (1, 1, 1, *self._shape(tensor)[2:])[axis]

    return property(size, doc=f"The {meaning} of {tensor}, or 1 if it has no such axis.")


class ChannelQueries(PrimitiveDesc):
    """For kinds whose src and dst are (batch, channels, spatial axes...)."""

    id = _spatial_size("src", -3, "depth")
    ih = _spatial_size("src", -2, "height")
    iw = _spatial_size("src", -1, "width")
    od = _spatial_size("dst", -3, "depth")
    oh = _spatial_size("dst", -2, "height")
    ow = _spatial_size("dst", -1, "width")

    @property
    def ndims(self) -> int:
        """The number of axes of src."""
        return len(self._shape("src"))

    @property
    def mb(self) -> int:
        """The batch size."""
        return self._shape("src")[0]

    @property
    def ic(self) -> int:
        """The number of input channels."""
        return self._shape("src")[1]

    @property
    def oc(self) -> int:
        """The number of output channels."""
        return self._shape("dst")[1]


class WeightQueries(ChannelQueries):
    """For kinds that also have weights and a bias."""

    @property
    def with_bias(self) -> bool:
        """Whether the forward pass adds a bias."""
        return "bias" in self._forward_mds

    @property
    def kd(self) -> int:
        """The kernel's depth, or 1 if it has no such axis."""
        return self._shape("weights")[-3] if self.ndims > 4 else 1

    @property
    def kh(self) -> int:
        """The kernel's height, or 1 if it has no such axis."""
        return self._shape("weights")[-2] if self.ndims > 3 else 1

    @property
    def kw(self) -> int:
        """The kernel's width, or 1 if it has no such axis."""
        return self._shape("weights")[-1] if self.ndims > 2 else 1
