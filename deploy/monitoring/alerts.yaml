# Alert rules for Prometheus. An installation is one value of `job` and, on Kubernetes, `namespace`.
groups:
  - name: muster-server
    rules:
      - alert: MusterAbsent
        expr: absent(muster_build_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Muster server is being scraped.
          action: Check that one runs, and that the scrape token has not expired. Tasks run on.
      - alert: MusterReplicaDown
        expr: up == 0 and on (job, namespace) muster_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The replica {{ $labels.instance }} does not answer.
          action: Read its log. The others serve meanwhile.
      - alert: MusterHasNoLeader
        expr: max by (job, namespace) (muster_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, so no job starts.
          action: Check the database, and look for "cannot lead" in the replicas' logs.
      - alert: MusterLeaderKeepsChanging
        expr: max by (job, namespace) (muster_leader_term - muster_leader_term offset 15m) > 5
        labels: {severity: warning}
        annotations:
          summary: The leader has changed {{ $value }} times in 15 minutes.
          action: Look for replicas that crash or lack CPU, and for a slow database.
      - alert: MusterDatabaseUnreachable
        expr: muster_database_reachable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The replica {{ $labels.instance }} cannot reach the database.
          action: Its log has the cause. Tasks run on.
      - alert: MusterLoopStuck
        expr: muster_loop_responsive == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The control loop of {{ $labels.instance }} does not answer.
          action: Look for a blocked transaction in the database, then restart the replica.
      - alert: MusterLoopFailing
        expr: increase(muster_loop_failures_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The control loop of {{ $labels.instance }} cannot commit.
          action: Look for "will resume from the store" in its log. A disk may be full.
      - alert: MusterLoopSlow
        expr: histogram_quantile(0.9, rate(muster_loop_turn_seconds_bucket[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One in ten turns of {{ $labels.instance }} takes over a second.
          action: If commits take most of that, the database is slow. If not, give it more CPU.
      - alert: MusterRequestsFail
        expr: >-
          sum by (job, namespace) (rate(muster_http_requests_total{status=~"5.."}[5m]))
          / sum by (job, namespace) (rate(muster_http_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail."
          action: The dashboard shows the routes, and the log the cause.
      - alert: MusterArchiveUnreachable
        expr: muster_archive_reachable == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Logs cannot be written to the archive.
          action: The leader's log has the cause. They are kept, and copied once it is back.

  - name: muster-work
    rules:
      - alert: MusterClusterUnreachable
        expr: max by (job, namespace, cluster) (muster_cluster_reachable) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The cluster {{ $labels.cluster }} does not answer.
          action: "`muster clusters` has the cause. New jobs go to the others."
      - alert: MusterNodesDown
        expr: >-
          sum by (job, namespace, cluster) (muster_nodes{state="down"})
          / sum by (job, namespace, cluster) (muster_nodes) > 0.1
          and on (job, namespace, cluster) muster_cluster_reachable == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes of {{ $labels.cluster }} are down."
          action: "`muster nodes` lists them."
      - alert: MusterNodeSetAside
        expr: max by (job, namespace, cluster) (muster_nodes{state="set_aside"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A node of {{ $labels.cluster }} kept failing jobs, and gets no more.
          action: "`muster nodes` names it and says why."
      - alert: MusterTasksKeepGettingLost
        expr: sum by (job, namespace) (increase(muster_tasks_ended_total{outcome="lost"}[15m])) > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Tasks keep being lost through no fault of their own.
          action: Run `muster doctor`, and read the history of a job that was requeued.
      - alert: MusterQueueBelowGuarantee
        expr: >-
          max by (job, namespace, queue, resource) (
            muster_queue_waiting > 0
            and muster_queue_used + muster_queue_waiting <= muster_queue_guaranteed
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs of {{ $labels.queue }} wait within its guarantee of {{ $labels.resource }}.
          action: "`muster why` on one of them says what holds it."
      - alert: MusterJobWaitsLong
        expr: max by (job, namespace, queue) (muster_queue_longest_wait_seconds{parent=""}) > 86400
        labels: {severity: info}
        annotations:
          summary: A job in {{ $labels.queue }} has waited for capacity for over a day.
          action: "`muster why` on it says what would start it."
      - alert: MusterPreemptsMuch
        expr: >-
          sum by (job, namespace) (increase(muster_tasks_preempted_total[1h]))
          > clamp_min(sum by (job, namespace) (increase(muster_tasks_placed_total[1h])) / 4, 20)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Over a quarter of the tasks that start are preempted.
          action: Raise `min_runtime`, or revisit the guarantees.
