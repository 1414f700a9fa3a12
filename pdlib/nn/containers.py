"""Modules that hold a list of others."""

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
        for position, module in enumerate(list(modules), len(self)):
            self._put(str(position), module)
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
        return len(self._children)

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return getattr(self, self._children[index])
        picked = {name: getattr(self, name) for name in self._children[index]}
        return Sequential(picked) if isinstance(self, Sequential) else ModuleList(picked.values())

    def __setitem__(self, index: int, module: Module) -> None:
        self._put(self._children[index], module)


class Sequential(ModuleList):
    """Feeds each module's result to the next. Takes the modules, or one mapping from names to modules."""

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self._put(name, module)
        else:
            super().__init__(modules)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x
