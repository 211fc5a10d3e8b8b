"""Errors that are shown to people as a cause and a remedy, never as a traceback."""


class ColodError(Exception):
    """A failure whose message names the cause."""

    exit_status = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} (hint: {self.hint})" if self.hint else self.message

    def each(self) -> list["ColodError"]:
        """The failures that it stands for, each to be shown on a line of its own."""
        return [self]


class UsageError(ColodError):
    """The caller asked for something that makes no sense."""

    exit_status = 2


class ConfigError(UsageError):
    """The configuration cannot be used."""


class MistakesError(ConfigError):
    """Every mistake in a configuration. Where there is room for one line, it is the first, with a count."""

    def __init__(self, mistakes: list[ConfigError]) -> None:
        self._mistakes: list[ColodError] = list({str(mistake): mistake for mistake in mistakes}.values())
        more = f"; this is the first of {len(self._mistakes)} mistakes" * (len(self._mistakes) > 1)
        super().__init__(mistakes[0].message + more, mistakes[0].hint)

    def each(self) -> list[ColodError]:
        return self._mistakes


class DeniedError(ColodError):
    """The caller lacks the right to do this."""
