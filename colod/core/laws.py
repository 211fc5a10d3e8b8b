"""Small rules that several controllers share."""

from collections.abc import Callable
from functools import wraps
from operator import is_
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def hold_off(before: float, first: float, longest: float) -> float:
    """The seconds for which to leave something alone: twice as long as `before`, which is 0 the first time."""
    return min(longest, max(first, 2 * before))


def between(low: float, high: float, share: float) -> float:
    return low + (high - low) * share


def remembered(function: F) -> F:
    """Keeps the last result of a function of immutable values, for as long as it is given the same objects."""
    last: list[tuple[tuple[object, ...], object]] = []

    @wraps(function)
    def call(*arguments: object) -> object:
        for known, result in last[:1]:
            if all(map(is_, arguments, known)):
                return result
        result = function(*arguments)
        last[:] = [(arguments, result)]
        return result

    return cast(F, call)
