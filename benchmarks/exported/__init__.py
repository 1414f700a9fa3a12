"""Public architectures as ONNX files, for tests and benchmarks. `python -m benchmarks.exported` writes them ahead."""
