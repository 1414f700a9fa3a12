"""Arguments and results as nested tuples, lists and dicts around arrays."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array, array_type
from pdlib.errors import ArgumentError, ShapeError
from pdlib.tracing.arrays import F32, as_array

_SETTINGS = (bool, int, float, str, type(None))

# A signature is a tuple that starts with one of these; an f32 array's own is just its shape.
TYPED, SETTING, TUPLE, NAMED_TUPLE, DICT = "typed", "setting", "tuple", "named tuple", "dict"


def signature(value: Any, arrays: list[Array], name: str = "input") -> Hashable:
    """What a plan depends on in an argument: structure, types, shapes and settings. Its arrays go into `arrays`."""
    kind: Any = type(value)
    if kind is np.ndarray:
        if value.dtype is F32 and (flags := value.flags).c_contiguous and flags.aligned:
            arrays.append(value)
            return value.shape  # type: ignore[no-any-return]
    elif kind is tuple:
        parts: list[Hashable] = [TUPLE]
        for item in value:  # a comprehension would cost every call a tenth of a microsecond, for its closure
            parts.append(signature(item, arrays, name))
        return tuple(parts)
    elif kind is dict:
        parts = [DICT]
        for key, item in value.items():
            parts.append((key, signature(item, arrays, key)))
        return tuple(parts)
    elif kind in _SETTINGS:
        return SETTING, kind.__name__, value, value == 0 and str(value)  # 0.0 equals -0.0
    elif isinstance(value, np.generic):
        return signature(value.item(), arrays, name)
    elif isinstance(value, tuple):
        items = signature(tuple(value), arrays, name)
        return (NAMED_TUPLE, kind, items) if hasattr(kind, "_make") else items
    elif kind is not list and isinstance(value, Mapping):
        return signature(dict(value), arrays, name)
    arrays.append(array := as_array(name, value))
    return array.shape if array.dtype == F32 else (TYPED, array.shape, array.dtype)


def call_signature(arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[Hashable, list[Array]]:
    """The signature of the pair of a call's positional and keyword arguments, and the call's arrays."""
    arrays: list[Array] = []
    if not arguments or type(arguments[0]) is not np.ndarray:
        arguments = _with_leading_array(arguments)
    positional = signature(arguments, arrays)
    return (TUPLE, positional, signature(dict(sorted(options.items())), arrays) if options else (DICT,)), arrays


def single_array_signature(shape: tuple[int, ...]) -> Hashable:
    """The signature of a call whose only argument is an f32 array."""
    return TUPLE, (TUPLE, shape), (DICT,)


def without_sizes(form: Any, keeps_types: bool = True) -> Hashable:
    """What a signature has in common with those of the same call at other sizes."""
    head = form[0] if form else None
    if head == TUPLE:
        return (TUPLE, *[without_sizes(item, keeps_types) for item in form[1:]])
    if head == DICT:
        return (DICT, *[(key, without_sizes(item, keeps_types)) for key, item in form[1:]])
    if head == NAMED_TUPLE:
        items = without_sizes(form[2], keeps_types)
        return (NAMED_TUPLE, form[1], items) if keeps_types else items
    if head == TYPED:
        return (len(form[1]), form[2]) if keeps_types else len(form[1])
    return form if head == SETTING else len(form)


def _with_leading_array(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """`arguments`, with the first as an array if it is a number or a tuple of them. Later numbers are settings."""
    first = arguments[0] if arguments else None
    if isinstance(first, int | float | np.generic) or (type(first) is tuple and _holds_only_numbers(first)):
        return (as_array("input", first), *arguments[1:])
    return arguments


def _holds_only_numbers(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_holds_only_numbers, value))
    return isinstance(value, int | float | np.generic)


def from_signature(form: Any, make: Callable[[Shape, str], Any]) -> Any:
    """An argument with the signature `form`, with `make(shape, data_type)` for each array."""
    head = form[0] if form else None
    if head == TUPLE:
        return tuple(from_signature(item, make) for item in form[1:])
    if head == DICT:
        return {key: from_signature(item, make) for key, item in form[1:]}
    if head == NAMED_TUPLE:
        return form[1]._make(from_signature(form[2], make))
    if head == TYPED:
        return make(form[1], array_type(form[2]))
    return form[2] if head == SETTING else make(form, "f32")


def describe(form: Any) -> str:
    """A signature in words, for errors."""
    arguments, options = from_signature(form, lambda shape, data_type: _Unquoted(f"{data_type} array{shape}"))
    return f"({', '.join([*map(repr, arguments), *(f'{name}={value!r}' for name, value in options.items())])})"


class _Unquoted(str):
    __repr__ = str.__str__


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` applied to everything but its containers and None."""
    if isinstance(tree, tuple | list):
        items = [map_leaves(function, item) for item in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    return None if tree is None else function(tree)


def builder(template: Any) -> Callable[[list[Array]], Any]:
    """A function that puts arrays into the shape of `template`, whose leaves are their positions."""
    if type(template) is int:
        return itemgetter(template)
    if type(template) is tuple and len(template) > 1 and all(type(item) is int for item in template):
        return itemgetter(*template)
    if type(template) is tuple:
        parts = [builder(item) for item in template]
        return lambda arrays: tuple([part(arrays) for part in parts])
    return lambda arrays: map_leaves(arrays.__getitem__, template)


def mirrored(name: str, template: Any, given: Any) -> Iterator[tuple[int, Any]]:
    """The leaves of `given`, which mirrors `template`, with their positions. None stands for a whole missing part."""
    if given is None or template is None:
        return
    if isinstance(template, int):
        yield template, given
        return
    keys = list(template) if isinstance(template, dict) else range(len(template))
    fits = isinstance(given, dict if isinstance(template, dict) else tuple | list) and len(given) == len(template)
    if not fits or (isinstance(given, dict) and given.keys() != set(keys)):
        expected = f"a {type(template).__name__} of {len(template)} like the result"
        raise ArgumentError(f"{name}: expected {expected}, got {type(given).__name__}")
    for key in keys:
        yield from mirrored(f"{name}[{key!r}]", template[key], given[key])


def expect_shape(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    """`array`, which must have `shape`."""
    if array.shape != shape:
        raise ShapeError(f"{name}: expected shape {shape}, got {array.shape}")
    return array
