"""How this machine runs it: the engine and its implementation list, memory, primitives and threads."""
