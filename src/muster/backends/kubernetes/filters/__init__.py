"""Where a pod may run, by the hard constraints that kube-scheduler has."""
