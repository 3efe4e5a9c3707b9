"""Makes pods as other people's controllers do, with Muster as their scheduler."""

from tests.support.kubernetes import IMAGE
from tests.support.waiting import until

FOREVER = "trap 'exit 143' TERM; sleep 3600 & wait"
# For tests of many pods. The kubelet admits such a pod, and then spends nothing on starting it.
NEVER_STARTS = {"volumes": [{"name": "absent", "configMap": {"name": "absent"}}]}


class ExternalPods:
    def __init__(self, muster, space):
        self.muster = muster
        self.space = space

    def pod(
        self, name, script=FOREVER, *, gpus=0, cpu="10m", labels=(), notes=(), owner=None, **spec
    ):
        resources = {"requests": {"cpu": cpu}, "limits": {"nvidia.com/gpu": gpus} if gpus else {}}
        container = {"name": "work", "image": IMAGE, "command": ["sh", "-c", script]}
        metadata = {"labels": dict(labels), "annotations": dict(notes)}
        if owner:
            reference = {key: owner["metadata"][key] for key in ("name", "uid")}
            metadata["ownerReferences"] = [{"apiVersion": "v1", "kind": "Pod", **reference}]
        mounts = [
            {"name": v["name"], "mountPath": f"/{v['name']}"} for v in spec.get("volumes", ())
        ]
        defaults = {
            "schedulerName": "muster",
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 2,
            # A network and a token of its own are much of what a pod costs the test bed.
            "hostNetwork": True,
            "automountServiceAccountToken": False,
            "containers": [container | {"resources": resources, "volumeMounts": mounts}],
        }
        return self.space.create("pods", name, metadata=metadata, spec=defaults | spec)

    def idle_pod(self, name, **options):
        """For tests that care only where a pod is bound."""
        return self.pod(name, **NEVER_STARTS, **options)

    def spark_pod(self, application, name, *, labels=(), **options):
        role = "driver" if name == "driver" else "executor"
        own = {"spark-app-selector": application, "spark-role": role}
        return self.pod(f"{application}-{name}", labels=own | dict(labels), **options)

    def pod_group(self, kind, name, **spec):
        manifest = {
            "apiVersion": kind,
            "kind": "PodGroup",
            "metadata": {"name": name},
            "spec": spec,
        }
        self.space.cluster.http.post(self._groups(kind), json=manifest).raise_for_status()

    def phase_of_group(self, kind, name):
        found = self.space.cluster.http.get(f"{self._groups(kind)}/{name}").json()
        return found.get("status", {}).get("phase")

    def priority(self, value, policy="PreemptLowerPriority"):
        """The name of a PriorityClass that the API server has come to know."""
        space, name = self.space, f"{self.space.name}-{policy.lower()}"
        space.create("priorityclasses", name, value=value, preemptionPolicy=policy)
        spec = {"priorityClassName": name, "containers": [{"name": "a", "image": "a"}]}
        trial = {"json": {"metadata": {"name": "a"}, "spec": spec}, "params": {"dryRun": "All"}}
        until(lambda: space.cluster.http.post(space.path("pods"), **trial).is_success, "the class")
        return name

    def cap_queue(self, **quota):
        """The queue that this namespace's pods go to."""
        self.muster.client.apply_queues({"queues": [{"name": self.space.name, "max": quota}]})

    def label_node(self, name, **labels):
        """Returns once Muster has heard of this, and so of all earlier changes to nodes."""
        self.space.label_node(name, **labels)

        def is_known():
            [node] = (node for node in self.muster.client.nodes() if node.name == f"{name}@east")
            return node.labels.items() >= labels.items()

        until(is_known, f"the labels of {name}")

    def bound(self, prefix=""):
        """The nodes of the pods that have one and are not being deleted, by name."""
        return {
            pod["metadata"]["name"]: pod["spec"]["nodeName"]
            for pod in self.space.list("pods")
            if pod["metadata"]["name"].startswith(prefix)
            and pod["spec"].get("nodeName")
            and not pod["metadata"].get("deletionTimestamp")
            and pod["status"]["phase"] in ("Pending", "Running")
        }

    def until_bound(self, *names):
        until(lambda: set(names) <= self.bound().keys(), f"{names} to be bound")
        return self.bound()

    def until_phase(self, name, phase):
        until(lambda: self.space.get("pods", name)["status"]["phase"] == phase, f"{name}: {phase}")

    def until_event(self, name, words):
        """The message of the pod's event that has these words."""

        def told():
            events = (e for e in self.space.list("events") if e["involvedObject"]["name"] == name)
            return next((e["message"] for e in events if words in e["message"]), None)

        return until(told, f"an event on {name} that says {words!r}")

    def job(self, name):
        mine = {"name": name, "limit": 20}

        def newest():
            found = self.muster.client.jobs(**mine)
            return next((job for job in found if job.user.startswith(self.space.name)), None)

        return self.muster.client.status(until(newest, f"job {name}"))

    def _groups(self, kind):
        return f"/apis/{kind}/namespaces/{self.space.name}/podgroups"
