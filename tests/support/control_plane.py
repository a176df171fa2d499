"""A real etcd and kube-apiserver on loopback, with RBAC and the CRDs that tests need."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

import requests
import trustme
import yaml

from tests.support.lab import free_port
from tests.support.programs import missing
from tests.support.waiting import wait_until

# Folders of KubeRay's own CRDs. Without any, tests use minimal ones that accept any field.
CRD_FOLDERS = [
    Path(folder) for folder in os.environ.get("KUBERAY_CRDS", "").split(os.pathsep) if folder
]
GROUPS = {
    "RayJob": ("rayjobs", "ray.io/v1"),
    "RayCluster": ("rayclusters", "ray.io/v1"),
    "Route": ("routes", "route.openshift.io/v1"),
    "HTTPRoute": ("httproutes", "gateway.networking.k8s.io/v1"),
    "Gateway": ("gateways", "gateway.networking.k8s.io/v1"),
    "GatewayConfig": ("gatewayconfigs", "services.platform.opendatahub.io/v1alpha1"),
    "HardwareProfile": ("hardwareprofiles", "infrastructure.opendatahub.io/v1"),
    "LocalQueue": ("localqueues", "kueue.x-k8s.io/v1beta1"),
    "Workload": ("workloads", "kueue.x-k8s.io/v1beta1"),
    "WorkloadPriorityClass": ("workloadpriorityclasses", "kueue.x-k8s.io/v1beta1"),
}
_CLUSTER_WIDE = {"WorkloadPriorityClass", "GatewayConfig"}
_BUILT_IN = {
    "Ingress": ("ingresses", "networking.k8s.io/v1"),
    "Job": ("jobs", "batch/v1"),
    "MutatingWebhookConfiguration": (
        "mutatingwebhookconfigurations",
        "admissionregistration.k8s.io/v1",
    ),
    "Role": ("roles", "rbac.authorization.k8s.io/v1"),
    "ClusterRole": ("clusterroles", "rbac.authorization.k8s.io/v1"),
    "ClusterRoleBinding": ("clusterrolebindings", "rbac.authorization.k8s.io/v1"),
    "RoleBinding": ("rolebindings", "rbac.authorization.k8s.io/v1"),
    "CustomResourceDefinition": ("customresourcedefinitions", "apiextensions.k8s.io/v1"),
}
_USERS = {
    "admin": "admin,1,system:masters",
    "scientist": "scientist,2",
    "workbench": "system:serviceaccount:team:workbench,3",
}


class RefusedError(Exception):
    pass


class ConflictError(RefusedError):
    pass


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _program(name):
    found = shutil.which(name) or shutil.which(name, path=os.environ.get("KUBEBUILDER_ASSETS", ""))
    return found or missing(
        name, "Install conda-forge's kubernetes-server and etcd, or set KUBEBUILDER_ASSETS."
    )


class ControlPlane:
    def __init__(self, folder):
        programs = _program("etcd"), _program("kube-apiserver")
        self.folder = Path(folder)
        self.tokens = {user: secrets.token_hex(16) for user in _USERS}
        self.authority, self.ca = trustme.CA(), self.folder / "ca.crt"
        self.authority.cert_pem.write_to_path(self.ca)
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self._stack = ExitStack()
        self._session = requests.Session()
        self._session.trust_env, self._session.verify = False, str(self.ca)
        self._session.headers["Authorization"] = f"Bearer {self.tokens['admin']}"
        try:
            self._start(*programs)
        except BaseException:
            self._stack.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def namespace(self, name):
        return Objects(self, name)

    def request(self, method, route, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        answer = self._session.request(
            method, self.url + route, data=body and json.dumps(body), headers={"Content-Type": kind}
        )
        if answer.status_code == 404:
            return None
        if not answer.ok:
            error = ConflictError if answer.status_code == 409 else RefusedError
            raise error(answer.json()["message"])
        return answer.json()

    def install(self, kinds, crd_folder=None):
        everywhere = self.namespace(None)
        for kind in kinds:
            plural, _ = GROUPS[kind]
            if crd_folder and kind.startswith("Ray"):
                text = (crd_folder / f"ray.io_{plural}.yaml").read_text()
                crd = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            else:
                crd = _minimal_crd(kind)
            everywhere.create("CustomResourceDefinition", crd.pop("metadata")["name"], **crd)
        for kind in kinds:
            wait_until(lambda kind=kind: everywhere.list(kind) is not None)

    def kubeconfig(self, path, user, namespace, server=None):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [
                {
                    "name": "test",
                    "cluster": {
                        "server": server or self.url,
                        "certificate-authority": str(self.ca),
                    },
                }
            ],
            "users": [{"name": "test", "user": {"token": self.tokens[user]}}],
            "contexts": [
                {
                    "name": "test",
                    "context": {"cluster": "test", "user": "test", "namespace": namespace},
                }
            ],
        }
        path.write_text(yaml.safe_dump(config))
        return str(path)

    def _start(self, etcd, apiserver):
        certificate = self.authority.issue_cert("127.0.0.1", "localhost")
        certificate.cert_chain_pems[0].write_to_path(self.folder / "tls.crt")
        certificate.private_key_pem.write_to_path(self.folder / "tls.key")
        lines = [f"{self.tokens[user]},{identity}\n" for user, identity in _USERS.items()]
        (self.folder / "tokens.csv").write_text("".join(lines))
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._spawn(
            etcd,
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peer}",
        )
        server = self._spawn(
            apiserver,
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.0.10.0/24",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--client-ca-file=ca.crt",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=tls.key",
            "--service-account-signing-key-file=tls.key",
            "--disable-admission-plugins=ServiceAccount",
            "--kubelet-preferred-address-types=InternalIP",
        )

        def is_ready():
            assert server.poll() is None, (self.folder / "kube-apiserver.log").read_text()[-2000:]
            with suppress(requests.ConnectionError):
                return self._session.get(f"{self.url}/readyz").ok

        wait_until(is_ready, timeout=120)

    def _spawn(self, *command):
        with (self.folder / f"{Path(command[0]).name}.log").open("wb") as log:
            process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process


class Objects:
    """An administrator's access to one namespace, or for None to what is in none."""

    def __init__(self, plane, name):
        self.plane, self.name = plane, name

    def create(self, kind, name, /, *, labels=None, annotations=None, owner=None, **body):
        status = body.pop("status", None)
        metadata = {"name": name, "labels": labels, "annotations": annotations}
        if owner:
            reference = {key: owner["metadata"][key] for key in ("name", "uid")}
            metadata["ownerReferences"] = [
                {"apiVersion": "ray.io/v1", "kind": "RayJob", **reference}
            ]
        body = {**body, "apiVersion": _group(kind)[1], "kind": kind, "metadata": metadata}
        created = self.plane.request("POST", self._route(kind), body)
        return self.set_status(kind, name, **status) if status else created

    def get(self, kind, name):
        return self.plane.request("GET", f"{self._route(kind)}/{name}")

    def list(self, kind):
        answer = self.plane.request("GET", self._route(kind))
        return answer and answer["items"]

    def patch(self, kind, name, **changes):
        return self.plane.request("PATCH", f"{self._route(kind)}/{name}", changes)

    def replace_spec(self, kind, original, spec):
        """Gives None if the object has changed since it was read."""
        with suppress(ConflictError):
            route = f"{self._route(kind)}/{original['metadata']['name']}"
            return self.plane.request("PUT", route, {**original, "spec": spec})

    def set_status(self, kind, name, /, **status):
        route = f"{self._route(kind)}/{name}/status?fieldValidation=Strict"
        return self.plane.request("PATCH", route, {"status": status})

    def delete(self, kind, name, grace_seconds=0):
        options = f"gracePeriodSeconds={grace_seconds}&propagationPolicy=Background"
        self.plane.request("DELETE", f"{self._route(kind)}/{name}?{options}")

    def warn(self, subject, reason, message, **fields):
        about = {key: subject["metadata"][key] for key in ("name", "uid", "namespace")}
        event = {"type": "Warning", "reason": reason, "message": message, "lastTimestamp": now()}
        self.create("Event", secrets.token_hex(8), involvedObject=about, **event, **fields)

    def allow(self, user, rules):
        kind = "Role" if self.name else "ClusterRole"
        self.create(kind, user, rules=rules)
        self.create(
            f"{kind}Binding",
            user,
            roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": user},
            subjects=[{"kind": "User", "name": _USERS[user].split(",")[0]}],
        )

    def _route(self, kind):
        plural, version = _group(kind)
        scope = f"/namespaces/{self.name}" if self.name else ""
        return f"/{'api' if version == 'v1' else 'apis'}/{version}{scope}/{plural}"


def _group(kind):
    return {**GROUPS, **_BUILT_IN}.get(kind) or (f"{kind.lower()}s", "v1")


def _minimal_crd(kind):
    plural, api_version = GROUPS[kind]
    group, version = api_version.split("/")
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "metadata": {"name": f"{plural}.{group}"},
        "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        "spec": {
            "group": group,
            "names": {"kind": kind, "plural": plural},
            "scope": "Cluster" if kind in _CLUSTER_WIDE else "Namespaced",
            "versions": [{**served, "schema": {"openAPIV3Schema": schema}}],
        },
    }
