apiVersion: v2
name: muster
description: Queue, schedule and run batch and distributed AI jobs.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
