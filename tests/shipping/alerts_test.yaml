# Unit tests of the alert rules, for `promtool test rules`. They read ALERTS, so as not to repeat each rule's prose.
rule_files: [../../systemd/prometheus/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy site is quiet, with a busy receiver and old refusals
    interval: 1m
    input_series:
      - {series: 'jobtracker_last_pass_timestamp_seconds{instance="a"}', values: 0+60x130}
      - {series: 'jobtracker_cluster_up{instance="a"}', values: 1x60 0x3 1x70}
      - {series: 'jobtracker_intake_up{instance="a"}', values: 1x60 0 1x70}
      - {series: 'jobtracker_credentials_refused{instance="a", part="cluster"}', values: 0x130}
      - {series: 'jobtracker_disk_full{instance="a"}', values: 0x130}
      - {series: 'jobtracker_disk_free_bytes{instance="a", holds="logs"}', values: 1000x130}
      - {series: 'jobtracker_disk_reserve_bytes{instance="a", holds="logs"}', values: 100x130}
      - {series: 'jobtracker_refusals_total{instance="a", kind="intake"}', values: 4x130}
      - {series: 'jobtracker_undelivered_notifications{instance="a", receiver="r", status="waiting"}', values: 900-1x130}
      - {series: 'jobtracker_undelivered_notifications{instance="a", receiver="r", status="set aside"}', values: 0x130}
      - {series: 'jobtracker_waiting_age_seconds{instance="a", reason="Limit"}', values: 0+60x130}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, instance) (ALERTS{alertstate="firing"})', eval_time: 64m, exp_samples: []}
      - {expr: *firing, eval_time: 130m, exp_samples: []}

  - name: passes stop on one site, and the metrics on another
    interval: 1m
    input_series:
      - {series: 'jobtracker_last_pass_timestamp_seconds{instance="a"}', values: 0+60x5 300x30}
      - {series: 'jobtracker_last_pass_timestamp_seconds{instance="b"}', values: 0+60x5 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="JobtrackerNoPass", instance="a"}', value: 1}
          - {labels: '{alertname="JobtrackerMetricsMissing", instance="b"}', value: 1}

  - name: no metrics ever came
    interval: 1m
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="JobtrackerMetricsMissing"}', value: 1}]}

  - name: refused credentials raise one alert for each part, and another outage its own
    interval: 1m
    input_series:
      - &passes {series: 'jobtracker_last_pass_timestamp_seconds{instance="a"}', values: 0+60x130}
      - {series: 'jobtracker_cluster_up{instance="a"}', values: 0x20}
      - {series: 'jobtracker_intake_up{instance="a"}', values: 0x20}
      - {series: 'jobtracker_credentials_refused{instance="a", part="cluster"}', values: 1x20}
      - {series: 'jobtracker_credentials_refused{instance="a", part="intake"}', values: 1x20}
      - {series: 'jobtracker_cluster_up{instance="b"}', values: 0x20}
      - {series: 'jobtracker_intake_up{instance="b"}', values: 0x20}
      - {series: 'jobtracker_credentials_refused{instance="b", part="cluster"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="JobtrackerCredentialsRefused", instance="a"}', value: 2}
          - {labels: '{alertname="JobtrackerClusterUnusable", instance="b"}', value: 1}
          - {labels: '{alertname="JobtrackerIntakeDown", instance="b"}', value: 1}

  - name: the disk runs low, and then fills
    interval: 1m
    input_series:
      - *passes
      - {series: 'jobtracker_disk_full{instance="a"}', values: 0x20 1x20}
      - {series: 'jobtracker_disk_free_bytes{instance="a", holds="logs"}', values: 150x20 90x20}
      - {series: 'jobtracker_disk_reserve_bytes{instance="a", holds="logs"}', values: 100x41}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="JobtrackerDiskLow", instance="a"}', value: 1}]}
      - {expr: *firing, eval_time: 25m, exp_samples: [{labels: '{alertname="JobtrackerDiskFull", instance="a"}', value: 1}]}

  - name: messages pile up or are set aside, and the intake refuses its first or a further one
    interval: 1m
    input_series:
      - *passes
      - {series: 'jobtracker_undelivered_notifications{instance="a", receiver="r", status="waiting"}', values: 1+1x70}
      - {series: 'jobtracker_undelivered_notifications{instance="a", receiver="r", status="set aside"}', values: 1x70}
      - {series: 'jobtracker_refusals_total{instance="a", kind="intake"}', values: 0x50 1x20}
      - {series: 'jobtracker_refusals_total{instance="b", kind="intake"}', values: 3x50 4x20}
      - {series: 'jobtracker_refusals_total{instance="c", kind="token"}', values: 0+9x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="JobtrackerMessagesUndelivered", instance="a"}', value: 1}
          - {labels: '{alertname="JobtrackerMessagesSetAside", instance="a"}', value: 1}
          - {labels: '{alertname="JobtrackerIntakeRefusesMessages", instance="a"}', value: 1}
          - {labels: '{alertname="JobtrackerIntakeRefusesMessages", instance="b"}', value: 1}

  - name: a long wait counts unless it was asked for or the queue is paused
    interval: 1m
    input_series:
      - *passes
      - {series: 'jobtracker_waiting_age_seconds{instance="a", reason="Unschedulable"}', values: 90000+60x70}
      - {series: 'jobtracker_waiting_age_seconds{instance="a", reason="BeginTime"}', values: 90000+60x70}
      - {series: 'jobtracker_waiting_age_seconds{instance="a", reason="Dependency"}', values: 90000+60x70}
      - {series: 'jobtracker_waiting_age_seconds{instance="a", reason="Budget"}', values: 90000+60x70}
      - {series: 'jobtracker_waiting_age_seconds{instance="b", reason="Paused"}', values: 90000+60x70}
      - {series: 'jobtracker_waiting_age_seconds{instance="b", reason="Queued"}', values: 90000+60x70}
      - {series: 'jobtracker_jobs_waiting{instance="b", reason="Paused"}', values: 1x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - {expr: *firing, eval_time: 65m, exp_samples: [{labels: '{alertname="JobtrackerJobsWaitLong", instance="a"}', value: 1}]}
