"""A kubeconfig means to the tracker what it means to kubectl."""

import base64
import json
import os
import ssl
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection import credentials, kubeconfig, plugin
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.connection.session import Session
from jobtracker.config.outbound import proxy_for
from jobtracker.config.pipeline import Receiver
from jobtracker.notify.senders import send
from tests.support.kubeconfigs import write_kubeconfig
from tests.support.lab import eventually
from tests.support.receivers import Portal
from tests.support.tunnel import ForwardProxy

VERSION = "client.authentication.k8s.io/v1"
# For tests that only log in, and make no call.
UNUSED = {"server": "http://127.0.0.1"}


def encoded(data):
    return base64.b64encode(data).decode()


def authorization(session):
    return session.log_in().headers.get("Authorization")


def exec_user(folder, script, status, **settings):
    """Its plugin runs `script`, and then prints `status`."""
    (folder / "answer").write_text(json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status}))
    (folder / "login").write_text(f"#!/bin/sh\n{script}\ncat answer\n")
    (folder / "login").chmod(0o755)
    return {"exec": {"apiVersion": VERSION, "command": "./login"} | settings}


@contextmanager
def serving(answer, tls=None):
    """Yields the port of a server that sends what `answer(request)` returns, as JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, reply = answer(self)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.mark.slow
def test_a_plugin_that_waits_is_named_holds_up_one_call_and_is_ended(lab, monkeypatch):
    monkeypatch.setattr(credentials, "PATIENCE_SECONDS", 0.2)
    script = "echo $$ >> runs; until [ -e browser ]; do sleep 0.05; done"
    write_kubeconfig(lab.kubeconfig, UNUSED, exec_user(lab.folder, script, {"token": "late"}))

    def logs_in():
        try:
            return authorization(Session(None, None))
        except BlockedError as error:
            assert "plugin login has not answered" in str(error) and error.outage

    assert [logs_in(), logs_in(), logs_in()] == [None] * 3
    lab.write("browser", "")
    assert eventually(logs_in) == "Bearer late"
    assert len((lab.folder / "runs").read_text().split()) == 1

    monkeypatch.setattr(plugin, "LONGEST_RUN_SECONDS", 0.3)
    write_kubeconfig(lab.kubeconfig, UNUSED, exec_user(lab.folder, "echo $$ >> runs; sleep 600", {}, args=["again"]))
    runs = eventually(lambda: not logs_in() and len(found := (lab.folder / "runs").read_text().split()) > 2 and found)
    assert not Path(f"/proc/{runs[1]}").exists()


def test_a_short_lived_token_is_used_until_it_expires_or_is_refused(lab, monkeypatch):
    now = time.time()
    status = {"token": "brief", "expirationTimestamp": datetime.fromtimestamp(now + 240, UTC).isoformat()}
    write_kubeconfig(lab.kubeconfig, UNUSED, exec_user(lab.folder, "printf . >> runs", status))
    session = Session(None, None)
    for later, runs in ((0, "."), (2, "."), (239, "."), (241, ".."), (242, "..")):
        monkeypatch.setattr(time, "time", lambda later=later: now + later)
        assert (authorization(session), (lab.folder / "runs").read_text()) == ("Bearer brief", runs)
    session.discard(session.log_in())
    assert (authorization(session), (lab.folder / "runs").read_text()) == ("Bearer brief", "...")


@pytest.mark.parametrize(
    ("user", "said"),
    [
        ({"exec": {"apiVersion": VERSION, "command": "./absent", "installHint": "Ask IT"}}, "absent cannot .* Ask IT"),
        ({"exec": {"apiVersion": VERSION, "command": "echo", "args": ["hunter2"]}}, "printed no ExecCredential"),
        ({"exec": {"apiVersion": VERSION, "command": "true", "interactiveMode": "Always"}}, "needs a terminal"),
        ({"exec": {"command": "true"}}, "apiVersion"),
        ({"token": "hunter2\nmore"}, "line break"),
        ({"tokenFile": "absent"}, "No such file"),
        ({"as-groups": ["staff"]}, "without `as`"),
        ({"auth-provider": {"name": "azure"}}, "`exec` plugin instead"),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": "hunter2"}}}, "Log in again"),
        ({"client-certificate-data": encoded(b"hunter2")}, "unencrypted PEM"),
    ],
)
def test_a_user_that_cannot_log_in_gets_the_cause_and_no_secret(lab, user, said):
    write_kubeconfig(lab.kubeconfig, {"server": "https://127.0.0.1"}, user)
    with pytest.raises(BlockedError, match=said) as raised:
        Session(None, None).log_in()
    assert "hunter2" not in str(raised.value)


def test_a_password_and_the_gcp_provider_are_sent(lab):
    gcp = {"auth-provider": {"name": "gcp", "config": {"access-token": "g", "expiry": "2200-01-01T00:00:00Z"}}}
    for user, header in (({"username": "a", "password": "b"}, f"Basic {encoded(b'a:b')}"), (gcp, "Bearer g")):
        write_kubeconfig(lab.kubeconfig, UNUSED, user)
        assert authorization(Session(None, None)) == header


def jwt(expiry):
    return f"e30.{encoded(json.dumps({'exp': int(expiry)}).encode()).rstrip('=')}.c2ln"


@pytest.mark.parametrize("writable", [True, False])
def test_each_oidc_refresh_token_is_used_once_and_the_next_is_saved(lab, monkeypatch, caplog, writable):
    used, now = [], time.time()

    def provider(request):
        if request.command == "GET":
            return 200, {"token_endpoint": f"http://{request.headers['Host']}/token"}
        assert request.headers["Authorization"] == f"Basic {encoded(b'kubectl:shh')}"
        used.extend(parse_qs(request.rfile.read(int(request.headers["Content-Length"])).decode())["refresh_token"])
        return 200, {"id_token": jwt(time.time() + 120), "refresh_token": f"r{len(used)}"}

    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    if not writable:
        monkeypatch.setattr(tempfile, "mkstemp", refuse)
    with serving(provider) as port:
        settings = {"idp-issuer-url": f"http://127.0.0.1:{port}", "client-id": "kubectl", "client-secret": "shh"}
        settings |= {"id-token": jwt(now + 120), "refresh-token": "r0"}
        real = write_kubeconfig(lab.folder / "real", UNUSED, {"auth-provider": {"name": "oidc", "config": settings}})
        real.chmod(0o640)
        lab.kubeconfig.symlink_to(real)
        first = Session(None, None)
        for later, issued in ((0, 0), (200, 200), (210, 200), (400, 400)):
            monkeypatch.setattr(time, "time", lambda later=later: now + later)
            assert authorization(Session(None, None)) == authorization(first) == f"Bearer {jwt(now + issued + 120)}"
    assert used == ["r0", "r1"]
    saved = yaml.safe_load(real.read_text())["users"][0]["user"]["auth-provider"]["config"]
    assert saved == settings | ({"id-token": jwt(now + 520), "refresh-token": "r2"} if writable else {})
    assert lab.kubeconfig.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert ("cannot be saved" in caplog.text) != writable


def test_several_files_merge_as_for_kubectl_and_a_token_s_file_is_read_again(lab, monkeypatch):
    (lab.folder / "users").mkdir()
    token = lab.write("users/token", "first\n")
    users = lab.write("users/config", "current-context: ''\nusers: [{name: test, user: {tokenFile: token}}]")
    last = lab.write("last", "current-context: other")
    write_kubeconfig(lab.kubeconfig, UNUSED, {"token": "shadowed"}, "mine")
    files = (lab.write("empty", ""), lab.folder / "absent", "", users, lab.kubeconfig, last)
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, files)))
    session = Session(None, None)
    assert (session.namespace, authorization(session)) == ("mine", "Bearer first")
    assert kubeconfig.configured_namespace(None) == "mine"
    token.write_text("second\n")
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert authorization(session) == "Bearer second"
    with pytest.raises(BlockedError, match="no context called 'other'"):
        Session(None, "other")


def test_in_a_pod_its_service_account_is_used(lab, monkeypatch):
    for name, content in {"token": "own", "namespace": "lab\n", "ca.crt": issue("root")[0]}.items():
        lab.write(name, content)
    monkeypatch.setattr(kubeconfig, "_SERVICE_ACCOUNT", lab.folder)
    monkeypatch.delenv("KUBECONFIG")
    for name, value in {"HOME": lab.folder, "KUBERNETES_SERVICE_HOST": "::1", "KUBERNETES_SERVICE_PORT": 443}.items():
        monkeypatch.setenv(name, str(value))
    session = Session(None, None)
    assert (session.target, authorization(session)) == ("https://[::1]:443 namespace lab", "Bearer own")


def issue(name, issuer=None):
    """A certificate and its key, without the key identifiers that strict X.509 demands."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    signer = serialization.load_pem_private_key(issuer[1], None) if issuer else key
    above = x509.load_pem_x509_certificate(issuer[0]).subject if issuer else subject
    extension = x509.SubjectAlternativeName([x509.DNSName(name)]) if issuer else x509.BasicConstraints(True, None)
    builder = x509.CertificateBuilder(above, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    pem = serialization.Encoding.PEM
    return (
        builder.add_extension(extension, critical=False).sign(signer, hashes.SHA256()).public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


@pytest.mark.parametrize("source", ["in place", "files", "plugin"])
def test_older_certificates_are_accepted_still_verified_and_need_no_temporary_folder(lab, monkeypatch, source):
    monkeypatch.setattr(tempfile, "tempdir", str(lab.folder / "cleaned"))
    root = issue("root")
    certificate, key = issue("ada", root)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(lab.write("server.pem", b"".join(issue("api.test", root))))
    tls.load_verify_locations(lab.write("ca.pem", root[0]))
    tls.verify_mode = ssl.CERT_REQUIRED
    status = {"clientCertificateData": certificate.decode(), "clientKeyData": key.decode()}
    asked = {"provideClusterInfo": True, "env": [{"name": "TO", "value": "told"}]}
    user = {
        "in place": {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)},
        "files": {"client-certificate": lab.write("crt", certificate).name, "client-key": lab.write("key", key).name},
        "plugin": exec_user(lab.folder, 'echo "$KUBERNETES_EXEC_INFO" > $TO', status, **asked),
    }[source]
    with serving(lambda request: (200, {"gitVersion": request.request.getpeercert()["subject"][0][0][1]}), tls) as port:
        cluster = {"server": f"https://127.0.0.1:{port}", "tls-server-name": "api.test"}

        def caller(**changes):
            write_kubeconfig(lab.kubeconfig, cluster | {"certificate-authority": "ca.pem"} | changes, user)
            return Api(None, None).version()

        assert caller() == "ada"
        if source == "plugin":
            told = json.loads((lab.folder / "told").read_text())["spec"]
            assert told == {"interactive": False, "cluster": cluster | {"certificate-authority-data": encoded(root[0])}}
        for wrong in ({"tls-server-name": "other.test"}, {"certificate-authority-data": encoded(issue("root")[0])}):
            with pytest.raises(BlockedError, match="certificate verify failed"):
                caller(**wrong)
        with pytest.warns(match="Unverified"):
            assert caller(**{"certificate-authority": "", "insecure-skip-tls-verify": True}) == "ada"


def test_impersonation_gives_only_the_other_user_s_rights(lab, tenant):
    rule = {"apiGroups": ["", "authentication.k8s.io"], "resources": ["*"], "verbs": ["impersonate"]}
    name, rbac = tenant.namespace, "rbac.authorization.k8s.io"
    tenant.create("clusterroles", {"metadata": {"name": name}, "rules": [rule]})
    binding = {"metadata": {"name": name}, "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name}}
    subject = {"kind": "ServiceAccount", "name": "jobtracker", "namespace": name}
    tenant.create("clusterrolebindings", binding | {"subjects": [subject]})
    binding["roleRef"] |= {"kind": "Role", "name": "jobtracker"}
    tenant.create("rolebindings", binding | {"subjects": [{"apiGroup": rbac, "kind": "Group", "name": "lab"}]})
    user = {"token": tenant.token, "as": "zoë", "as-uid": "7", "as-user-extra": {"example.org/team": ["a", "b"]}}

    def answer(*groups):
        tenant.write_kubeconfig(lab.kubeconfig, user=user | {"as-groups": groups})
        try:
            return Api(None, None).list_all("jobs")[0]
        except ApiError as error:
            return error.message

    eventually(lambda: answer("guests", "lab") == [], answer)
    assert 'User "zoë" cannot list' in answer("guests")
    with pytest.raises(ApiError, match='User "zoë" cannot'):
        Api(None, None).websocket("pods", "any/exec", [], "v4.channel.k8s.io", 30)
    headers = credentials.impersonation(kubeconfig.read_context(None).user)
    assert {("Impersonate-Uid", "7"), ("Impersonate-Extra-example.org%2Fteam", "b")} < set(headers)


@pytest.fixture
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.own_nodes
@pytest.mark.parametrize("named_by", ["HTTPS_PROXY", "proxy-url"])
def test_calls_and_websockets_go_through_the_proxy(cluster, no_proxies, monkeypatch, named_by):
    tenant = cluster.tenant
    with closing(ForwardProxy(urlsplit(tenant.server).port)) as proxy:
        settings = {"server": "https://api.invalid", "tls-server-name": "127.0.0.1"}
        if named_by == "proxy-url":
            settings["proxy-url"] = f"http://me:p%40ss@{proxy.address}"
            monkeypatch.setenv("NO_PROXY", "*")
        else:
            monkeypatch.setenv("HTTPS_PROXY", f"me:p%40ss@{proxy.address}")
        settings["certificate-authority"] = tenant.authority
        write_kubeconfig(cluster.kubeconfig, settings, {"token": tenant.token}, tenant.namespace)
        with closing(Api(None, None)) as api:
            assert api.get("jobs", "absent") is None
            with pytest.raises(ApiError, match="absent"):
                api.websocket("pods", "absent/exec", [], "v4.channel.k8s.io", 30)
    assert [head.split()[:2] for head in proxy.heads] == [["CONNECT", "api.invalid:443"]] * 2
    assert all(encoded(b"me:p@ss") in head and tenant.token not in head for head in proxy.heads)


def test_a_receiver_is_reached_through_the_proxy_unless_it_is_exempt(no_proxies, monkeypatch):
    with closing(Portal()) as portal, closing(ForwardProxy(portal.port)) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://{proxy.address}")
        for url in ("http://me:pw@portal.invalid/jobs", portal.url):
            send(Receiver(url=url), {"delivery_id": "1"})
    assert [call.path for call in portal.calls] == ["http://portal.invalid/jobs", "/"] and len(proxy.heads) == 1
    assert portal.calls[0].headers["authorization"] == f"Basic {encoded(b'me:pw')}"
    monkeypatch.setenv("NO_PROXY", ".lab.invalid, 192.0.2.0/24,one.invalid:81")
    direct = ("http://a.lab.invalid", "http://192.0.2.7:80", "http://u:p@one.invalid:81", "https://x.invalid")
    assert not any(map(proxy_for, (*direct, "http://localhost", "http://[::1]:80")))
    assert all(map(proxy_for, ("http://biolab.invalid", "http://one.invalid")))
