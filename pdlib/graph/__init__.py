"""Whole-network plans: tracing, fusion, layout choice, buffer reuse and the backward graph."""
