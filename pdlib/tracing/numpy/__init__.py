"""NumPy's functions on traced arrays. Each module has a table from a function to its rule."""

from pdlib.tracing.numpy import contractions, elementwise, indexing, makers, rearranging, reductions
from pdlib.tracing.traced import RULES

for _module in (contractions, elementwise, indexing, makers, rearranging, reductions):
    RULES.update(_module.RULES)
