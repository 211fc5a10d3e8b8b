"""Two ResourceManagers behind HTTPS and Kerberos, with MIT's own KDC."""

import json
import os
import subprocess

import pytest

from tests.support.yarn import write_site
from tests.yarn.cluster import KEPT, OWN_SIZE, UID, USER
from tests.yarn.host import MAX_MB

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]
REALM = "COLOD.TEST"
PRINCIPAL = f"{USER}/_HOST@{REALM}"
PORTS = {"rm1": 8100, "rm2": 8200}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def start_kdc(cluster):
    folder = cluster.folder
    (folder / "krb5.conf").write_text(
        f"[libdefaults]\ndefault_realm = {REALM}\ndns_lookup_kdc = false\ndns_canonicalize_hostname = false\n"
        f'qualify_shortname = ""\nrdns = false\n[realms]\n{REALM} = {{\nkdc = 127.0.0.1:88\n'
        f"database_name = {folder}/principals\nkey_stash_file = {folder}/stash\n}}\n[logging]\nkdc = STDERR\n"
    )
    conf = str(folder / "krb5.conf")
    environment = {"PATH": "/usr/sbin:/usr/bin", "KRB5_CONFIG": conf, "KRB5_KDC_PROFILE": conf}
    run("kdb5_util", "create", "-s", "-W", "-P", "only for this test", env=environment)
    names = [f"{name}/localhost" for name in ("HTTP", USER)]
    orders = [f"addprinc -randkey {name}" for name in (*names, "stale")]
    orders += [
        f"ktadd -k {folder}/keytab {' '.join(names)}",
        f"ktadd -k {folder}/stale stale",
        "cpw -randkey stale",
    ]
    run("kadmin.local", "-p", "admin", input="\n".join(orders) + "\n", env=environment)
    for name in ("keytab", "stale"):
        os.chown(folder / name, UID, UID)
    cluster.spawn("kdc", ["/usr/sbin/krb5kdc", "-n"], env=environment)
    cluster.until(lambda: "commencing operation" in cluster.log("kdc"))
    cluster.jvm += f" -Djava.security.krb5.conf={conf}"


def make_certificate(cluster):
    """Returns the trust store as PEM, made in the way that the manual gives."""
    store = ("-keystore", cluster.folder / "store.p12", "-storepass", "secret")
    run(
        "keytool",
        "-genkeypair",
        "-keyalg",
        "RSA",
        "-dname",
        "CN=localhost",
        "-ext",
        "san=dns:localhost",
        *store,
    )
    os.chown(store[1], UID, UID)
    settings = {"location": store[1], "password": "secret", "keypassword": "secret", "type": "pkcs12"}
    for name in ("rm1", "rm2", "nm1"):
        lines = {
            f"ssl.server.{kind}store.{key}": value
            for kind in ("key", "trust")
            for key, value in settings.items()
        }
        write_site(cluster.folder / f"conf-{name}" / "ssl-server.xml", lines)
    (cluster.folder / "ca.pem").write_text(run("keytool", "-list", "-rfc", *store))
    return cluster.folder / "ca.pem"


def secure(cluster):
    keytab = cluster.folder / "keytab"
    (cluster.folder / "secret").write_text("only for this test")
    cluster.core |= {
        "hadoop.security.authentication": "kerberos",
        "hadoop.http.filter.initializers": "org.apache.hadoop.security.AuthenticationFilterInitializer",
        "hadoop.http.authentication.type": "kerberos",
        "hadoop.http.authentication.kerberos.principal": f"HTTP/localhost@{REALM}",
        "hadoop.http.authentication.kerberos.keytab": keytab,
        "hadoop.http.authentication.signature.secret.file": cluster.folder / "secret",
        "hadoop.http.authentication.token.validity": 5,
    }
    del cluster.yarn["yarn.nodemanager.aux-services"]  # the shuffle needs native code once Kerberos is on
    cluster.yarn |= {
        "yarn.http.policy": "HTTPS_ONLY",
        "yarn.resourcemanager.ha.enabled": "true",
        "yarn.resourcemanager.ha.automatic-failover.enabled": "false",
        "yarn.resourcemanager.ha.rm-ids": ",".join(PORTS),
        "yarn.resourcemanager.cluster-id": "test",
        "yarn.client.failover-sleep-max-ms": 500,
        "yarn.resourcemanager.webapp.rest-csrf.enabled": "true",
        "yarn.resourcemanager.webapp.rest-csrf.custom-header": "X-Site-Rule",
        "yarn.resourcemanager.webapp.rest-csrf.browser-useragents-regex": ".*",
        **{f"yarn.{name}manager.principal": PRINCIPAL for name in ("resource", "node")},
        **{f"yarn.{name}manager.keytab": keytab for name in ("resource", "node")},
    }
    for name, first in PORTS.items():
        cluster.yarn[f"yarn.resourcemanager.hostname.{name}"] = "localhost"
        for port, kind in enumerate(
            ("webapp.https.", "", "scheduler.", "resource-tracker.", "admin."), first
        ):
            cluster.yarn[f"yarn.resourcemanager.{kind}address.{name}"] = f"localhost:{port}"


def test_the_bridge_logs_in_over_https_and_follows_a_failover(cluster):
    start_kdc(cluster)
    trusted = f'ca_file = "{make_certificate(cluster)}"\n'
    secure(cluster)
    host = cluster.host()
    for name in PORTS:
        cluster.start_resourcemanager(name, {"yarn.resourcemanager.ha.id": name})
    host.start_nodemanager()
    host.colod.start(host.colod_config())

    environment = {
        "KRB5_CONFIG": str(cluster.folder / "krb5.conf"),
        "KRB5CCNAME": f"{cluster.folder}/tickets",
    }
    login = ["/usr/bin/kinit", "-kt", cluster.folder / "keytab", f"{USER}/localhost"]
    cluster.net.call(run, *login, env=environment, user=UID)

    def activate(name):
        cli = "org.apache.hadoop.yarn.client.cli.RMAdminCLI"
        admin = cluster.java(
            "admin", cluster.conf("admin"), cli, "-transitionToActive", "--forceactive", name, **environment
        )
        assert admin.wait(180) == 0, cluster.log("admin")

    def size(name):
        """As curl sees it, with a login of its own."""
        url = f"https://localhost:{PORTS[name]}/ws/v1/cluster/nodes/localhost:9001"
        curl = [
            "/usr/bin/curl",
            "-sSf",
            "-HAccept: application/json",
            "--negotiate",
            "-u:",
            "--cacert",
            cluster.folder / "ca.pem",
            url,
        ]
        node = json.loads(cluster.net.call(run, *curl, env=environment))["node"]
        return node["totalResource"]["memory"], node["totalResource"]["vCores"]

    def complaint(config):
        host.configure_bridge(config)
        checked = host.run("check")
        assert checked.returncode == 1, checked.stdout + checked.stderr
        return checked.stdout

    cluster.until(
        lambda: "localhost:8100 is on standby; https://localhost:8200 is on standby" in complaint(trusted)
    )
    activate("rm2")
    cluster.until(lambda: size("rm2") == OWN_SIZE)
    assert "is not trusted: self-signed certificate" in complaint("")
    assert "the Kerberos login as stale" in complaint(
        f'{trusted}principal = "stale"\nkeytab = "{cluster.folder}/stale"'
    )
    assert size("rm2") == OWN_SIZE

    # Told only of the standby, it follows the redirect.
    host.configure_bridge(f'{trusted}resourcemanagers = ["https://localhost:8100"]')
    assert "https://localhost:8200 (Hadoop 3.5.0) lets this user resize" in host.run("check").stdout

    host.configure_bridge(trusted)
    host.start_bridge()
    cluster.until(lambda: size("rm2")[0] == MAX_MB)
    cluster.kill("rm2")
    cluster.until(
        lambda: "8100 is on standby; cannot reach https://localhost:8200" in cluster.log(host.bridge)
    )
    activate("rm1")
    host.load(0.8)
    cluster.settles(lambda: size("rm1") == KEPT)
    host.load(0)
    cluster.settles(lambda: size("rm1")[0] == MAX_MB)
    assert "refused the login" not in cluster.log(host.bridge)  # though each cookie lasted only 5 s
