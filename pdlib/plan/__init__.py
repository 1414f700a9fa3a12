"""From a graph to a running program: a template for every size, and an instance of it for each."""
