"""Pods that others create with Muster as their scheduler.

The pods of one group are one job. The scheduler gives that job seats, and each waiting pod is bound
to the node of a seat of its shape. A seat with no pod holds room for one that is still to come.
"""
