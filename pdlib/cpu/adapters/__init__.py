"""Kernels that rewrite a request into others."""
