"""The kinds that graphs need and oneDNN lacks. Each owns its shape rule, its NumPy reference and its gradient."""
