"""Who may enter a group through `colodctl run`."""

from collections.abc import Mapping

from colod.config import Qos
from colod.errors import DeniedError, UsageError
from colod.groups.members.rules import in_container
from colod.model.layout import GroupLayout, HostState, is_within


def admit(host: HostState, name: str, uid: int, place: str, uids: Mapping[str, int]) -> GroupLayout:
    """The group, if a caller with this user, now in the cgroup at `place`, may join it."""
    group = host.layout.groups.get(name)
    if group is None:
        raise UsageError(f"there is no group {name!r}", "`colodctl groups` lists them")
    if group.own is None:
        raise UsageError(f"group {name} is SYSTEM, which colod leaves alone", "run the command directly")
    if uid == 0:
        return group
    if uid not in (uids.get(user) for user in host.config.groups[name].allow_users):
        raise DeniedError(
            f"user {uid} may not run in group {name}", f"add the user to groups.{name}.allow_users"
        )
    if group.qos is not Qos.BE and any(is_within(place, top.path) for top in host.layout.be_tops()):
        raise DeniedError(f"a process in BE may not move to the {group.qos} group {name}")
    if in_container(place):
        raise DeniedError("a process in a container may not leave it")
    return group
