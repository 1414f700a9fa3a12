"""`__getstate__` and `__setstate__` for frozen values whose pickles may be older than some of their fields."""

from typing import Any

from attrs import NOTHING, fields


def get_state(value: Any) -> dict[str, Any]:
    """The fields by name."""
    return {field.name: getattr(value, field.name) for field in fields(type(value))}


def set_state(value: Any, state: dict[str, Any]) -> None:
    """Fill in the fields. One that `state` lacks gets its default."""
    for field in fields(type(value)):
        stored = state[field.name] if field.default is NOTHING else state.get(field.name, field.default)
        object.__setattr__(value, field.name, stored)
