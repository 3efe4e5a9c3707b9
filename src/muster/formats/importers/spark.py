"""The Spark operator's SparkApplication and ScheduledSparkApplication.

The application gets a standalone cluster of its own, with one worker for each executor.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from muster.formats.importers import cron, metadata, spark_settings
from muster.formats.importers.assembly import (
    NO_LIMIT,
    RETENTION,
    SUSPENDED,
    job_name,
    ordered,
    overlaid,
    reaction,
    replicas,
)
from muster.formats.importers.pods import Pod, container, downward, job_with
from muster.formats.importers.pods.template import from_parts, pull_policy, seconds
from muster.formats.parsed_file import ParsedFile
from muster.formats.parsing.document import Document
from muster.formats.parsing.fields import Field, FieldReader, Fields, as_document, compact
from muster.model.errors import quoted
from muster.model.units import MIB, format_bytes

_MIN_OVERHEAD = 384  # MiB, as Spark adds on Kubernetes
_DAEMON_MEMORY = 384  # MiB for the master or worker that runs beside the driver or executor
_UNITS = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2}
_DEPENDENCIES = {
    "jars": "--jars", "files": "--files", "pyFiles": "--py-files", "archives": "--archives",
    "packages": "--packages", "excludePackages": "--exclude-packages",
    "repositories": "--repositories",
}  # fmt: skip
_OPERATOR_SERVICE_ACCOUNTS = ("spark", "spark-operator-spark")
_OWN_SETTINGS = ("spark.master", "spark.submit.deployMode", "spark.driver.host")
_KNOWN = {**downward.USUAL, downward.NAME: None, "spark-role": "$(MUSTER_ROLE)"}
_CONFIG_MAPS = {
    "sparkConfigMap": ("SPARK_CONF_DIR", "/etc/spark/conf"),
    "hadoopConfigMap": ("HADOOP_CONF_DIR", "/etc/hadoop/conf"),
}
_DYNAMIC = "spark.dynamicAllocation."


@dataclass(frozen=True, slots=True)
class _Side:
    """The driver or the executors, whose sizes may also be given as settings."""

    name: str
    spec: Field

    def __getitem__(self, key: str) -> Field:
        return self.spec[self.name][key]

    def setting(self, key: str, name: str = "") -> Field:
        in_settings = self.spec["sparkConf"][(name or "spark.{}." + key).format(self.name)]
        in_settings.skip()
        return self[key] or in_settings


def from_application(application: Mapping[str, object], source: str = "the request") -> ParsedFile:
    """For the SparkApplication that the gateway would make. Only its `spec` is required."""
    reader = FieldReader(Document(source, application, {}))
    reader.root.skip("apiVersion", "kind", "status")
    job = as_document(read_application(reader.root), reader.root)
    _drop_unknown(reader.root["spec"])
    return ParsedFile(source, "SparkApplication", job, warnings=tuple(reader.warnings()))


def read_application(manifest: Field) -> Fields:
    return _job(manifest["spec"].required(), metadata.identity(manifest))


def read_scheduled(manifest: Field) -> Fields:
    spec = manifest["spec"].required()
    job = _job(spec["template"].required(), metadata.identity(manifest))
    return ordered(job | {"schedule": cron.schedule(spec)})


def read_request(request: Field) -> Fields:
    """What the Batch Processing Gateway takes: a bare `spec`, with a name and a queue."""
    name = request["applicationName"]
    job = compact(name=job_name(name, name.text()) if name else None, pod={"ship_code": False})
    job = _job(request, job | compact(queue=metadata.queue_path(request["queue"])))
    _drop_unknown(request)
    return job


def _drop_unknown(request: Field) -> None:
    for side in (request["driver"], request["executor"]):
        for unknown in request.reader.unread_in(side):
            unknown.ignore("the gateway drops a field that it does not know, too")


def _job(spec: Field, job: Fields) -> Fields:
    # These follow from the main file and the image, and Muster is the scheduler.
    spec.skip("type", "pythonVersion", "sparkVersion", "mode", "batchScheduler")
    if spec["suspend"].boolean():
        spec["suspend"].refuse(SUSPENDED)
    if namespace := _setting(spec, "namespace").text():
        job["pod"] = compact(namespace=None if namespace == "default" else namespace) | job["pod"]
    spec["timeToLiveSeconds"].ignore(RETENTION)
    spec["sparkUIOptions"].ignore("`muster open` shows Spark's UI")
    options = spec["batchSchedulerOptions"]
    job |= metadata.priority(options["priorityClassName"])
    options["resources"].ignore("the driver and its executors start together")

    driver, executor = _Side("driver", spec), _Side("executor", spec)
    settings: Fields = {}
    pods = {side.name: _pod(side, settings) for side in (driver, executor)}
    pods["executor"].role["replicas"] = _executors(executor)
    pods["executor"].add_env(
        SPARK_WORKER_CORES=settings["spark.executor.cores"],
        SPARK_WORKER_MEMORY=settings["spark.executor.memory"],
    )
    pods["driver"].role["command"] = _submit(spec, job.get("name"), settings)
    job |= compact(queue=metadata.queue_path(options["queue"]), framework="spark")
    if any(
        side["initContainers"] or side["sidecars"] or side["lifecycle"]
        for side in (driver, executor)
    ):
        job["dialect"] = "kubernetes"  # by which a local task runs those too
    return job_with(job | _retries(spec["restartPolicy"], pods["driver"]), pods)


def _pod(side: _Side, settings: Fields) -> Pod:
    spec, own = side.spec, side.spec[side.name]
    inits, sidecars = side["initContainers"].items(), side["sidecars"].items()
    unused = {v["name"].text() for v in spec["volumes"].items()} - {
        mount["name"].text()
        for each in (own, *inits, *sidecars)
        for mount in each["volumeMounts"].items()
    }
    pod = from_parts(own, own, own, inits, sidecars, unused, spec["volumes"], _KNOWN)
    role, pod_fields = pod.role, pod.role["pod"]
    images = (
        side["image"],
        spec["image"],
        *(_setting(spec, f"{n}container.image") for n in (f"{side.name}.", "")),
    )
    role["image"] = next(filter(None, [each.text() for each in images]), "")
    for key, (variable, directory) in _CONFIG_MAPS.items():
        if name := spec[key].text():
            role["env"][variable] = directory
            pod_fields.setdefault("volumes", {})[directory] = {"config_map": name}
    account = _setting(spec, f"authenticate.{side.name}.serviceAccountName").text()
    pod_fields |= compact(service_account=pod_fields.get("service_account") or account)
    spec.skip("image")
    role["select"] = {k: v.text() for k, v in spec["nodeSelector"].entries().items()} | role.get(
        "select", {}
    )
    role["env"] |= {name: value.raw_text() for name, value in side["envVars"].entries().items()}
    role["resources"] = _resources(side, settings)
    _security(side, pod_fields)
    _mount(side, pod_fields)
    pod_fields |= compact(pull_secrets=spec["imagePullSecrets"].texts())
    in_main = compact(
        imagePullPolicy=pull_policy(spec, role["image"]),
        resources=compact(
            limits=compact(cpu=side.setting("coreLimit", "spark.kubernetes.{}.limit.cores").text())
        ),
    )
    if in_main:
        patched = pod_fields.setdefault("patch", {}).setdefault("spec", {})
        patched.setdefault("containers", [{"name": "main"}])[0].update(in_main)
    if side["javaOptions"]:
        settings[f"spark.{side.name}.extraJavaOptions"] = side["javaOptions"].raw_text()
    pod.role = overlaid(spark_settings.role_fields(spec["sparkConf"], side.name), role)
    return _over_template(pod, side["template"], f"spark-kubernetes-{side.name}")


def _over_template(pod: Pod, template: Field, main_name: str) -> Pod:
    if not template:
        return pod
    spec = template["spec"]
    containers = spec["containers"].items()
    named = (each for each in containers if each["name"].text() == main_name)
    main = next(named, containers[0] if containers else spec["container"])
    main["resources"].ignore("Spark sizes the pod by `cores` and `memory`")
    bare = replace(main, value={k: v for k, v in (main.value or {}).items() if k != "resources"})
    sidecars = [each for each in containers if each is not main]
    base = from_parts(
        template["metadata"], spec, bare, spec["initContainers"].items(), sidecars, known=_KNOWN
    )
    pod.role["image"] = pod.role["image"] or main["image"].text()
    whose = spec if spec["affinity"] and not pod.spec["affinity"] else pod.spec
    role, labels = overlaid(base.role, pod.role), base.labels | pod.labels
    return replace(pod, role=role, job=base.job | pod.job, spec=whose, labels=labels)


def _security(side: _Side, pod_fields: Fields) -> None:
    if pod_fields.get("service_account") in _OPERATOR_SERVICE_ACCOUNTS:
        del pod_fields["service_account"]
        side["serviceAccount"].ignore(
            "Muster creates the executors, so the driver needs no account"
        )
    # Here `securityContext` is the container's, and the pod's has another name.
    patched = pod_fields.get("patch", {}).get("spec", {})
    patched.pop("securityContext", None)
    if side["podSecurityContext"]:
        patched = pod_fields.setdefault("patch", {}).setdefault("spec", patched)
        patched["securityContext"] = side["podSecurityContext"].copy()


def _mount(side: _Side, pod_fields: Fields) -> None:
    for key, source in (("configMaps", "config_map"), ("secrets", "secret")):
        for entry in side[key].items():
            if entry["secretType"].text("Generic") != "Generic":
                entry["secretType"].refuse("use Generic, and name the file in a variable of `env`")
            mount_path, name = entry["path"].required().text(), entry["name"].required().text()
            pod_fields.setdefault("volumes", {})[mount_path] = {source: name}
    for variable, entry in side["envSecretKeyRefs"].entries().items():
        pod_fields.setdefault("secrets", {})[variable] = (
            f"{entry['name'].text()}/{entry['key'].text()}"
        )


def _resources(side: _Side, settings: Fields) -> Fields:
    """Also adds Spark's own size settings to `settings`."""
    spec, cores, memory = side.spec, side.setting("cores"), side.setting("memory")
    request = side.setting("coreRequest", "spark.kubernetes.{}.request.cores")
    if "." in cores.text():  # early versions of the operator took a fraction here
        request, cores = request or cores, replace(cores, value=None)
    heap = _mebibytes(memory) or 1024
    on_jvm = not spec["mainApplicationFile"].text().lower().endswith((".py", ".r"))
    factor = spec["memoryOverheadFactor"] or _setting(spec, "memoryOverheadFactor")
    if not re.fullmatch(
        r"[0-9]{0,3}\.?[0-9]{1,9}", share := factor.text("0.1" if on_jvm else "0.4")
    ):
        raise factor.error(f"expected a number such as 0.2, not {quoted(share)}")
    overhead = _mebibytes(side.setting("memoryOverhead")) or max(
        int(heap * float(share)), _MIN_OVERHEAD
    )
    if side.name == "executor":
        settings["spark.executor.cores"] = cores.integer(1, minimum=1)
        overhead += _mebibytes(spec["sparkConf"]["spark.executor.pyspark.memory"], keep=True)
        overhead += _mebibytes(spec["sparkConf"]["spark.memory.offHeap.size"], keep=True)
    settings[f"spark.{side.name}.memory"] = f"{heap}m"
    amounts: Fields = {
        "cpu": container.amount(request) if request else cores.integer(1, minimum=1),
        "memory": memory.located(format_bytes((heap + overhead + _DAEMON_MEMORY) * MIB)),
    }
    cores.skip()
    in_conf = f"spark.{side.name}.resource.gpu."
    if (count := spec["sparkConf"][f"{in_conf}amount"]).integer(0):
        vendor = spec["sparkConf"][f"{in_conf}vendor"].text("nvidia.com")
        amounts["gpu" if vendor == "nvidia.com" else f"{vendor}/gpu"] = count.integer(0)
        settings[f"{in_conf}amount"] = count.integer(0)
    if gpu := side["gpu"]:
        kind = gpu["name"].required().text()
        amounts["gpu" if kind == "nvidia.com/gpu" else kind] = gpu["quantity"].integer(1)
    return amounts


def _executors(executor: _Side) -> int | Fields:
    instances, spec = executor.setting("instances"), executor.spec

    def dynamic(key: str) -> Field:
        spec["sparkConf"].skip(_DYNAMIC + key)
        return spec["dynamicAllocation"][key] or spec["sparkConf"][_DYNAMIC + key]

    if not dynamic("enabled").boolean():
        return instances.integer(1, minimum=1)
    minimum = dynamic("minExecutors").integer(0)
    initial = max(dynamic("initialExecutors").integer(0), instances.integer(0), minimum, 1)
    maximum = dynamic("maxExecutors").integer(initial, minimum=max(minimum, 1))
    limit = "" if dynamic("maxExecutors") else f", and with no maxExecutors stop at {maximum}"
    dynamic("enabled").warn(
        f"executors start at {minimum} and grow into idle capacity, whatever the backlog{limit}"
    )
    return replicas(minimum, maximum)


def _submit(spec: Field, name: str | None, settings: Fields) -> list[str]:
    for key, value in spec["sparkConf"].entries().items():
        if value.path in spec.reader.used:
            continue
        if key.startswith(spark_settings.PREFIX):
            spark_settings.check_unread(key, value)
        elif key in _OWN_SETTINGS or key.startswith(_DYNAMIC):
            value.ignore("Muster starts the driver and the executors itself")
        else:
            settings[key] = value.raw_text()
    for key, value in spec["hadoopConf"].entries().items():
        settings[f"spark.hadoop.{key}"] = value.raw_text()
    command = ["spark-submit"]
    main_class, user = spec["mainClass"].text(), spec["proxyUser"].text()
    for flag, text in (("--name", name), ("--class", main_class), ("--proxy-user", user)):
        command += [flag, text] if text else []
    for key, flag in _DEPENDENCIES.items():
        if listed := spec["deps"][key].texts():
            command += [flag, ",".join(listed)]
    for key, value in settings.items():
        command += ["--conf", f"{key}={value}"]
    main = spec["mainApplicationFile"].required()
    arguments = [argument.raw_text() for argument in spec["arguments"].items()]
    return [*command, main.located(main.text().removeprefix("local://")), *arguments]


def _retries(policy: Field, driver: Pod) -> Fields:
    kind = policy["type"].choice("Never", "OnFailure", "Always", default="Never")
    policy.skip("onFailureRetries", "onFailureRetryInterval")
    for key in ("onSubmissionFailureRetries", "onSubmissionFailureRetryInterval"):
        policy[key].ignore("there is no separate submission that could fail")
    if kind == "Never":
        return {}
    interval = policy["onFailureRetryInterval"]
    job = compact(backoff=seconds(interval) if interval.integer() else None)
    if kind == "Always":
        driver.role["on"] = [reaction(["failed", "succeeded"], "restart_job", NO_LIMIT)]
        return job
    return job | compact(retries=policy["onFailureRetries"].integer() or None)


def _setting(spec: Field, key: str) -> Field:
    return spec["sparkConf"][f"spark.kubernetes.{key}"]


def _mebibytes(size: Field, *, keep: bool = False) -> int:
    """Java's sizes count in powers of 1024. With `keep`, the setting is still passed to Spark."""
    text = str(size.value or "") if keep else size.text()
    if not text:
        return 0
    match = re.fullmatch(r"([0-9]{1,15})(?:([kmgt])i?b?)?", text.strip().lower())
    if match is None:
        raise size.error(f"{quoted(text)} is not a size for Spark; write it like 512m or 4g")
    in_bytes = keep and not match[2] and "offHeap" in str(size.path[-1])
    return int(int(match[1]) * (1 / MIB if in_bytes else _UNITS[match[2] or ""]))
