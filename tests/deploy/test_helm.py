"""The chart, installed into a real kube-apiserver. No pod runs there; Container runs them here."""

import contextlib
import http.client
import json
import re
import subprocess
import urllib.request

import pytest
import yaml

from pchwatch import __version__
from pchwatch.cli import make_parser
from pchwatch_hub.api import app
from tests.deploy.cluster import CHART, Cluster, Container
from tests.support import lab
from tests.support.processes import free_port, metric, pchwatch_json, wait_for
from tests.support.tools import tool

OPERATOR = "apis/monitoring.coreos.com/v1"
NETWORKING = "apis/networking.k8s.io/v1"
AWKWARD = 'O\'Neil "$(HOME)" {{ .x }} #1: <o@example.org>'
EVERYTHING = {
    "image": {"repository": "registry.example.org/farm/pchwatch", "tag": "1"},
    "imagePullSecrets": [{"name": "pull"}],
    "existingSecret": "mine",
    "links": {"runbooks": "https://wiki.example.org/docs/runbooks.md"},
    "nodeSelector": {"pool": "services"},
    "tolerations": [{"key": "services", "operator": "Exists"}],
    "podAnnotations": {"note": AWKWARD},
    "extraEnv": [{"name": "PCHWATCH_RETENTION_DAYS", "value": "7"}],
    "api": {"replicas": 3},
    "worker": {"replicas": 2, "buildbotUrl": "https://buildbot.example.org/"},
    "redis": {"persistence": {"storageClass": "fast"}},
    "ingress": {"enabled": True, "host": "hub.example.org", "tlsSecret": "tls", "className": "a"},
    "networkPolicy": {"enabled": True, "apiFrom": [{"namespaceSelector": {}}]},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "prometheusRule": {"enabled": True},
    "dashboards": {"enabled": True},
    "agent": {
        "enabled": True,
        "dirs": ["/srv/build bots", "/srv/#2"],
        "toolchainDirs": ["/usr/include"],
        "stateDir": "/var/lib/pchwatch",
        "owner": AWKWARD,
        "runAsUser": 1000670000,
    },
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


def install(cluster, namespace, values=None, release="farm"):
    """Into a namespace at the restricted level. Returns what helm printed."""
    if cluster.call(f"/api/v1/namespaces/{namespace}")[0] == 404:
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.create("/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}})
        verb = "install"
    else:
        verb = "upgrade"
    done = cluster.helm(verb, release, CHART, "-n", namespace, values=values)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusals(cluster, namespace):
    """Why Pod Security would refuse each component's pod."""
    found = {}
    for component, template in cluster.workloads(namespace).items():
        spec = template["spec"]
        if component == "redis" and "volumes" not in spec:  # its controller adds this
            spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
        pod = {"metadata": {"name": component}, "spec": spec}
        status, answer = cluster.call(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod)
        found[component] = None if status == 201 else answer["message"]
    return found


def test_defaults_install_at_the_restricted_level_and_keep_their_secrets(cluster):
    notes = install(cluster, "defaults")
    assert refusals(cluster, "defaults") == {"api": None, "worker": None, "redis": None}
    name = re.search(r"get secret (\S+) -o jsonpath='{.data.admin-token}'", notes)[1]
    before = cluster.secrets("defaults")[name]
    install(cluster, "defaults", {"api": {"replicas": 2}})
    assert cluster.secrets("defaults")[name] == before
    image = cluster.workloads("defaults")["api"]["spec"]["containers"][0]["image"]
    assert image == f"pchwatch:{__version__}"


@pytest.fixture(scope="module")
def everything(cluster):
    install(cluster, "everything", EVERYTHING)
    return lambda group, plural: cluster.list("everything", group, plural)


def test_with_everything_on_only_the_agents_host_paths_are_not_restricted(cluster, everything):
    found = refusals(cluster, "everything")
    assert re.search(r'"restricted:latest": restricted volume types \([^)]*\)$', found.pop("agent"))
    assert found == {"api": None, "worker": None, "redis": None}
    assert "farm-pchwatch" not in everything("api/v1", "secrets")


def test_every_selector_finds_one_component_and_its_port(cluster, everything):
    pods = cluster.workloads("everything")

    def component(selector):
        (name,) = [
            n for n, p in pods.items() if selector.items() <= p["metadata"]["labels"].items()
        ]
        return name

    def ports(name):
        return [port["name"] for port in pods[name]["spec"]["containers"][0].get("ports", [])]

    services = everything("api/v1", "services").values()
    for service in services:
        spec = service["spec"]
        assert [port["targetPort"] for port in spec["ports"]] == ports(component(spec["selector"]))
    monitors = everything(OPERATOR, "servicemonitors").values()
    assert len(monitors) == 2
    for monitor in monitors:
        wanted = monitor["spec"]["selector"]["matchLabels"].items()
        (service,) = [each for each in services if wanted <= each["metadata"]["labels"].items()]
        assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    allowed = {}
    for policy in everything(NETWORKING, "networkpolicies").values():
        name, rules = component(policy["spec"]["podSelector"]["matchLabels"]), policy["spec"]
        rules = rules.get("ingress", [])
        assert [port["port"] for rule in rules for port in rule["ports"]] == ports(name)
        peers = [peer.get("podSelector") for rule in rules for peer in rule["from"]]
        allowed[name] = [component(peer["matchLabels"]) if peer else "given" for peer in peers]
    assert allowed == {"api": ["given", "agent"], "worker": [], "redis": ["api", "worker"]}


def test_the_ingress_routes_all_that_people_and_agents_need_but_not_metrics(everything):
    (ingress,) = everything(NETWORKING, "ingresses").values()
    paths = ingress["spec"]["rules"][0]["http"]["paths"]
    served = {r.path for router in app.ROUTERS for r in router.routes}
    routed = {
        route
        for route in served
        for each in paths
        if route == each["path"]
        or (each["pathType"] == "Prefix" and route.startswith(each["path"].rstrip("/") + "/"))
    }
    assert served - routed == {"/metrics", "/healthz", "/readyz"}


def test_rules_and_dashboards_link_to_the_ingress_and_the_runbooks(everything, tmp_path):
    (rule,) = everything(OPERATOR, "prometheusrules").values()
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rule["spec"]))
    subprocess.run([tool("promtool"), "check", "rules", tmp_path / "rules.yaml"], check=True)
    links = rule["spec"]["groups"][0]["rules"][0]["annotations"]
    assert "https://hub.example.org/incidents/{{ $labels.incident }}" in links["incident_url"]
    assert links["runbook_url"] == "https://wiki.example.org/docs/runbooks.md#pchwatchstalepch"
    boards = everything("api/v1", "configmaps")["farm-pchwatch-dashboards"]["data"]
    hubs = [json.loads(text)["templating"]["list"][-1]["query"] for text in boards.values()]
    assert hubs == ["https://hub.example.org"] * 2


@pytest.mark.parametrize("release", ["7", "a.b", "x" * 53])
def test_any_release_name_installs(cluster, release):
    namespace = f"name-{len(release)}"
    values = {**EVERYTHING, "redis": {"persistence": {"enabled": False}}}
    install(cluster, namespace, values, release)
    assert refusals(cluster, namespace)["redis"] is None


@pytest.mark.parametrize(
    ("values", "key"),
    [
        ({"api": {"replica": 2}}, "replica"),
        ({"ingres": {}}, "ingres"),
        ({"api": {"replicas": "two"}}, "api/replicas"),
        ({"api": {"resources": {"limits": {"memory": "1 GB"}}}}, "limits/memory"),
        ({"ingress": {"enabled": "yes"}}, "ingress/enabled"),
        ({"ingress": {"enabled": True}}, "ingress.host"),
        ({"links": {"hub": "https://hub/{{ .x }}"}}, "links/hub"),
        ({"redis": {"externalUrl": "redis://:password@redis:6379"}}, "redis/externalUrl"),
        ({"redis": {"persistence": {"size": 2}}}, "persistence/size"),
        ({"serviceMonitor": {"interval": "10m"}}, "serviceMonitor/interval"),
        ({**EVERYTHING, "service": {"type": "NodePort"}}, "metricsTokenKey"),
        ({"agent": {"enabled": True}}, "agent.dirs"),
        ({"agent": {"dirs": ["builds"]}}, "agent/dirs"),
        ({"agent": {"enabled": True, "dirs": ["/srv"]}}, "agent.toolchainDirs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_value_is_refused_by_its_name(cluster, values, key):
    done = cluster.helm("install", "wrong", CHART, values=values)
    assert done.returncode != 0
    assert key in done.stderr or key.replace("/", ".") in done.stderr  # Helm 4, Helm 3


def test_the_rendered_commands_run_a_hub_that_finds_a_stale_pch(
    cluster, make_tree, spawn, tmp_path
):
    tree = make_tree()
    lab.revert(tree)
    port = free_port()
    values = {
        "api": {"listenHost": "127.0.0.1", "port": port},
        "redis": {"port": free_port()},
        "agent": {
            "enabled": True,
            "port": free_port(),
            "tokenSecret": "nodes",
            "owner": AWKWARD,
            "dirs": [str(tree.out)],
            "toolchainDirs": ["/usr"],
        },
    }
    notes = install(cluster, "running", values)

    def run(component, *more):
        container = Container(cluster, "running", component, tmp_path)
        spawn(*container.command, *more, env=container.env)
        probe = "readinessProbe" if "readinessProbe" in container.spec else "startupProbe"
        wait_for(lambda: container.passes(probe), component)
        return container

    tool("redis-server")
    assert not Container(cluster, "running", "worker", tmp_path).passes("readinessProbe")
    run("redis", "--bind", "127.0.0.1")
    api = run("api")
    assert api.passes("startupProbe") and api.passes("livenessProbe")
    run("worker")
    add_token = re.search(r"-api -- (.*)", notes)[1].replace("WORKER", "node-1").split()
    token = subprocess.check_output(add_token, env=api.env, text=True)
    secret = {"metadata": {"name": "nodes"}, "stringData": {"node-1": token}}
    cluster.create("/api/v1/namespaces/running/secrets", secret)
    assert run("agent").passes("livenessProbe")

    url = f"http://127.0.0.1:{port}"
    stale = {"worker": "node-1", "bot_owner": AWKWARD, "verdict": "stale"}
    wait_for(lambda: metric(f"{url}/metrics", "pchwatch_pchs", **stale) == 1, "the verdict")
    admin = cluster.secrets("running")["farm-pchwatch"]["admin-token"]
    status, _ = pchwatch_json("status", "--hub", url, env={"PCHWATCH_TOKEN": admin})
    assert status == 1


def test_an_external_redis_needs_no_password(cluster, spawn, tmp_path):
    redis_port, port = free_port(), free_port()
    values = {
        "api": {"listenHost": "127.0.0.1", "port": port},
        "redis": {"externalUrl": f"redis://127.0.0.1:{redis_port}/2"},
    }
    install(cluster, "external", values)
    assert set(cluster.workloads("external")) == {"api", "worker"}
    spawn(tool("redis-server"), "--bind", "127.0.0.1", "--port", redis_port, "--dir", tmp_path)
    api = Container(cluster, "external", "api", tmp_path)
    spawn(*api.command, env=api.env)
    wait_for(lambda: api.passes("readinessProbe"), "the API")
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        assert b"pchwatch_hub_redis_up 1" in response.read()


@pytest.mark.parametrize(
    ("values", "is_open"),
    [
        ({}, False),
        ({"existingSecret": "own", "metricsTokenKey": "scrape"}, False),
        ({"existingSecret": "own"}, True),
    ],
)
def test_the_service_monitor_can_scrape_from_another_pod(cluster, spawn, tmp_path, values, is_open):
    redis_port, port, namespace = free_port(), free_port(), f"scraped-{len(values)}"
    values = values | {
        "api": {"listenHost": "127.0.0.1", "port": port},
        "redis": {"externalUrl": f"redis://127.0.0.1:{redis_port}/0"},
        "serviceMonitor": {"enabled": True},
    }
    install(cluster, namespace, values)
    own = {"metadata": {"name": "own"}, "stringData": {"admin-token": "a" * 20, "scrape": "b" * 20}}
    cluster.create(f"/api/v1/namespaces/{namespace}/secrets", own)
    spawn(tool("redis-server"), "--bind", "127.0.0.1", "--port", redis_port, "--dir", tmp_path)
    api = Container(cluster, namespace, "api", tmp_path)
    spawn(*api.command, env=api.env)
    wait_for(lambda: api.passes("readinessProbe"), "the API")

    def status(**headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/metrics", headers={"Host": "192.0.2.7", **headers})
            return connection.getresponse().status

    (monitor,) = cluster.list(namespace, OPERATOR, "servicemonitors").values()
    assert status() == (200 if is_open else 401)
    if not is_open:
        named = monitor["spec"]["endpoints"][0]["authorization"]["credentials"]
        token = cluster.secrets(namespace)[named["name"]][named["key"]]
        assert status(Authorization=f"Bearer {token}") == 200


def test_the_manuals_examples_are_accepted(cluster):
    manual = (CHART.parents[1] / "docs/deployment.md").read_text()
    values, pod = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL))
    install(cluster, "manual", values)
    cluster.create("/api/v1/namespaces/manual/pods?dryRun=All&fieldValidation=Strict", pod)
    command = pod["spec"]["containers"][1]["command"]
    assert make_parser(["watch"]).parse_args(command[1:]).repair is True
