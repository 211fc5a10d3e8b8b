"""The standard library has `StrEnum` only from Python 3.11 on."""

from enum import Enum


class StrEnum(str, Enum):
    __str__ = str.__str__

    @staticmethod
    def _generate_next_value_(name: str, *_: object) -> str:
        return name.lower()
