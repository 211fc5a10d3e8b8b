"""A BE group's `manager` table."""

from typing import Annotated

from colod.config import keys
from colod.config.keys import InvalidError, Key, Table


class Manager(Table, frozen=True):
    user: Annotated[
        str | None,
        Key(
            keys.USER, "BE: the user of a scheduler that registers this group's jobs and ends them for colod."
        ),
    ] = None
    unit: Annotated[
        str | None, Key(keys.UNIT, "The unit that its jobs come from. Default: the user's own processes.")
    ] = None
    max_delay: Annotated[
        float, Key(keys.DURATION.within("1s", "10min"), "The longest that the manager may delay an eviction.")
    ] = 30.0
    kill_starved: Annotated[
        bool, Key(keys.BOOLEAN, "Whether colod ends a job that is starved of CPU if the manager does not.")
    ] = True
    max_hold: Annotated[
        float,
        Key(
            keys.DURATION.within("1s", "24h"),
            "The manager is asked to move a job that has been held this long.",
        ),
    ] = 60.0
    share_ceilings: Annotated[
        bool, Key(keys.BOOLEAN, "Count the disk and network use of the manager's unit as the group's.")
    ] = True

    def __post_init__(self) -> None:
        if self.user is None and (self.unit or not self.kill_starved):
            raise InvalidError("user", "a manager needs a user", 'add user = "NAME"')
