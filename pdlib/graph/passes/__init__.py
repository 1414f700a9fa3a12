"""Rewrites of a graph. A rule is a function of one node: it returns the values that replace its outputs, or None."""
