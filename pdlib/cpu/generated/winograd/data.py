"""The transform of a patch of data, and the test for patches that must go through direct convolution.

Every output of a tile gets rounding errors in proportion to the whole patch, and NaN or inf from any of it. So a patch
is *extreme* if it is not finite, or is far larger than the window of one of its outputs. Sizes are sums of squares,
*energies*, which take one multiply-add for each value.
"""

from functools import reduce

from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.memory import Variable, first_lanes, stack_array
from pdlib.cpu.codegen.registers import Register, any_lane, maximum, minimum, select, vector
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.sizes import LINE
from pdlib.cpu.generated.winograd.buffers import Data
from pdlib.cpu.generated.winograd.patches import Patch, lane_sum, sum_of
from pdlib.cpu.generated.winograd.transforms import of_data, on_both_axes

WIDEST_RANGE = 128.0**2  # of a patch's energy to a window's
LARGEST_ENERGY = 1e24  # leaves room for the transforms and the products
_SMALLEST_ENERGY = 1e-37  # for pixels whose squares underflow


def transform_data(patch: Patch, data: Data, row: Register) -> Register:
    """Store the transformed patch as the tile `row` of `data`, and return whether it is extreme."""
    span, tile = patch.span, patch.span - 2
    # Every window holds one of the central pixels, so their energies settle nearly all patches.
    middle = range(2, max(tile, 3))
    central = {(y, x): Variable(vector(0.0)) for y in middle for x in middle}
    others = [Variable(vector(0.0)) for _ in range(3)]

    with patch.vectors(tile) as (channel, load):

        def measured(y: int, x: int) -> Register:
            value, energy = load(y, x), central.get((y, x), others[y % len(others)])
            energy.value = energy.value + value * value
            return value

        positions = data.at(row, channel)
        for y, x, value in on_both_axes(of_data(tile), span, measured):
            positions.store((y * span + x) * LINE, value)

    energy = lane_sum(sum_of(part.value for part in (*central.values(), *others)))
    weakest = Variable(reduce(minimum, (lane_sum(part.value) for part in central.values())))
    with when(energy > weakest.value * WIDEST_RANGE):
        weakest.value = _weakest_window(patch)
    return ~((energy <= weakest.value * WIDEST_RANGE) & (energy < LARGEST_ENERGY))


def _weakest_window(patch: Patch) -> Register:
    """The least energy in the window of an output. Zeros have no scale, so a window of them counts as one of ones."""
    span, channels = patch.span, patch.image.channels
    energies = stack_array("f32", span**2)
    with loop(0, span) as y, loop(0, span) as x:
        pixel, energy, largest = patch.pixel(y, x), Variable(vector(0.0)), Variable(vector(0.0))
        with loop(0, channels, target().lanes) as channel:
            value = pixel.load(channel, first_lanes(channels - channel))
            energy.value, largest.value = energy.value + value * value, maximum(largest.value, abs(value))
        floor = select(any_lane(largest.value > 0), _SMALLEST_ENERGY, 0.0)
        energies[y * span + x] = maximum(lane_sum(energy.value), floor)
    weakest = Variable(LARGEST_ENERGY)
    with loop(0, patch.tile.rows) as y, loop(0, patch.tile.columns) as x:
        corner = energies + (y * span + x)
        window = sum_of(corner[row * span + column] for row in range(3) for column in range(3))
        weakest.value = minimum(weakest.value, select(window > 0, window, (channels * 9).to("f32")))
    return weakest.value
