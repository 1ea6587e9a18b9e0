"""Validates deploy/ with Compose, a throwaway Kubernetes API server and the daemon's own check."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

DEPLOY = Path(__file__).parent.parent / "deploy"
VALUES = {"APP_IMAGE": "app", "MODEL": "model", "OPENAI_API_KEY": "key", "DATABASE_URL": "postgresql:///sidecar"}
# What the daemon may need after its drain.
STOP_SECONDS = 10


def run(*command: str | Path, environment: dict[str, str] | None = None) -> str:
    variables = {"PATH": os.environ["PATH"], **(environment or {})}
    done = subprocess.run(command, env=variables, input="", capture_output=True, text=True)
    if done.returncode or done.stderr:
        raise RuntimeError(f"{command[0]}: {done.stderr or done.stdout}")
    return done.stdout


def check_sidecar(config: str, variables: list[str], grace_seconds: float, folder: Path) -> None:
    """The config is valid with just the variables that the container gets, and its drain fits."""
    (path := folder / "sidecar.yaml").write_text(config)
    (folder / "openai-api-key").write_text("key")
    given = {name: value for name, value in (VALUES | {"KEYS": str(folder)}).items() if name in variables}
    run("toolnexus-sidecar", "check", "--config", path, environment=given)
    if yaml.safe_load(config)["limits"]["drain_ms"] / 1000 + STOP_SECONDS > grace_seconds:
        sys.exit(f"a grace period of {grace_seconds} s does not fit drain_ms")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def api_server(folder: Path) -> Iterator[list[str]]:
    """Gives the kubectl command for it."""
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    token, key = secrets.token_hex(), folder / "accounts.key"
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    commands = [
        f"etcd --data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peer}"
        f" --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}",
        f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1"
        f" --secure-port={port} --cert-dir=certs --token-auth-file=tokens --endpoint-reconciler-type=none"
        f" --service-account-issuer=test --service-account-key-file={key.name}"
        f" --service-account-signing-key-file={key.name}",
    ]
    kubectl = ["kubectl", f"--kubeconfig={os.devnull}", f"--server=https://127.0.0.1:{port}", f"--token={token}"]
    kubectl += [f"--certificate-authority={folder}/certs/apiserver.crt", f"--cache-dir={folder}/cache"]
    with contextlib.ExitStack() as held, (folder / "log").open("w") as log:
        servers = []
        for command in commands:
            servers.append(held.enter_context(subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log)))
            held.callback(servers[-1].kill)
        give_up = time.monotonic() + 300
        while subprocess.run([*kubectl, "get", "--raw=/readyz"], capture_output=True).returncode:
            if time.monotonic() > give_up or any(server.poll() is not None for server in servers):
                sys.exit(f"the API server did not start:\n{(folder / 'log').read_text()[-3000:]}")
            time.sleep(1)
        yield kubectl


def check_compose(folder: Path) -> None:
    project = run("docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format=json", environment=VALUES)
    sidecar = json.loads(project)["services"]["sidecar"]
    grace = int(sidecar["stop_grace_period"].removesuffix("s"))
    check_sidecar(Path(sidecar["volumes"][0]["source"]).read_text(), list(sidecar["environment"]), grace, folder)
    print("ok: compose.yaml")


def check_kubernetes(folder: Path) -> None:
    with api_server(folder) as kubectl:
        run(*kubectl, "create", "namespace", "test")
        # A Pod that breaks the profile is refused. A Deployment gets a warning, which fails this check too.
        profile = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        run(*kubectl, "label", "namespace", "test", *profile)
        run(*kubectl, "-n", "test", "create", "serviceaccount", "default")
        for name in ("pod.yaml", "replicas.yaml"):
            made = run(*kubectl, "-n", "test", "apply", "--validate=strict", "-o", "json", "-f", DEPLOY / name)
            objects: dict[str, Any] = {item["kind"]: item for item in json.loads(made)["items"]}
            pod = (objects.get("Pod") or objects["Deployment"]["spec"]["template"])["spec"]
            variables = [each["name"] for each in pod["initContainers"][0]["env"]]
            config = objects["ConfigMap"]["data"]["sidecar.yaml"]
            check_sidecar(config, variables, pod["terminationGracePeriodSeconds"], folder)
            print(f"ok: {name} ({', '.join(objects)})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="deploy-") as scratch:
        check_compose(Path(scratch))
        check_kubernetes(Path(scratch))
