"""Whether the container engines answer, and whether the selectors fit anything. It asks none without a reason."""

from collections.abc import Iterator

from colod.config import Config
from colod.ctl.doctor.findings import Finding, Verdict
from colod.ctl.doctor.host import Host
from colod.groups.members.units import is_glob
from colod.host.engines.engine import Engine
from colod.host.engines.wire import EngineError, NoSocketError

# Podman has no daemon, but leaves a conmon beside each container.
_PROCESSES = {"dockerd": "Docker", "conmon": "Podman"}
_PODMAN_REMEDY = "systemctl enable --now podman.socket; for rootless containers, as their user with --user"


def engines(host: Host, config: Config) -> Iterator[Finding]:
    in_use = [engine for name, engine in _PROCESSES.items() if name in host.processes]
    if not (config.selects_containers or config.containers.sockets):
        for engine in in_use:
            text = f"{engine} is in use, and no group selects containers, so they count as SYSTEM"
            yield Finding("containers", "selectors", Verdict.NOTE, text, "`colodctl init` proposes groups")
        return
    answered, found = set(), False
    for pattern in config.engine_sockets():
        for path in host.glob(pattern) if is_glob(pattern) else [pattern]:
            client = Engine(str(host.root / path.lstrip("/")), config.containers.timeout)
            try:
                count = len(client.running())
            except EngineError as error:
                if isinstance(error, NoSocketError) and config.containers.sockets is None:
                    continue
                yield _failure(error)
            else:
                answered.add(client.kind)
                yield _answer(host, client, path, count)
            found = True
    if not found:
        text = f"there is no engine socket at {' or '.join(config.engine_sockets()) or 'any place'}"
        remedy = "start Docker or podman.socket, or name the socket in containers.sockets"
        yield Finding("containers", "engine", Verdict.GAP, text, remedy)
    elif "Podman" in in_use and "podman" not in answered:
        text = "Podman runs containers, but no socket of its answers, so no selector sees them"
        yield Finding("containers", "podman", Verdict.GAP, text, _PODMAN_REMEDY)


def _failure(error: EngineError) -> Finding:
    if isinstance(error.__cause__, PermissionError):
        return Finding("containers", "engine", Verdict.NOTE, error.message, "use sudo")
    return Finding("containers", "engine", Verdict.GAP, error.message, error.hint)


def _answer(host: Host, client: Engine, path: str, count: int) -> Finding:
    text = f"{client.kind} answers on {path}; containers: {count}"
    if not client.uid:
        return Finding("containers", "engine", Verdict.OK, text)
    if host.unified is None or "memory" not in host.unified.controllers:
        text += "; rootless containers can be managed only on cgroup v2"
        remedy = "boot with systemd.unified_cgroup_hierarchy=1"
        return Finding("containers", "rootless", Verdict.GAP, text, remedy)
    manager = f"{host.unified.mount}/user.slice/user-{client.uid}.slice/user@{client.uid}.service"
    delegated = host.read(f"{manager}/cgroup.subtree_control").split()
    if host.has(manager) and (missing := [name for name in ("cpu", "memory", "io") if name not in delegated]):
        text += f"; user {client.uid}'s containers have no {' or '.join(missing)} controller to be limited by"
        remedy = "give user@.service a drop-in with [Service] Delegate=cpu io memory pids"
        return Finding("containers", "rootless", Verdict.GAP, text, remedy)
    return Finding(
        "containers", "rootless", Verdict.OK, f"{text}; user {client.uid}'s, so only for BE groups"
    )
