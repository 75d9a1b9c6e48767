import secrets
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import jsonschema
import pytest
import yaml


@pytest.fixture
def definition():
    """The operator's own, of a DaskCluster."""
    found = next(Path(sys.prefix, "dask-operator").rglob("crds/daskcluster.yaml"), None)
    return found or pytest.skip("needs the operator's schemas, from `make install`")


@pytest.fixture
def manifests(infra, tool):
    return {one["kind"]: one for one in yaml.safe_load_all(tool("kubectl", "kustomize", infra / "kubernetes"))}


def closed(schema):
    """Kubernetes knows no fields but those that are listed, where JSON Schema allows any."""
    if not isinstance(schema, dict):
        return schema
    if schema.get("format") == "int-or-string" or schema.get("x-kubernetes-int-or-string"):
        return {"type": ["integer", "string"]}
    strict = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    return strict | {key: closed(value) for key, value in schema.items()}


def test_the_cluster_fits_the_operators_schema_and_has_no_outside_address(manifests, definition):
    (served,) = yaml.load(definition.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]["versions"]
    validator = jsonschema.Draft4Validator(closed(served["schema"]["openAPIV3Schema"]["properties"]["spec"]))
    cluster = manifests["DaskCluster"]["spec"]
    validator.validate(cluster)
    assert cluster["scheduler"]["service"]["type"] == "ClusterIP" and "NetworkPolicy" in manifests
    cluster["worker"]["spec"]["containers"][0]["mistyped"] = 1
    assert not validator.is_valid(cluster)


def test_every_pod_gets_the_image_of_this_version(manifests):
    cluster = manifests["DaskCluster"]["spec"]
    pods = [cluster["scheduler"], cluster["worker"], manifests["Job"]["spec"]["template"]]
    assert {pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in pods} == {version("boxplace")}


@pytest.mark.slow
def test_an_api_server_takes_the_manifests_and_admits_their_pods(
    free_port, infra, manifests, definition, processes, tool, tmp_path
):
    store, peer, port, token = f"http://127.0.0.1:{free_port()}", free_port(), free_port(), secrets.token_hex()
    (tmp_path / "tokens").write_text(f"{token},tester,1,system:masters\n")
    tool("openssl", "genrsa", "-out", tmp_path / "key")
    urls = [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    processes.start("etcd", ["etcd", *urls, f"--listen-peer-urls=http://127.0.0.1:{peer}"], cwd=tmp_path)
    flags = (
        f"--etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port} --cert-dir=. --token-auth-file=tokens "
        "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-account-issuer=test "
        "--service-account-key-file=key --service-account-signing-key-file=key "
        "--disable-admission-plugins=ServiceAccount"
    )
    processes.start("api", ["kube-apiserver", *flags.split()], cwd=tmp_path)
    kubectl = ["kubectl", f"--server=https://127.0.0.1:{port}", f"--token={token}", f"--cache-dir={tmp_path}"]
    kubectl += ["--kubeconfig=/dev/null", f"--certificate-authority={tmp_path / 'apiserver.crt'}"]

    def answers(path):
        return not subprocess.run([*kubectl, "get", f"--raw={path}"], capture_output=True).returncode

    processes.until("api", lambda: answers("/readyz"))
    tool(*kubectl, "create", "--filename", definition)
    processes.until("api", lambda: answers("/apis/kubernetes.dask.org/v1/daskclusters"))
    tool(*kubectl, "apply", "--validate=strict", "--warnings-as-errors", "--kustomize", infra / "kubernetes")

    # What the operator would make of the cluster.
    cluster = manifests["DaskCluster"]["spec"]
    parts = [("Pod", cluster[role]["spec"]) for role in ("scheduler", "worker")]
    for kind, spec in [*parts, ("Service", cluster["scheduler"]["service"])]:
        part = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "part", "namespace": "boxplace"}, "spec": spec}
        tool(*kubectl, "create", "--dry-run=server", "--validate=strict", "--filename=-", input=yaml.safe_dump(part))
