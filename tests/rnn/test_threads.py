"""Small work gets one thread, so one layer may hold kernels of several counts, and weights packed for each."""

import numpy as np
import pytest

from pdlib import nn
from pdlib.cpu.runtime.threads import using_threads
from tests.rnn import sweep
from tests.support import assert_close, normal


@pytest.mark.parametrize("seed", range(0, 49, 4))
def test_weights_and_workspaces_serve_another_thread_setting(seed):
    sweep.check_seed(seed)


@pytest.mark.parametrize("layer_class", [nn.LSTM, nn.GRU])
def test_a_layer_called_with_batches_on_both_sides_of_the_rule(rng, layer_class):
    layer = layer_class(24, 64, num_layers=2)
    layer.load_state_dict({name: normal(rng, *value.shape) / 8 for name, value in layer.state_dict().items()})
    x = normal(rng, 3, 64, 24)
    with using_threads(1):
        expected = np.asarray(layer(x)[0])
    for threads in (4, 2, 3):
        for batch in (1, 64, 16, 2):
            with using_threads(threads):
                assert_close(layer(x[:, :batch])[0], expected[:, :batch])
