"""What Muster reads of the gateway's own configuration file."""
# ruff: noqa: N815

from __future__ import annotations

from pydantic import Field

from muster.formats.parsing.document import read_document
from muster.model.base import Text, Whole
from muster.protocols.base import Lenient

DEFAULT_MAX_RUNNING_MILLIS = 12 * 3600 * 1000


class SparkCluster(Lenient):
    id: Text
    weight: Whole = 0
    sparkVersions: tuple[Text, ...] = ()
    queues: tuple[Text, ...] = ()
    sparkConf: dict[Text, Text] = Field(default_factory=dict)


class SparkImage(Lenient):
    name: Text
    types: tuple[Text, ...] = ()
    version: Text


class GatewayQueue(Lenient):
    name: Text
    users: tuple[Text, ...] = ()
    maxRunningMillis: Whole = DEFAULT_MAX_RUNNING_MILLIS
    maxExecutorInstances: Whole = 5000
    driverNodeLabelKey: Text = ""
    driverNodeLabelValues: tuple[Text, ...] = ()
    executorNodeLabelKey: Text = ""
    executorNodeLabelValues: tuple[Text, ...] = ()
    executorSpotNodeLabelValues: tuple[Text, ...] = ()


class GatewaySettings(Lenient):
    defaultSparkConf: dict[Text, Text] = Field(default_factory=dict)
    fixedSparkConf: dict[Text, Text] = Field(default_factory=dict)
    sparkClusters: tuple[SparkCluster, ...] = ()
    sparkImages: tuple[SparkImage, ...] = ()
    queues: tuple[GatewayQueue, ...] = ()
    s3Bucket: Text = ""
    s3Folder: Text = ""


def read_settings(file: str | None) -> GatewaySettings:
    if file is None:
        return GatewaySettings()
    document = read_document(file)
    with document.locating():
        return GatewaySettings.parse(document.data)
