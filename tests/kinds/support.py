"""Short ways to run a descriptor on small inputs whose results are known without a reference."""

import numpy as np

ONE_TO_FIVE = np.arange(1, 6, dtype=np.float32).reshape(1, 1, 5)


def results(pd_class, tensors, **options):
    outputs = pd_class(**tensors, **options).create_primitive().execute(**tensors)
    return {name: np.asarray(memory) for name, memory in outputs.items() if name != "workspace"}


def dst(pd_class, src, weights=None, **options):
    tensors = {"src": np.asarray(src, np.float32)} | ({} if weights is None else {"weights": weights})
    return results(pd_class, tensors, **options)["dst"]


def zeros(mds):
    return {name: np.zeros(md.shape, md.dtype) for name, md in mds.items()}
