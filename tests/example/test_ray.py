"""Two replicas on a local Ray cluster, with a real PostgreSQL. It needs the `ray` group:

UV_PROJECT_ENVIRONMENT=.venv-ray uv run --frozen --group ray pytest tests/example/test_ray.py
"""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import platformdirs
import psutil
import pytest

from example.driving import ASKER, GUARD, ROOT, Client, eventually, writing
from support.postgres import postgres_server, postgres_url  # noqa: F401

pytestmark = [
    pytest.mark.skipif(
        importlib.util.find_spec("ray") is None, reason="Ray is not installed (the `ray` group)"
    ),
    pytest.mark.timeout(400),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:ray"),
]


@pytest.fixture
def loopback_only(monkeypatch, tmp_path):
    """Ray reads these when it is imported, and its processes inherit them."""
    cache = os.environ.get("MODHOST_CACHE") or platformdirs.user_cache_dir("modhost")
    # Without this file Ray asks the clouds' metadata addresses, even with usage stats off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    for name, value in {
        "HOME": tmp_path,
        "MODHOST_CACHE": cache,
        "PYTHONPATH": ROOT,
        "RAY_USAGE_STATS_ENABLED": 0,
        # On any system, 0 makes 127.0.0.1 the node's address, with no look at the route to 8.8.8.8.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
        # Otherwise `uv run` makes Ray copy the project and build an environment for each worker.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": 0,
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.syspath_prepend(ROOT)


@pytest.fixture
def cluster(loopback_only):
    """Yields the cluster's address and the URL of its HTTP proxy."""
    import ray
    from ray import serve

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # A short path, since Ray puts its sockets there.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        try:
            context = ray.init(
                address="local",
                num_cpus=4,
                num_gpus=0,
                resources={"TPU": 0},  # Left to find TPUs, Ray may ask Google's metadata server.
                include_dashboard=False,
                object_store_memory=100 << 20,
                _node_ip_address="127.0.0.1",
                _temp_dir=folder,
            )
            serve.start(http_options={"host": "127.0.0.1", "port": port})
            yield context.address_info["gcs_address"], f"http://127.0.0.1:{port}"
            serve.shutdown()
        finally:
            ray.shutdown()


def replica_of(client):
    with suppress(httpx.TransportError):
        return client.get("/mods").headers.get("X-Replica")


def kill(replica):
    import ray

    [actor] = [each for each in ray.util.list_named_actors(True) if replica in each["name"]]
    ray.kill(ray.get_actor(**actor))


def test_a_tenant_keeps_its_guard_and_data_when_its_replica_dies(request, tmp_path):
    # Each replica opens a gRPC port on every interface, and Ray has no setting against that.
    interfaces = [name for name, facts in psutil.net_if_stats().items() if facts.isup]
    if interfaces == ["lo"]:
        fail_over(*map(request.getfixturevalue, ("cluster", "postgres_url")), tmp_path)
    else:
        run_in_a_network_of_its_own()


def run_in_a_network_of_its_own():
    rights = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    isolated = ["unshare", "--net", *rights, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("it needs a network namespace (unshare and ip) to keep Ray on loopback")
    command = [*isolated, sys.executable, "-m", "pytest", "-qrs", __file__]
    inner = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    assert inner.returncode == 0, inner.stdout
    if "1 passed" not in inner.stdout:
        pytest.skip(inner.stdout)


def fail_over(cluster, store, tmp_path):
    from examples.server_agent.accounts import Account

    address, url = cluster
    command = "run --non-blocking examples.server_agent.on_ray:build replicas=2"
    subprocess.run(
        [Path(sys.executable).with_name("serve"), *command.split(), "--address", address],
        cwd=ROOT,
        env=os.environ | {"AGENT_DATA": str(tmp_path), "AGENT_STORE": store},
        check=True,
    )
    with ExitStack() as stack:
        tokens = [Account.named(tmp_path, f"tenant-{number}").create() for number in range(24)]
        clients = [stack.enter_context(Client(url, token)) for token in tokens]
        eventually(lambda: len({replica_of(client) for client in clients} - {None}) == 2)
        client, home = clients[0], replica_of(clients[0])
        neighbour = next(other for other in clients if replica_of(other) != home)
        assert client.get("/mods", headers={"X-Session-Id": "tenant-1"}).status_code == 400

        for each in (client, neighbour):
            each.install("guard.py", GUARD)
            each.install("asker.py", ASKER)
            assert each.result(writing("secret.txt")) == "refusal 1"
            for _ in range(8):  # Unrouted, half of the answers would miss.
                assert each.result(writing("asked.txt", "kept"), "Yes") == "Wrote asked.txt."

        kill(home)
        eventually(lambda: replica_of(client) not in (None, home), 120)
        for each in (client, neighbour):
            assert each.result(writing("secret.txt")) == "refusal 2"
            assert each.result("list_files") == "asked.txt"
            assert each.transcript().text.count("Wrote asked.txt.") == 8

        # The replacement takes over some tenants, and finds all that they have.
        eventually(lambda: len({replica_of(client) for client in clients} - {None}) == 2, 120)
        for each in (client, neighbour):
            assert each.result(writing("secret.txt")) == "refusal 3"
            assert each.result(writing("asked.txt"), "No") == "told no"
    assert not (tmp_path / "store.sqlite3").exists()
