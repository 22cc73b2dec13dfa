# Add this file to `rule_files`. The rules hold for a scraped daemon and for `server.metrics_file` alike.
# `critical` means that jobs are not getting on, and that it will stay so until someone acts.
groups:
  - name: jobtracker
    rules:
      - alert: JobtrackerMetricsMissing
        # The second half notices one site of several, for a day.
        expr: |
          absent(last_over_time(jobtracker_last_pass_timestamp_seconds[1d]))
          or (last_over_time(jobtracker_last_pass_timestamp_seconds[1d]) unless jobtracker_last_pass_timestamp_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: jobtracker's metrics have stopped coming.
          description: Check that the daemon runs, and that the scrape's token has not expired.

      - alert: JobtrackerNoPass
        expr: time() - jobtracker_last_pass_timestamp_seconds > 300
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: jobtracker has made no pass for over five minutes.
          description: No job starts or is stopped at its limit. Read the log of the daemon or the timer.

      - alert: JobtrackerCredentialsRefused
        expr: jobtracker_credentials_refused == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: jobtracker's credentials for the {{ $labels.part }} do not work.
          description: Run `jobtracker doctor`, and renew them.

      - alert: JobtrackerClusterUnusable
        expr: jobtracker_cluster_up == 0 unless ignoring (part) jobtracker_credentials_refused{part="cluster"} == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: jobtracker cannot use the cluster.
          description: Cluster jobs are on hold. `jobtracker doctor` gives the cause.

      - alert: JobtrackerIntakeDown
        expr: jobtracker_intake_up == 0 unless ignoring (part) jobtracker_credentials_refused{part="intake"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: jobtracker takes no jobs from its intake queue.
          description: Messages wait in the queue. `jobtracker doctor` gives the cause.

      - alert: JobtrackerIntakeRefusesMessages
        expr: increase(jobtracker_refusals_total{kind="intake"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: jobtracker has refused messages from its intake queue.
          description: They are in the dead-letter queue, each with its cause.

      - alert: JobtrackerDiskFull
        expr: jobtracker_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: jobtracker's disk is down to its reserve.
          description: No job starts, and logs may be cut short. `jobtracker doctor` names the largest logs.

      - alert: JobtrackerDiskLow
        expr: jobtracker_disk_free_bytes < 2 * jobtracker_disk_reserve_bytes unless ignoring (holds) jobtracker_disk_full == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The disk with jobtracker's {{ $labels.holds }} has less than twice its reserve free.
          description: Make room, or run `jobtracker store prune`.

      - alert: JobtrackerMessagesUndelivered
        # A busy receiver nearly always has some that wait, but then the number also falls.
        expr: |
          jobtracker_undelivered_notifications{status="waiting"} > 0
          and resets(jobtracker_undelivered_notifications{status="waiting"}[15m]) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Messages to the receiver {{ $labels.receiver }} are not getting through.
          description: See `jobtracker deliveries list`, and the daemon's log.

      - alert: JobtrackerMessagesSetAside
        expr: jobtracker_undelivered_notifications{status="set aside"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The receiver {{ $labels.receiver }} has refused messages.
          description: See `jobtracker deliveries list`, and then run `jobtracker deliveries resend` or `drop`.

      - alert: JobtrackerJobsWaitLong
        # Waits that someone asked for do not count, and none does while the queue is paused.
        expr: |
          jobtracker_waiting_age_seconds{reason!~"Paused|Budget|BeginTime|Dependency|RetryDelay"} > 86400
          unless ignoring (reason) jobtracker_jobs_waiting{reason="Paused"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A job that was submitted over a day ago still waits, as {{ $labels.reason }}.
          description: See `jobtracker top` and `jobtracker why`.
