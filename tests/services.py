"""Real servers on loopback, each started once, by the first test that asks for it.

The clusters' workers reach the S3 server too.
"""

import logging
import os
import secrets
import shutil
import tempfile
import threading
import uuid
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest

from distgen.runtime.clusters.ray_session import private_environment

ACCESS_KEY, SECRET_KEY = "AKIAFAKEFORTESTS", "fake-secret-for-tests"


class S3Server:
    """moto's S3.

    Attributes:
        requests: The method and the path of each request so far.
        fault: Called with the method and the path. It may return a status, such as "503 Slow Down", to fail with.
    """

    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.requests, self.fault = [], None
        self._moto, self._lock = create_backend_app("s3"), threading.Lock()
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def _answer(self, environ, start_response):
        request = (environ["REQUEST_METHOD"], environ["PATH_INFO"])
        self.requests.append(request)
        if self.fault and (status := self.fault(*request)):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response(status, [])
            # As S3 does, it quotes the request.
            return [f"<Error><Code>Fault</Code>{environ.get('HTTP_AUTHORIZATION')}</Error>".encode()]
        with self._lock:  # moto is not safe for threads.
            return self._moto(environ, start_response)

    def client(self):
        """boto3's, as a second opinion on what a bucket holds."""
        import boto3

        return boto3.Session().client("s3", endpoint_url=self.endpoint)

    def keys(self, url):
        """What is under a bucket's URL."""
        name, _, prefix = url.removeprefix("s3://").partition("/")
        pages = self.client().get_paginator("list_objects_v2").paginate(Bucket=name, Prefix=prefix)
        return sorted(entry["Key"] for page in pages for entry in page.get("Contents", []))

    def close(self):
        self._server.shutdown()


@pytest.fixture(scope="session")
def s3_server():
    """While it runs, this process and its children know no other store and no real credentials."""
    server = S3Server()
    kept = {
        key: value for key, value in os.environ.items() if not key.startswith(("AWS_", "GOOGLE_", "AZURE_"))
    }
    fake = {
        "AWS_ENDPOINT_URL": server.endpoint,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "GCE_METADATA_HOST": server.endpoint.removeprefix("http://"),
        "GCE_METADATA_IP": server.endpoint.removeprefix("http://"),
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1,127.0.0.2",
        "no_proxy": "127.0.0.1,127.0.0.2",
    }
    with patch.dict(os.environ, kept | fake, clear=True):
        yield server
    server.close()


@pytest.fixture
def bucket(s3_server):
    """The URL of a new, empty bucket."""
    name = f"test{uuid.uuid4().hex[:12]}"
    s3_server.client().create_bucket(Bucket=name)
    s3_server.requests.clear()
    yield f"s3://{name}"
    s3_server.fault = None


@pytest.fixture
def impatient(monkeypatch):
    """Buckets that are opened from now on wait milliseconds between retries, and not seconds."""
    from distgen.runtime import bucket_clients

    pause = timedelta(milliseconds=2)
    monkeypatch.setitem(bucket_clients.RETRY, "backoff", {"init_backoff": pause, "max_backoff": 2 * pause})


@contextmanager
def _ray_environment(variables):
    with patch.dict(os.environ, variables):
        import ray
        from ray._raylet import AuthenticationTokenLoader

        # Ray reads its choice of address when it is imported, and its token once.
        with patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False):
            AuthenticationTokenLoader.instance().reset_cache()
            try:
                yield
            finally:
                ray.shutdown()
                AuthenticationTokenLoader.instance().reset_cache()


@pytest.fixture(scope="session")
def ray_nodes(s3_server):
    """A `ray.cluster_utils.Cluster` of two one-core nodes, and the variables under which it is joined."""
    # Not under pytest's folder, which is too long a path for a socket.
    home = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
    variables = private_environment(home) | {
        "RAY_TMPDIR": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    with _ray_environment(variables):
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        cluster.add_node(node_ip_address="127.0.0.1", memory=2 << 30, include_dashboard=False)
        # A node at 127.0.0.2 listens on every interface, so it gets that address only where there is no other.
        isolated = [name for name, state in psutil.net_if_stats().items() if state.isup] == ["lo"]
        cluster.add_node(node_ip_address="127.0.0.2" if isolated else "127.0.0.1", memory=2 << 30)
    yield cluster, variables | {"RAY_ADDRESS": cluster.address}
    with _ray_environment(variables):
        cluster.shutdown()
    shutil.rmtree(home, ignore_errors=True)


@pytest.fixture
def ray_cluster(ray_nodes):
    """What to give as `--cluster`, in this process or in a child, for the two Ray nodes."""
    with _ray_environment(ray_nodes[1]):
        yield "ray"


@pytest.fixture(scope="session")
def dask_workers(s3_server):
    """A `LocalCluster` of two one-thread processes, which are restarted if they die."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="3GB",
        host="127.0.0.1",
        dashboard_address=None,
        # Without a dashboard the scheduler still serves HTTP, by default on every interface.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    ) as cluster:
        yield cluster


@pytest.fixture
def dask_cluster(dask_workers):
    """What to give as `--cluster` for the two Dask workers."""
    dask_workers.wait_for_workers(2, timeout=60)
    return dask_workers.scheduler_address
