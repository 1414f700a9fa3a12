"""oneDNN's kinds, one file for each."""
