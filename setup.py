"""Generates the cffi module, which is plain Python, before setuptools collects the package."""

import runpy

from setuptools import setup

runpy.run_path("pdlib/cffi_build/build.py", run_name="__main__")
setup()
