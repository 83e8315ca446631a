"""The options of a pass as text, by the types of its fields."""

import dataclasses
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

_TRUTHS = {"": True, "true": True, "1": True, "false": False, "0": False}


def _without_none(type_: Any) -> Any:
    others = [each for each in get_args(type_) if each is not NoneType]
    return others[0] if get_origin(type_) in (Union, UnionType) and len(others) == 1 else type_


def _item_type(type_: Any) -> Any:
    """Of a `tuple[item, ...]`, else None."""
    return get_args(type_)[0] if get_origin(type_) is tuple and get_args(type_)[1:] == (...,) else None


def parse_option(type_: Any, text: str) -> object:
    """Raises a KeyError, a TypeError or a ValueError if the text is no such value."""
    type_ = _without_none(type_)
    if get_origin(type_) is Literal:
        return {str(choice): choice for choice in get_args(type_)}[text]
    if item := _item_type(type_):
        return tuple(parse_option(item, each) for each in text.split(",") if each)
    if get_origin(type_) or type_ in (tuple, list, set, frozenset):  # They would take the text letter by letter.
        raise TypeError(type_)
    return _TRUTHS[text] if type_ is bool else type_(text)


def _form(type_: Any) -> str:
    type_ = _without_none(type_)
    if get_origin(type_) is Literal:
        return "|".join(map(str, get_args(type_)))
    if item := _item_type(type_):
        return f"{_form(item)},..."
    return "true|false" if type_ is bool else getattr(type_, "__name__", "value").upper()


def describe_option(key: str, type_: Any, field: dataclasses.Field[Any]) -> str:
    """Such as `mode=all|simple (simple)`, with the default last."""
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    shown = "required" if default is dataclasses.MISSING else str(default).lower() if type_ is bool else default
    return f"{key}={_form(type_)} ({shown})"
