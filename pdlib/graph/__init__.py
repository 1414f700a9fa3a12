"""The typed graph: values with symbolic sizes, the functions that build it, and the passes that rewrite it."""
