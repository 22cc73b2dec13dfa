"""Run a kubeconfig's `exec` credential plugin. The client library's runner would wait for it for ever."""

import atexit
import base64
import json
import math
import os
import signal
import subprocess
from contextlib import suppress
from datetime import datetime

from jobtracker.backends.kubernetes.connection.credentials import Credential, SlowSourceError, bearer
from jobtracker.backends.kubernetes.connection.kubeconfig import Context
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.json import Json

# Long enough for a person to log in.
LONGEST_RUN_SECONDS = 180.0
_CLUSTER_FIELDS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")


class Plugin:
    def __init__(self, context: Context) -> None:
        self._cluster, self._folder = context.cluster, context.user.file.parent
        self._settings: Json = context.user.fields["exec"]
        if not self._settings.get("command") or not self._settings.get("apiVersion"):
            raise TrackerError("the kubeconfig's `exec` needs a `command` and an `apiVersion`. Add them")
        self.name = os.path.basename(self._settings["command"])
        self.interactive = self._settings.get("interactiveMode") != "Never" and _is_in_foreground()

    def fetch(self) -> Credential:
        """Run the plugin, and parse the ExecCredential that it prints."""
        if self._settings.get("interactiveMode") == "Always" and not self.interactive:
            raise self._failure("needs a terminal. Give a reconciler a service account's token instead")
        output = self._run()
        # What it printed may be a secret, so no error repeats it.
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            reply = json.loads(output)
            status, version = reply["status"], self._settings["apiVersion"]
            if reply["apiVersion"] != version:
                raise self._failure(f"does not answer in {version}. Correct the kubeconfig's `exec.apiVersion`")
            token, certificate, expiry = map(status.get, ("token", "clientCertificateData", "expirationTimestamp"))
            if token or certificate:
                return Credential(
                    bearer(token) if token else None,
                    (certificate.encode(), status["clientKeyData"].encode()) if certificate else None,
                    datetime.fromisoformat(expiry).timestamp() if expiry else math.inf,
                )
        raise self._failure("printed no ExecCredential with a token, or with a certificate and its key")

    def _run(self) -> bytes:
        settings = self._settings
        environment = os.environ | {item["name"]: str(item["value"]) for item in settings.get("env") or ()}
        try:
            process = subprocess.Popen(
                [settings["command"], *map(str, settings.get("args") or ())],
                cwd=self._folder,
                env=environment | {"KUBERNETES_EXEC_INFO": json.dumps(self._request())},
                stdin=None if self.interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if self.interactive else subprocess.PIPE,
                start_new_session=not self.interactive,
            )
        except OSError as error:
            remedy = settings.get("installHint") or "Install it on the reconciler's PATH"
            raise self._failure(f"cannot be started: {error.strerror}. {remedy}") from None

        def kill() -> None:
            with suppress(OSError):
                if self.interactive:
                    process.kill()
                else:
                    os.killpg(process.pid, signal.SIGKILL)

        # A plugin that outlived us would keep the port on which the next one must listen for the browser's redirect.
        atexit.register(kill)
        with process:
            try:
                output, stderr = process.communicate(timeout=LONGEST_RUN_SECONDS)
            except subprocess.TimeoutExpired:
                kill()
                raise SlowSourceError(self.name) from None
            finally:
                atexit.unregister(kill)
        if process.returncode:
            said = (stderr or b"").decode(errors="replace")
            raise self._failure(f"exited with {process.returncode}. {said}")
        return output

    def _request(self) -> Json:
        spec: Json = {"interactive": self.interactive}
        if self._settings.get("provideClusterInfo"):
            fields = self._cluster.fields
            spec["cluster"] = {key: fields[key] for key in _CLUSTER_FIELDS if key in fields}
            if authority := self._cluster.content("certificate-authority"):
                spec["cluster"]["certificate-authority-data"] = base64.b64encode(authority).decode()
            for extension in fields.get("extensions") or ():
                if extension["name"] == "client.authentication.k8s.io/exec":
                    spec["cluster"]["config"] = extension["extension"]
        return {"apiVersion": self._settings["apiVersion"], "kind": "ExecCredential", "spec": spec}

    def _failure(self, cause: str) -> TrackerError:
        return TrackerError(f"the credential plugin failed: {self.name} {' '.join(cause.split())[:300].rstrip('.')}")


def _is_in_foreground() -> bool:
    """Reading from the terminal in the background would stop this whole process group."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
