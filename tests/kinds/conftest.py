from tests.core.conftest import exact_threads

__all__ = ["exact_threads"]
