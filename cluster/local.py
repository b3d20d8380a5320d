"""Start two Ray nodes on this machine, submit one distgen command with `ray job submit`, and stop them.

For example: .venv/bin/python cluster/local.py knn cohort.vcz --pheno traits.tsv --out run
"""

import argparse
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from distgen.runtime.clusters.ray_session import private_environment
from distgen.runtime.limits import default_memory

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cores", type=int, default=1, help="of each node")
parser.add_argument("command", nargs=argparse.PARSER, help="as for distgen, without --cluster and --workers")
options = parser.parse_args()

# A short path, because Ray keeps its sockets there.
with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as home:
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        os.environ.pop(name, None)
    os.environ |= private_environment(Path(home)) | {
        "RAY_TMPDIR": home,
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    from ray.cluster_utils import Cluster  # It reads those variables now.

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    node = {
        # At any other address, even 127.0.0.2, a node listens on every interface.
        "node_ip_address": "127.0.0.1",
        "num_cpus": options.cores,
        "memory": default_memory() // 3,
        "dashboard_agent_listen_port": 0,
    }
    cluster = Cluster(enable_token_auth=True)
    try:
        cluster.add_node(**node, include_dashboard=True, dashboard_host="127.0.0.1", dashboard_port=port)
        cluster.add_node(**node)
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
        job = ["distgen", *options.command, "--cluster", "ray", "--workers", "2"]
        status = subprocess.call(
            ["ray", "job", "submit", "--address", f"http://127.0.0.1:{port}", "--", *job]
        )
    finally:
        cluster.shutdown()  # Its own processes alone, where `ray stop` would end every Ray on the machine.
sys.exit(status)
