"""Modules that hold a list of others."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from pdlib.errors import ArgumentError
from pdlib.nn.module import Module


class ModuleList(Module):
    """A list of modules, named by their positions."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self.extend(modules)

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        return self.extend([module])

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add several modules at the end."""
        if not isinstance(modules, Iterable):
            raise ArgumentError(f"modules: expected a list of nn.Module, got {type(modules).__name__}")
        # A slice of a Sequential keeps its names, so the next position may be taken.
        free_names = (name for name in map(str, itertools.count(len(self))) if name not in vars(self))
        for module in list(modules):
            self._put(next(free_names), module)
        return self

    def _put(self, name: str, module: Module) -> None:
        if not isinstance(module, Module):
            raise ArgumentError(f"modules: expected instances of nn.Module, got {module!r}")
        if not isinstance(name, str) or not name or "." in name or hasattr(type(self), name):
            raise ArgumentError(f"modules: expected names without dots that no method has, got {name!r}")
        setattr(self, name, module)

    def __iter__(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def __len__(self) -> int:
        return len(self._pdlib_children)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._holding({name: getattr(self, name) for name in self._pdlib_children[index]})
        return getattr(self, self._pdlib_children[index])

    def __setitem__(self, index: int, module: Module) -> None:
        self._put(self._pdlib_children[index], module)

    @staticmethod
    def _holding(modules: dict[str, Module]) -> "ModuleList":
        """What a slice gives."""
        return ModuleList(modules.values())


class Sequential(ModuleList):
    """Feeds each module's result to the next. Takes the modules, or one mapping from names to modules."""

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self._put(name, module)
        else:
            super().__init__(modules)

    @staticmethod
    def _holding(modules: dict[str, Module]) -> "Sequential":
        return Sequential(modules)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x
