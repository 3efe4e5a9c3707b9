"""Runs tasks as processes on this machine.

`forker` and `supervisor` run outside the server, and supervisors outlive it. They import little,
since every task has a supervisor of its own. They share only an attempt's directory with the
server, which holds its `record` and its log.
"""
