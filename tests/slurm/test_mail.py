"""`--mail-type` and `--mail-user`, down to a mail server."""

import socketserver
import threading

import pytest

from tests.support.lab import eventually


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        recipients = []
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"RCPT"):
                recipients.append(line.decode().partition("<")[2].partition(">")[0])
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.mails.append((recipients, b"".join(iter(self.rfile.readline, b".\r\n")).decode()))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


@pytest.fixture
def mail_server():
    with socketserver.TCPServer(("127.0.0.1", 0), Smtp) as server:
        server.mails = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.heavy
@pytest.mark.parametrize("user", ["ann+jobs@lab.example", "ann+jobs"])
def test_a_failure_is_mailed_to_the_address_that_the_script_gives(slurm, mail_server, user):
    server = f"127.0.0.1:{mail_server.server_address[1]}"
    url = f"mailto://{server}?mode=insecure&from=jobs@lab.example&to={{params.mail_user}}"
    mail = {"mail": {"FAIL": ["failed"]}, "mail_domain": "lab.example"}
    slurm.lab.configure(notify={"failed": {"url": url, "on": ["FAILED"]}}, slurm=mail)
    header = f"#SBATCH --mail-type=FAIL --mail-user={user} -J fit\n"
    slurm.lab.ended(slurm.sbatch(f"{header}true"))
    slurm.sbatch(f"{header}false")
    ((recipients, text),) = eventually(lambda: mail_server.mails)
    assert recipients == ["ann+jobs@lab.example"]
    assert "Job 2 (fit): FAILED" in text.replace("_", " ").replace("=28", "(").replace("=29", ")").replace("=3A", ":")
