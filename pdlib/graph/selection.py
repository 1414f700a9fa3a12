"""Chooses each node's descriptor, keeping the layouts that its inputs already have wherever that stays fast."""

from collections.abc import Iterator

from pdlib.desc.op import Descs
from pdlib.desc.primitive_desc import PrimitiveDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

# A network that stays channels-last through these needs no reorders, and NumPy steps can view all its values.
_WINDOWED = ("convolution", "deconvolution", "pooling", "lrn")
_PRODUCTS = ("inner_product", "matmul")


def select(request: Request, held: Descs) -> PrimitiveDesc:
    """The descriptor for `request`, whose inputs that are not constants lie in the layouts `held`."""
    slow = None
    for pins in _preferences(request, {name: md for name, md in held.items() if md.is_dense}):
        try:
            pd = PrimitiveDesc.from_request(request.with_mds(pins))
        except UnimplementedError:
            continue
        if not pd.choice.is_slow:
            return pd
        slow = slow or pd
    pd = PrimitiveDesc.from_request(request)
    return slow if slow and pd.choice.is_slow else pd


def _preferences(request: Request, held: Descs) -> Iterator[Descs]:
    roles = {name: declared.role for name in request.mds if (declared := request.op.tensor(name))}
    data = {name: md for name, md in request.mds.items() if roles.get(name, "data") == "data"}
    if request.kind in _WINDOWED:
        yield {name: md.channels_last() for name, md in data.items()}
    elif request.kind == "reorder":
        yield {"src": held.get("src", data["src"]), "dst": data["dst"].channels_last()}  # int8 for the next product
    elif request.kind in _PRODUCTS:
        plain = {name: md.plain() for name, md in data.items()}
        if request.prop_kind != "forward_inference":
            # Weights that change at every step cost more to pack than packing saves.
            plain |= {name: md.plain() for name, md in request.mds.items() if name.endswith("weights")}
        factors = {name: md for name, md in held.items() if name in ("src", "weights") and md.is_plain}
        yield plain | factors
        yield plain
    elif request.kind == "rnn":
        # Going backward oneDNN reads weights in PyTorch's own order, so they need no copy.
        matrices = () if request.is_fwd else ("weights_layer", "weights_iter")
        yield {name: request.mds[name].with_format("ldgoi") for name in matrices}
    elif leaders := [name for name in data if name in held]:
        leader = max(leaders, key=lambda name: held[name].size)
        yield {leader: held[leader]}
