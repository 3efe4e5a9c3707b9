"""Pods that others create with Muster as their scheduler.

The pods of one group are one job. The scheduler gives that job slots, and each waiting pod is bound
to the node of a slot of its shape. A slot with no pod holds capacity for a pod to come.
"""
