"""`deploy/kubernetes` against a real API server, and its pods' commands as local processes. No pod or image runs."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import plain
import pytest
import xarray as xr
import yaml
from distributed import Security

import popscale

DEPLOY = plain.REPOSITORY / "deploy/kubernetes"


def manifests(*command):
    options = [
        "--image",
        "popscale:test",
        "--workers",
        "2",
        "--cores",
        "1",
        "--credentials",
        "s3",
        "--service-account",
        "a",
    ]
    return subprocess.check_output([sys.executable, DEPLOY / "manifests.py", *options, "--", *command], text=True)


@pytest.fixture(scope="module")
def kubectl(needs, tmp_path_factory):
    operator = importlib.util.find_spec("dask_kubernetes")
    needs(operator and all(map(shutil.which, ("etcd", "kube-apiserver", "kubectl"))), "Kubernetes and dask-kubernetes")
    folder = tmp_path_factory.mktemp("kubernetes")
    (folder / "key").write_text(Security.temporary().tls_client_key)
    (folder / "tokens").write_text('secret,tester,1,"system:masters"\n')
    etcd, peer = (f"http://127.0.0.1:{plain.free_port()}" for _ in range(2))
    port = plain.free_port()

    def run(*arguments, text=None):
        access = [f"--server=https://127.0.0.1:{port}", "--token=secret", "--insecure-skip-tls-verify"]
        command = ["kubectl", f"--kubeconfig={os.devnull}", f"--cache-dir={folder}/cache", *access, *arguments]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    with ExitStack() as stack:
        plain.start(
            stack,
            *("etcd", f"--data-dir={folder}/etcd", f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
            *(f"--listen-peer-urls={peer}", "--log-level=error"),
        )
        plain.start(
            stack,
            *("kube-apiserver", f"--etcd-servers={etcd}", f"--cert-dir={folder}", f"--secure-port={port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--token-auth-file={folder}/tokens", "--disable-admission-plugins=ServiceAccount"),
            *(f"--service-account-key-file={folder}/key", f"--service-account-signing-key-file={folder}/key"),
            *("--service-account-issuer=https://127.0.0.1", "--service-cluster-ip-range=10.0.0.0/24"),
        )
        plain.wait_until(lambda: run("get", "namespace", "default").returncode == 0)
        definitions = Path(operator.origin).parent / "operator/deployment/helm/dask-kubernetes-operator/crds"
        run("create", "-f", definitions).check_returncode()
        run("wait", "--for=condition=Established", "crd", "--all").check_returncode()
        yield run


def pods(job):
    cluster = job["spec"]["cluster"]["spec"]
    return {
        "scheduler": cluster["scheduler"]["spec"],
        "worker": cluster["worker"]["spec"],
        "job": job["spec"]["job"]["spec"],
    }


def test_the_manifests_pass_a_server_side_dry_run(kubectl):
    def dry_run(text):
        return kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", text=text)

    text = manifests("fit", "s3://bucket/a: b.zarr", "-k", "8", "-o", "s3://bucket/out")
    done = dry_run(text)
    assert done.stdout.count("created (server dry run)") == 2, done.stderr
    assert "unknown field" in dry_run(text.replace("replicas:", "replica:")).stderr

    # The operator makes pods of these, so they must pass as pods too, under the strictest policy.
    kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted").check_returncode()
    for name, spec in pods(list(yaml.safe_load_all(text))[1]).items():
        done = dry_run(yaml.dump({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}))
        assert done.returncode == 0, done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the entry point is for a Linux image")
def test_the_pods_commands_fit_over_tls_with_the_images_kernels(fileset, tmp_path):
    secret, job = yaml.safe_load_all(manifests("fit", str(fileset), "-k", "3", "-o", str(tmp_path / "out")))
    for name, text in secret["stringData"].items():
        (tmp_path / name).write_text(text)
    port = str(plain.free_port())
    image = {
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
        "POPSCALE_KERNELS": str(tmp_path / "kernels"),
        "TMPDIR": str(tmp_path),
        "HOME": str(tmp_path),
    }
    subprocess.run([DEPLOY / "entrypoint.sh", "--compile"], env=image, check=True)

    def here(text):
        return text.replace("/tls/", f"{tmp_path}/").replace("popscale-scheduler", "127.0.0.1").replace("8786", port)

    with ExitStack() as stack:
        for name, pod in pods(job).items():
            (container,) = pod["containers"]
            command = [*map(here, container["args"]), *([] if name == "job" else ["--host", "127.0.0.1"])]
            env = (
                image | {"HOME": os.devnull} | {each["name"]: here(each["value"]) for each in container.get("env", ())}
            )
            process = plain.start(stack, DEPLOY / "entrypoint.sh", *command, env=env)
        assert process.wait(120) == 0

    built = len(list((tmp_path / "kernels").rglob("*.nbc")))
    assert built and [len(list(copy.rglob("*.nbc"))) for copy in tmp_path.glob("*/kernels")] == [built] * 3
    expected = popscale.fit(popscale.read(fileset), k=3).sample_ancestry
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "out/result.zarr").sample_ancestry, expected, atol=2e-3)


def test_it_runs_as_a_nameless_user_with_no_home_and_a_read_only_install(needs):
    needs(sys.platform == "linux" and os.geteuid() == 0 and shutil.which("setpriv"), "root and setpriv")
    # This user may read anything, as Python may live in a private folder, but may write only as itself.
    reader = "+dac_read_search"
    user = [
        "setpriv",
        "--reuid=54321",
        "--regid=54321",
        "--clear-groups",
        "--inh-caps",
        reader,
        "--ambient-caps",
        reader,
    ]
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        os.chown(scratch, 54321, 54321)
        env = {"HOME": "/nonexistent", "TMPDIR": scratch}
        done = subprocess.run(
            [*user, *plain.COMMAND, "demo", "-q"], cwd=scratch, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert list(Path(scratch).glob("popscale-kernels-54321/**/*.nbc"))
