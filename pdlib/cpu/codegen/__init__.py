"""A small vector language over llvmlite, and the cache of what it compiles. It knows no kinds."""
