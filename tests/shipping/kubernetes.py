"""A real Kubernetes control plane on loopback. It has no node, so pods are created and admitted, but never started."""

import json
import secrets
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import requests
import trustme

from tests.shipping.chart import Objects, helm
from tests.support.world import wait_for
from updater.local.packages import install_packages
from updater.local.server import free_port
from updater.progress import Progress

_CONTROLLERS = "deployment,replicaset,statefulset,job,serviceaccount,garbagecollector"
_COLLECTIONS = {
    "ConfigMap": "/api/v1/namespaces/{}/configmaps",
    "Secret": "/api/v1/namespaces/{}/secrets",
    "Service": "/api/v1/namespaces/{}/services",
    "Pod": "/api/v1/namespaces/{}/pods",
    "PersistentVolumeClaim": "/api/v1/namespaces/{}/persistentvolumeclaims",
    "Deployment": "/apis/apps/v1/namespaces/{}/deployments",
    "StatefulSet": "/apis/apps/v1/namespaces/{}/statefulsets",
    "Job": "/apis/batch/v1/namespaces/{}/jobs",
    "Ingress": "/apis/networking.k8s.io/v1/namespaces/{}/ingresses",
    "NetworkPolicy": "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies",
    "ServiceMonitor": "/apis/monitoring.coreos.com/v1/namespaces/{}/servicemonitors",
    "PrometheusRule": "/apis/monitoring.coreos.com/v1/namespaces/{}/prometheusrules",
}


class Cluster:
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.kubeconfig, self.tokens, self.certificate, self._authority = (
            folder / name for name in ("kubeconfig", "tokens.csv", "server.pem", "authority.pem")
        )
        self._token = secrets.token_hex()
        self.tokens.write_text(f"{self._token},admin,admin,system:masters\n")
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self._authority)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.certificate)
        config = {
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": "authority.pem"}}],
            "users": [{"name": "admin", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))

    def ask(self, method, path, body=None):
        login = {"Authorization": f"Bearer {self._token}"}
        return requests.request(method, self.url + path, json=body, headers=login, verify=self._authority, timeout=60)

    def is_ready(self):
        with suppress(requests.ConnectionError):
            return self.ask("GET", "/readyz").ok
        return False

    def define_monitoring_kind(self, kind):
        """In place of the Prometheus Operator's definition. It takes any content."""
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        definition = {"metadata": {"name": f"{plural}.monitoring.coreos.com"}, "spec": spec}
        self.ask("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).raise_for_status()


class RestrictedNamespace:
    def __init__(self, cluster, name):
        self._cluster, self._name = cluster, name
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.ask("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}}).raise_for_status()
        wait_for(lambda: cluster.ask("GET", f"/api/v1/namespaces/{name}/serviceaccounts/default").ok, seconds=300)

    def helm(self, *arguments, **values):
        outcome = helm(*arguments, f"--namespace={self._name}", kubeconfig=self._cluster.kubeconfig, **values)
        assert outcome.returncode == 0, outcome.stderr

    def create(self, kind, name, **content):
        return self._cluster.ask("POST", self._path(kind), {"metadata": {"name": name}, **content})

    def replace(self, kind, name, **content):
        return self._cluster.ask("PUT", f"{self._path(kind)}/{name}", {"metadata": {"name": name}, **content})

    def objects(self, *kinds):
        return Objects(
            item | {"kind": kind}
            for kind in kinds or _COLLECTIONS
            for item in self._cluster.ask("GET", self._path(kind)).json()["items"]
        )

    def _path(self, kind):
        return _COLLECTIONS[kind].format(self._name)


@contextmanager
def control_plane(folder):
    programs = install_packages("kubernetes", ["etcd", "kubernetes-server"], Progress()) / "bin"
    cluster = Cluster(folder)
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    with ExitStack() as running:

        def start(name, *options):
            log = running.enter_context((folder / f"{name}.log").open("wb"))
            command = [programs / name, *options]
            process = running.enter_context(subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log))
            running.callback(process.kill)
            return process

        start("etcd", f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}", f"--listen-peer-urls={peer}")
        server = start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            *("--bind-address=127.0.0.1", f"--secure-port={cluster.port}"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--tls-cert-file={cluster.certificate}", f"--tls-private-key-file={cluster.certificate}"),
            *(f"--token-auth-file={cluster.tokens}", "--authorization-mode=RBAC"),
            f"--service-account-issuer={cluster.url}",
            f"--service-account-key-file={cluster.certificate}",
            f"--service-account-signing-key-file={cluster.certificate}",
        )
        wait_for(lambda: cluster.is_ready() or server.poll() is not None, seconds=300)
        assert server.poll() is None, (folder / "kube-apiserver.log").read_text()
        for kind in ("ServiceMonitor", "PrometheusRule"):
            cluster.define_monitoring_kind(kind)
        options = (f"--controllers={_CONTROLLERS}", "--leader-elect=false", "--secure-port=0")
        start("kube-controller-manager", f"--kubeconfig={cluster.kubeconfig}", *options)
        yield cluster
