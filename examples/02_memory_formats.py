"""One tensor in several layouts. Given a folder, this also saves a picture of each layout there."""

import sys
from pathlib import Path

import numpy as np

import pdlib


def main(folder=None):
    image = np.arange(36, dtype=np.float32).reshape(1, 3, 3, 4)
    layouts = {
        "nchw": pdlib.MemoryDesc(image.shape, "f32", "nchw"),
        "nhwc": pdlib.MemoryDesc(image.shape, "f32", "nhwc"),
        "nChw4c": pdlib.MemoryDesc(image.shape, "f32", "nChw4c"),
        "sliced": pdlib.MemoryDesc.from_array(np.zeros((1, 3, 3, 5), np.float32)[..., :4], "nchw"),
    }
    for name, md in layouts.items():
        memory = pdlib.Memory.from_array(image).reorder(md)
        assert np.array_equal(memory, image)  # whatever the layout, NumPy sees the logical values
        print(f"{name:7} strides {md.element_strides!s:15} padded to {md.padded_shape}, {md.nbytes} bytes")

    if folder:
        Path(folder).mkdir(parents=True, exist_ok=True)
        layouts["large"] = pdlib.MemoryDesc((1000, 4096), "f32", "OI16i16o")
        for name, md in layouts.items():
            md.save_svg(Path(folder, f"{name}.svg"))
        print(f"Saved {len(layouts)} pictures in {folder}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
