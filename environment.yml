# pdlib on conda-forge's oneDNN. Afterwards: pip install --no-deps --no-build-isolation .
# Without --no-deps, pip would add Intel's oneDNN wheel, which overwrites this environment's library.
name: pdlib
channels:
  - conda-forge
dependencies:
  - python=3.12
  - onednn=3.*=omp*
  - attrs>=23.2
  - cffi>=1.16
  - llvmlite>=0.50
  - platformdirs>=4
  - ml_dtypes>=0.5
  - numpy>=2.1
  - tqdm>=4.66
  - pip
  - setuptools>=77
  # For the examples and the tests
  - hypothesis
  - onnx
  - pytest
  - safetensors
  - scikit-learn
  - threadpoolctl
