"""bf16 tensors pass between PyTorch and pdlib without a copy."""

import numpy as np
import pytest

import pdlib

torch = pytest.importorskip("torch")


def test_bf16_in_and_out():
    tensor = torch.linspace(-3, 3, 12).reshape(3, 4).bfloat16().T
    memory = pdlib.Memory.from_array(tensor)
    assert memory.md.data_type == "bf16"
    assert np.array_equal(np.asarray(memory).astype(np.float32), tensor.float())
    result = pdlib.EltwiseFwdPD(memory.md, algorithm="relu").create_primitive().execute(src=tensor)["dst"]
    assert torch.equal(torch.from_dlpack(result), tensor.relu())
    assert torch.from_dlpack(memory).data_ptr() == tensor.data_ptr()
