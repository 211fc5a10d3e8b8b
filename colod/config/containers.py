"""The `[containers]` table."""

from typing import Annotated

from colod.config import keys
from colod.config.keys import Key, Table, words

# Root's Docker and Podman, then each user's.
USUAL_SOCKETS = (
    "/run/docker.sock",
    "/run/podman/podman.sock",
    "/run/user/*/docker.sock",
    "/run/user/*/podman/podman.sock",
)


class Containers(Table, frozen=True):
    sockets: Annotated[
        tuple[str, ...] | None,
        Key(
            words(keys.PATH),
            "The container engines' sockets. Globs work. Default: Docker's and "
            "Podman's usual ones, for root and each user.",
        ),
    ] = None
    timeout: Annotated[
        float, Key(keys.DURATION.within("100ms", "5min"), "How long an engine may take to answer.")
    ] = 20.0
