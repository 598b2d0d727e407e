"""Prometheus and Alertmanager on loopback, and loopback receivers that keep what they are sent."""

import email
import email.policy
import json
import socketserver
import subprocess
import threading
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from tests.support.processes import PCHWATCH_HUB, free_port, wait_for
from tests.support.tools import tool


class Inbox:
    """Stands in for webhooks, Slack, PagerDuty and a mail server."""

    def __init__(self):
        self.posts, self.mails = [], []
        inbox = self

        class Http(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                inbox.posts.append((self.path, self.headers, body))
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b"ok")

        class Smtp(socketserver.StreamRequestHandler):
            def handle(self):
                self.wfile.write(b"220 ready\r\n")
                for line in self.rfile:
                    if line.startswith(b"DATA"):
                        self.wfile.write(b"354 go on\r\n")
                        text = b"".join(iter(self.rfile.readline, b".\r\n"))
                        inbox.mails.append(email.message_from_bytes(text, policy=email.policy.SMTP))
                    self.wfile.write(b"221 bye\r\n" if line.startswith(b"QUIT") else b"250 ok\r\n")

        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), each) for each in (Http, Smtp)]
        self.url = f"http://127.0.0.1:{self.servers[0].server_port}"
        self.smtp = f"127.0.0.1:{self.servers[1].server_port}"

    def at(self, path):
        return [body for where, _, body in self.posts if where == path]

    def hook(self, path):
        return {"webhook": {"url": self.url + path}}


@pytest.fixture
def inbox():
    inbox = Inbox()
    for server in inbox.servers:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield inbox
    for server in inbox.servers:
        server.shutdown()
        server.server_close()


def request(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    asked = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.urlopen(asked, timeout=30) as response:
        return response.read()


def generate_config(directory, owners):
    """Run `pchwatch-hub alertmanager` on a mapping, or on a file's bytes."""
    data = owners if isinstance(owners, bytes) else yaml.safe_dump(owners).encode()
    (directory / "owners.yaml").write_bytes(data)
    command = [PCHWATCH_HUB, "alertmanager", "owners.yaml", "-o", "alertmanager.yml"]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def start_alertmanager(spawn, directory, owners):
    """Returns its HOST:PORT. Every receiver in `owners` must be an Inbox."""
    done = generate_config(directory, owners)
    assert done.returncode == 0, done.stderr
    address = f"127.0.0.1:{free_port()}"
    spawn(
        tool("prometheus-alertmanager"),
        *(f"--config.file={directory}/alertmanager.yml", f"--storage.path={directory}/alerts"),
        *(f"--web.listen-address={address}", "--cluster.listen-address="),
    )
    wait_for(lambda: request(f"http://{address}/api/v2/status"), "Alertmanager")
    return address


class Prometheus:
    def __init__(self, spawn, directory, rules, targets, alertmanager):
        config = {
            "global": {"scrape_interval": "2s", "scrape_timeout": "2s"},
            "rule_files": [str(rules)],
            "scrape_configs": [{"job_name": "pchwatch", "static_configs": [{"targets": targets}]}],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
        }
        (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        spawn(
            tool("prometheus"),
            *(f"--config.file={directory}/prometheus.yml", f"--web.listen-address={address}"),
            *(f"--storage.tsdb.path={directory}/tsdb", "--rules.alert.resend-delay=5s"),
        )
        wait_for(lambda: sum(self.values("up")) == len(targets), "the first scrapes", 120)

    def api(self, path, **parameters):
        url = f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        return json.loads(request(url))["data"]

    def query(self, query):
        return self.api("query", query=query)["result"]

    def values(self, query):
        return [float(sample["value"][1]) for sample in self.query(query)]
