"""Recurrent networks: the declaration, its layouts and its descriptor classes."""
