"""A real kube-apiserver on loopback, and a stand-in for the kubelet that runs its containers."""

import base64
import json
import os
import re
import ssl
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import yaml

from tests.support.processes import Process, free_port, wait_for
from tests.support.tools import tool

CHART = Path(__file__).parents[2] / "helm/pchwatch"
_TOKEN = "test-admin"
_OPERATOR = "monitoring.coreos.com"


class Cluster:
    def __init__(self, directory):
        self.directory = directory
        self.url = f"https://127.0.0.1:{free_port()}"
        self._processes = []

    def start(self):
        here, etcd, peer = self.directory, *(f"http://127.0.0.1:{free_port()}" for _ in range(2))
        key = here / "accounts.key"
        subprocess.run([tool("openssl"), "genrsa", "-out", key], check=True, capture_output=True)
        (here / "tokens.csv").write_text(f"{_TOKEN},admin,1,system:masters\n")
        self._spawn(
            tool("etcd"),
            *(f"--data-dir={here}/etcd", "--unsafe-no-fsync", f"--initial-cluster=default={peer}"),
            *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
        )
        self._spawn(
            tool("kube-apiserver"),
            *(f"--etcd-servers={etcd}", f"--cert-dir={here}", f"--secure-port={self.url[18:]}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"),
            *(f"--token-auth-file={here}/tokens.csv", "--authorization-mode=RBAC"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            f"--service-account-issuer={self.url}",
            "--disable-admission-plugins=ServiceAccount",  # no controller makes the accounts
        )
        wait_for(lambda: self.call("/api/v1/namespaces/default")[0] == 200, "the API server", 180)
        self._write_kubeconfig()
        for kind in ("ServiceMonitor", "PrometheusRule"):
            self._define(kind)

    def stop(self):
        for process in reversed(self._processes):
            process.kill()

    def call(self, path, body=None):
        """GET, or POST with a body. Returns the status and the answer."""
        headers = {"Authorization": f"Bearer {_TOKEN}", "Content-Type": "application/json"}
        request = urllib.request.Request(
            self.url + path, body and json.dumps(body).encode(), headers
        )
        trust = ssl.create_default_context(cafile=self.directory / "apiserver.crt")
        try:
            response = urllib.request.urlopen(request, timeout=60, context=trust)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.load(response) if is_json else response.read()

    def create(self, path, body):
        status, answer = self.call(path, body)
        assert status == 201, answer

    def list(self, namespace, group, plural):
        _, answer = self.call(f"/{group}/namespaces/{namespace}/{plural}")
        return {item["metadata"]["name"]: item for item in answer["items"]}

    def secrets(self, namespace):
        return {
            name: {key: base64.b64decode(text).decode() for key, text in secret["data"].items()}
            for name, secret in self.list(namespace, "api/v1", "secrets").items()
        }

    def workloads(self, namespace):
        """Each pod template, by its component."""
        templates = [
            each["spec"]["template"]
            for plural in ("deployments", "statefulsets", "daemonsets")
            for each in self.list(namespace, "apis/apps/v1", plural).values()
        ]
        return {t["metadata"]["labels"]["app.kubernetes.io/component"]: t for t in templates}

    def helm(self, *arguments, values=None):
        home = str(self.directory / "helm")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("HELM_", "KUBE"))}
        environment |= {f"HELM_{name}_HOME": home for name in ("CACHE", "CONFIG", "DATA")}
        return subprocess.run(
            [tool("helm"), "--kubeconfig", self.directory / "kubeconfig", *arguments, "-f", "-"],
            input=yaml.safe_dump(values or {}),
            capture_output=True,
            text=True,
            env=environment,
        )

    def _write_kubeconfig(self):
        server = {"server": self.url, "certificate-authority": f"{self.directory}/apiserver.crt"}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": _TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.directory / "kubeconfig").touch(0o600)
        (self.directory / "kubeconfig").write_text(yaml.safe_dump(config))

    def _define(self, kind):
        """The Prometheus Operator's kind, without its schema."""
        plural = kind.lower() + "s"
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True}
        spec = {
            "group": _OPERATOR,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{**version, "schema": {"openAPIV3Schema": anything}}],
        }
        definition = {"metadata": {"name": f"{plural}.{_OPERATOR}"}, "spec": spec}
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        wait_for(lambda: self.call(f"/apis/{_OPERATOR}/v1/{plural}")[0] == 200, plural)

    def _spawn(self, *command):
        self._processes.append(Process(command, self.directory / f"{Path(command[0]).name}.log"))


class Container:
    """A pod's container as a command for this machine.

    Only what the cluster itself supplies is put in: secrets, the pod's fields, loopback for a
    Service's name, and a scratch directory for each volume that is not the node's own.
    """

    def __init__(self, cluster, namespace, component, scratch, node="node-1"):
        pod = cluster.workloads(namespace)[component]["spec"]
        (self.spec,) = pod["containers"]
        self._services = cluster.list(namespace, "api/v1", "services")
        self._secrets = cluster.secrets(namespace)
        self._fields = {"spec.nodeName": node, "status.podIP": "127.0.0.1"}
        self._mounts, self.env = {}, {}
        volumes = {volume["name"]: volume for volume in pod.get("volumes", [])}
        for mount in self.spec["volumeMounts"]:
            volume = volumes.get(mount["name"], {})
            if "hostPath" in volume:
                assert volume["hostPath"]["path"] == mount["mountPath"]
            elif mount["mountPath"] != "/tmp":
                self._mounts[mount["mountPath"]] = scratch / f"{component}-{mount['name']}"
        for variable in self.spec["env"]:
            if (value := self._value(variable)) is not None:
                self.env[variable["name"]] = value
        for mount in self.spec["volumeMounts"]:
            if secret := volumes.get(mount["name"], {}).get("secret"):
                text = self._secrets[secret["secretName"]][self._expand(mount["subPathExpr"])]
                self._mounts[mount["mountPath"]].write_text(text)
            elif mount["mountPath"] in self._mounts:
                self._mounts[mount["mountPath"]].mkdir(exist_ok=True)
        self.command = [self._expand(w) for w in self.spec["command"] + self.spec.get("args", [])]
        self.env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def passes(self, probe_name):
        probe = self.spec[probe_name]
        if "exec" in probe:
            command = probe["exec"]["command"]
            return subprocess.run(command, env=self.env, capture_output=True).returncode == 0
        ports = {port["name"]: port["containerPort"] for port in self.spec["ports"]}
        url = f"http://127.0.0.1:{ports[probe['httpGet']['port']]}{probe['httpGet']['path']}"
        with urllib.request.urlopen(url, timeout=10) as response:
            return response.status == 200

    def _value(self, variable):
        source = variable.get("valueFrom", {})
        if field := source.get("fieldRef"):
            return self._fields[field["fieldPath"]]
        if reference := source.get("secretKeyRef"):
            secret = self._secrets[reference["name"]]
            key = reference["key"]
            return secret.get(key) if reference.get("optional") else secret[key]
        return self._expand(variable["value"])

    def _expand(self, text):
        text = re.sub(
            r"\$\$|\$\((\w+)\)", lambda m: self.env.get(m[1], m[0]) if m[1] else "$", text
        )
        for name, service in self._services.items():
            port = service["spec"]["ports"][0]["port"]
            text = text.replace(f"//{name}:{port}", f"//127.0.0.1:{port}")
        return str(self._mounts.get(text, text))
