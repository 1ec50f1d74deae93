"""A real Ray cluster of two nodes on loopback. Run as a script, this file is the cluster."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from wavescope.calyx.toolchain.install import tools_folder
from wavescope.processes import kill_tree

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds loopback, on Linux too
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


@contextmanager
def two_nodes():
    """Yield the cluster's address. Each node's workers see its name in NODE."""
    with tempfile.TemporaryDirectory(prefix="ray") as home:  # short, for the sockets' sake
        # Without this file Ray asks cloud metadata services where it runs, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        env = os.environ | ENVIRONMENT | {"HOME": home, "RAY_TMPDIR": home}
        env |= {"PYTHONPATH": os.pathsep.join(sys.path), "WAVESCOPE_TOOLS": str(tools_folder().parent)}
        pipe = subprocess.PIPE
        command = [sys.executable, "-P", __file__]
        with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as cluster:
            try:
                yield next(line.split()[1] for line in cluster.stdout if line.startswith("address "))
            finally:
                kill_tree(cluster.pid)


if __name__ == "__main__":
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for name in ("head", "second"):
        os.environ["NODE"] = name
        cluster.add_node(num_cpus=1, object_store_memory=80 << 20, include_dashboard=False)
    print("address", cluster.address, flush=True)
    sys.stdin.read()
