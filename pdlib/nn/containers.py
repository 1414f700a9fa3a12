"""Modules that hold others."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from pdlib.errors import ArgumentError
from pdlib.nn.module import Module


class ModuleList(Module):
    """A list of modules, named by their positions."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(() if modules is None else modules)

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
            self.add_module(next(free_names), module)
        return self

    def __iter__(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def __len__(self) -> int:
        return len(self._pdlib_children)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._holding({name: getattr(self, name) for name in self._pdlib_children[index]})
        return getattr(self, self._pdlib_children[index])

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._pdlib_children[index], module)

    @staticmethod
    def _holding(modules: dict[str, Module]) -> "ModuleList":
        """What a slice gives."""
        return ModuleList(modules.values())


class Sequential(ModuleList):
    """Feeds each module's result to the next. Takes the modules, or one mapping from names to modules."""

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            super().__init__(modules)

    @staticmethod
    def _holding(modules: dict[str, Module]) -> "Sequential":
        return Sequential(modules)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x


class ModuleDict(Module):
    """Modules by name, in the order in which they were added."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        self.update(modules or {})

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        """Add or replace modules, from a mapping or from pairs."""
        try:
            named = dict(modules)
        except (TypeError, ValueError):
            raise ArgumentError(f"modules: expected a mapping from names to modules, got {modules!r}") from None
        for name, module in named.items():
            self[name] = module

    def keys(self) -> list[str]:
        """The names."""
        return list(self._pdlib_children)

    def values(self) -> list[Module]:
        """The modules."""
        return [module for _, module in self.named_children()]

    def items(self) -> list[tuple[str, Module]]:
        """The names with their modules."""
        return list(self.named_children())

    def pop(self, key: str) -> Any:
        """Remove a module and return it."""
        module = self[key]
        delattr(self, key)
        return module

    def clear(self) -> None:
        """Remove all modules."""
        for name in self.keys():
            delattr(self, name)

    def __getitem__(self, key: str) -> Any:
        if key not in self._pdlib_children:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self._pdlib_children)
