"""Makes HTTP Negotiate tokens."""

import base64

from colod.errors import ColodError


class Kerberos:
    """With a keytab, the library gets and renews tickets itself. Without one, it uses the user's ticket cache."""

    def __init__(self, principal: str | None, keytab: str | None) -> None:
        self._principal = principal
        self._keytab = keytab

    def token(self, host: str) -> str:
        """The value of an Authorization header for the web server on this host."""
        try:
            import gssapi
            from gssapi.raw.misc import GSSError
        except ImportError:
            hint = "install the package python3-gssapi, or else gssapi with pip"
            raise ColodError("a Kerberos login needs Python's gssapi module", hint) from None
        store: dict[str | bytes, str | bytes] | None = (
            {"client_keytab": self._keytab, "ccache": "MEMORY:colod"} if self._keytab else None
        )
        kerberos = gssapi.MechType.kerberos
        try:
            name = gssapi.Name(self._principal, gssapi.NameType.user) if self._principal else None
            login = gssapi.Credentials(name=name, usage="initiate", mechs=[kerberos], store=store)
            server = gssapi.Name(f"HTTP@{host}", gssapi.NameType.hostbased_service)
            context = gssapi.SecurityContext(name=server, creds=login, mech=kerberos, usage="initiate")
            return "Negotiate " + base64.b64encode(context.step() or b"").decode()
        except GSSError as error:
            who = f"{self._principal or 'the default principal'} from {self._keytab or 'the ticket cache'}"
            hint = "set principal and keytab in the bridge's config"
            raise ColodError(f"the Kerberos login as {who} failed: {error}", hint) from None
