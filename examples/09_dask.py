"""Run a model over a Dask array on a local cluster. It pickles as its weights, and each worker plans for itself."""

from typing import Any

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster
from numpy.typing import NDArray

import pdlib
from pdlib import nn

WORKERS, IMAGES, CHUNK, FEATURES = 2, 1000, 125, 32


def apply(images: NDArray[np.float32], model: nn.Module) -> Any:
    return model(images)


def main() -> None:
    nn.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2), nn.ReLU(), nn.Conv2d(16, FEATURES, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    images = da.random.default_rng(0).random((IMAGES, 3, 32, 32), np.float32, chunks=(CHUNK, -1, -1, -1))

    # Each worker runs one chunk at a time on its share of the cores. More threads than cores would slow them all.
    threads = max(1, pdlib.get_num_threads() // WORKERS)
    cluster = LocalCluster(n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        client.run(pdlib.set_num_threads, threads)
        print("Threads in each worker:", *client.run(pdlib.get_num_threads).values())

        # Sent once, so that a worker keeps its plan and its packed weights from one chunk to the next.
        (shared,) = client.scatter([model], broadcast=True)
        like = np.empty((0, 0), np.float32)
        features = images.map_blocks(apply, shared, drop_axis=(2, 3), chunks=(CHUNK, FEATURES), meta=like).compute()

    difference = np.abs(features - model(images.compute())).max()
    print(f"Features of shape {features.shape}. Those of one local call differ by {difference:.0e}")


if __name__ == "__main__":
    main()
