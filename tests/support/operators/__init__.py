"""Stand-ins for KubeRay, Kueue and the controllers of Kubernetes, which CI cannot install.

They follow the operators' sources and traces, unkind parts included. Each RayCluster is a proxy
before one real Ray, pods pass the real API server's admission, and a submitter really runs.
"""

import threading

from tests.support.operators.clusters import Clusters
from tests.support.operators.kueue import Kueue
from tests.support.operators.rayjobs import RayJobs
from tests.support.operators.submitters import Submitters

_HEAD = {"containers": [{"name": "head", "image": "registry.example.com/ray:2"}]}


class Operator:
    def __init__(self, objects, kubelet, ray):
        self.objects = objects
        self.clusters = Clusters(objects, ray)
        self.submitters = Submitters(objects, kubelet)
        self.kueue = Kueue(objects, self.submitters)
        self.rayjobs = RayJobs(objects, self.clusters, self.submitters)
        # Held during each round, so a test that takes it makes the operators stand still.
        self.paused = threading.RLock()
        self._ending = threading.Event()
        self._error = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ending.set()
        self._thread.join()
        self.submitters.close()
        self.clusters.close()
        if self._error:
            raise self._error

    def add_cluster(self, name, **spec):
        """A long-lived cluster. Gives its head."""
        head = {"rayStartParams": {}, "template": {"spec": _HEAD}}
        with self.paused:
            self.objects.create("RayCluster", name, spec={"headGroupSpec": head, **spec})
            self.clusters.reconcile()
            return self.clusters.heads[name]

    def restart_head(self, name):
        with self.paused:
            self.clusters.restart_head(name)

    def _run(self):
        try:
            while not self._ending.wait(0.15):
                with self.paused:
                    self.rayjobs.reconcile(self.kueue.reconcile(self.objects.list("RayJob")))
                    self.clusters.reconcile()
                    self.submitters.reconcile()
        except Exception as error:
            self._error = error
