"""pdlib beside NumPy, PyTorch, ONNX Runtime and OpenVINO. Run `python -m benchmarks --help` in the checkout."""
