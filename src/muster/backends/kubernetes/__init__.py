"""Runs tasks as pods. Needs the `kubernetes` extra.

`backend` hands the control loop's calls to the cluster's own event loop. There, `view` caches nodes
and pods through `api`, and `nodes` reports their capacity to the scheduler. `tasks` reconciles each
attempt with the pod that `pods` describes, `logs` copies its log, and `external` schedules the pods
that others create.
"""
