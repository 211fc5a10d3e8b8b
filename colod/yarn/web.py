"""Calls Hadoop's web services: HTTP or HTTPS, with simple auth or Kerberos."""

import getpass
import re
import socket
import ssl
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests
import urllib3

from colod import __version__
from colod.errors import ColodError, ConfigError
from colod.yarn.config import Settings, base_url
from colod.yarn.kerberos import Kerberos
from colod.yarn.site import Site

T = TypeVar("T")

TIMEOUT = 5.0
_MAX_REPLY_BYTES = 16 << 20
_EXCERPT = 160
_TRUST_HINT = "set ca_file to a PEM file; `keytool -list -rfc -keystore TRUSTSTORE` prints one"


class NotFoundError(ColodError):
    """The server has no such thing."""


class ForbiddenError(ColodError):
    """The server does not show that to this user."""


class StandbyError(ColodError):
    def __init__(self, message: str, active: str | None = None) -> None:
        super().__init__(message)
        self.active = active


class _Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Web:
    def __init__(self, settings: Settings, site: Site) -> None:
        self._settings = settings
        self._site = site
        principal = settings.principal or ("" if settings.keytab else site.get("yarn.nodemanager.principal"))
        if "/_HOST" in principal:
            principal = principal.replace("/_HOST", f"/{self._own_host().lower()}")
        keytab = settings.keytab or (site.get("yarn.nodemanager.keytab") if principal else None)
        self._kerberos = Kerberos(principal or None, keytab or None)
        self._user = settings.user or _own_user()
        # A login lasts as long as its cookie, which spares the KDC. Two servers on a host name theirs alike.
        self._sessions: dict[str, requests.Session] = {}
        self._csrf = site.get("yarn.resourcemanager.webapp.rest-csrf.custom-header") or "X-XSRF-Header"
        if not re.fullmatch(r"[A-Za-z0-9_-]+", self._csrf):
            raise ConfigError(f"{site.folder}: the CSRF header {self._csrf!r} is not a header's name")

    def _own_host(self) -> str:
        host = self._site.get("yarn.nodemanager.hostname")
        return socket.getfqdn() if host == "0.0.0.0" else host

    @cached_property
    def _trusted(self) -> str | bool:
        """The system's certificates, and not those that come with requests."""
        try:
            ssl.create_default_context(cafile=self._settings.ca_file)
        except OSError as error:
            cause = f"cannot use ca_file {self._settings.ca_file}: {error.strerror}"
            raise ColodError(cause, _TRUST_HINT) from None
        system = ssl.get_default_verify_paths()
        return self._settings.ca_file or system.cafile or system.capath or True

    def call(self, base: str, path: str, shape: type[T], xml: str | None = None, wrapper: str = "") -> T:
        """Posts the XML, if there is any. Whatever goes wrong is a ColodError that names the server.

        From version 3.5, Hadoop puts some replies under a key, the `wrapper`.
        """
        reply = self._request(base, path, xml)
        if reply.status == 401 and "negotiate" in reply.headers.get("WWW-Authenticate", "").lower():
            self._sessions[base].cookies.clear()
            reply = self._request(base, path, xml, self._kerberos.token(urlsplit(base).hostname or ""))
        _raise_unless_ok(base, reply)
        try:
            parts = msgspec.json.decode(reply.body, type=dict[str, msgspec.Raw]) if wrapper else {}
            body = parts.get(wrapper, reply.body)
            return msgspec.json.decode(body, type=shape, strict=False)  # some routes quote numbers
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            if re.match(rb"This is standby RM|Can not find any active RM|There is no active RM", reply.body):
                raise StandbyError(f"{base} is on standby") from None
            raise ColodError(f"{base} sent a malformed reply: {error}", "check the address") from None

    def _request(self, base: str, path: str, xml: str | None, login: str | None = None) -> _Reply:
        if base not in self._sessions:
            self._sessions[base] = requests.Session()
            self._sessions[base].trust_env = False  # no proxy, and no password from .netrc
        # Hadoop's server drops a connection after some errors without saying so, which would fail the next request.
        headers = {
            "Accept": "application/json",
            "User-Agent": f"colod-yarn/{__version__}",
            "Connection": "close",
        }
        headers |= {"Authorization": login} if login else {}
        headers |= {} if xml is None else {"Content-Type": "application/xml", self._csrf: "1"}
        try:
            with self._sessions[base].request(
                "GET" if xml is None else "POST",
                base + path,
                params={"user.name": self._user},
                data=xml,
                headers=headers,
                timeout=TIMEOUT,
                allow_redirects=False,
                stream=True,
                verify=self._trusted if base.startswith("https:") else True,
            ) as response:
                body = response.raw.read(_MAX_REPLY_BYTES, decode_content=True)
                return _Reply(response.status_code, response.headers, body)
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            raise _failure(base, error) from None


def _failure(base: str, error: BaseException) -> ColodError:
    """In the words of the first cause, since the later ones name objects by their addresses."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    if isinstance(error, ssl.SSLCertVerificationError):
        return ColodError(f"{base} is not trusted: {error.verify_message}", _TRUST_HINT)
    if isinstance(error, OSError | UnicodeError):
        return ColodError(f"cannot reach {base}: {getattr(error, 'strerror', None) or error}")
    cause = f"{base} does not speak HTTP ({type(error).__name__})"
    return ColodError(cause, "check the address, and yarn.http.policy")


def _own_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "yarn"


def _raise_unless_ok(base: str, reply: _Reply) -> None:
    if reply.status == 200:
        return
    if reply.status in (301, 302, 307, 308):
        try:
            active = base_url(reply.headers.get("Location"))
        except ValueError:
            active = None
        raise StandbyError(f"{base} is on standby", active)
    text = re.sub(r"<[^>]*>", " ", reply.body[:4096].decode(errors="replace"))
    said = re.search(r'"message" *: *"([^"]*)|MESSAGE: *(.*)', text)
    excerpt = " ".join((said[1] or said[2] or "" if said else text).split())[:_EXCERPT]
    if "does not have privilege" in text:  # ACLs' refusals come as errors of the server's own
        raise ForbiddenError(f"{base} refused: {excerpt}")
    if reply.status in (401, 403):
        hint = "check user, or principal and keytab, in the bridge's config"
        raise ForbiddenError(f"{base} refused the login ({reply.status}): {excerpt}", hint)
    raise (NotFoundError if reply.status == 404 else ColodError)(f"{base} answered {reply.status}: {excerpt}")
