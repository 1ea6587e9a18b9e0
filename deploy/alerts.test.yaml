# For `promtool test rules`. Each alert fires for the job `bad`, and stays quiet for the jobs beside it.
# A series has one sample a minute: `0+60x30` starts at 0 and grows by 60 for 30 minutes, and `_` is a missing sample.
rule_files: [alerts.yaml]
tests:
  - name: a provider's errors count, and our own aborts neither count nor hide them
    interval: 1m
    input_series:
      - {series: 'toolnexus_llm_request_outcomes_total{job="bad", model="down", outcome="ok"}', values: 0+80x30}
      - {series: 'toolnexus_llm_request_outcomes_total{job="bad", model="down", outcome="unavailable"}', values: 0+20x30}
      - {series: 'toolnexus_llm_request_outcomes_total{job="bad", model="down", outcome="aborted"}', values: 0+900x30}
      - {series: 'toolnexus_llm_request_outcomes_total{job="bad", model="no-key", outcome="rejected"}', values: 0+1x30}
      - {series: 'toolnexus_llm_request_outcomes_total{job="aborts", model="m", outcome="ok"}', values: 0+10x30}
      - {series: 'toolnexus_llm_request_outcomes_total{job="aborts", model="m", outcome="unavailable"}', values: 0x30}
      - {series: 'toolnexus_llm_request_outcomes_total{job="aborts", model="m", outcome="aborted"}', values: 0+90x30}
      - {series: 'toolnexus_llm_request_outcomes_total{job="aborts", model="m", outcome="too_long"}', values: 0+10x30}
      - {series: 'toolnexus_llm_requests_total{job="aborts", model="m", status="ok"}', values: 0+10x30}
      - {series: 'toolnexus_llm_requests_total{job="aborts", model="m", status="error"}', values: 0+100x30}
      - {series: 'toolnexus_llm_request_outcomes_total{job="few", model="m", outcome="ok"}', values: 0+95x30}
      - {series: 'toolnexus_llm_request_outcomes_total{job="few", model="m", outcome="unavailable"}', values: 0+5x30}
      - {series: 'toolnexus_llm_request_outcomes_total{job="idle", model="m", outcome="unavailable"}', values: 7x30}
    alert_rule_test:
      - {alertname: ToolnexusProviderFailing, eval_time: 4m}
      - alertname: ToolnexusProviderFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: bad, model: down, severity: critical}
            exp_annotations:
              summary: >-
                Over 10% of the requests to down fail.
                `toolnexus-sidecar ps` lists who retries, and `toolnexus-sidecar inspect SESSION HANDLE` shows the failure.
          - exp_labels: {job: bad, model: no-key, severity: critical}
            exp_annotations:
              summary: >-
                Over 10% of the requests to no-key fail.
                `toolnexus-sidecar ps` lists who retries, and `toolnexus-sidecar inspect SESSION HANDLE` shows the failure.

  - name: a model that cools down again and again, but not one that does so once
    interval: 1m
    input_series:
      - series: toolnexus_model_cooling_down{job="bad", name="default", model="m"}
        values: 1 1 1 0 1 1 1 0 1 1 1 0 1 1 1 0
      - {series: 'toolnexus_model_cooling_down{job="once", name="default", model="m"}', values: 0x12 1 1 1}
    alert_rule_test:
      - alertname: ToolnexusModelCoolingDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: bad, name: default, severity: warning}
            exp_annotations:
              summary: >-
                The model default has been cooling down for most of 10 minutes.
                `toolnexus-sidecar watch SESSION` shows what the provider answers.

  - name: accounts that stay exhausted, counted once over replicas
    interval: 1m
    input_series:
      - {series: 'toolnexus_exhausted_accounts{job="bad", instance="a"}', values: 2x10}
      - {series: 'toolnexus_exhausted_accounts{job="bad", instance="b"}', values: 2x10}
      - {series: 'toolnexus_exhausted_accounts{job="raised", instance="a"}', values: 1x7 0 0 0}
    alert_rule_test:
      - alertname: ToolnexusAccountsExhausted
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: bad, severity: info}
            exp_annotations:
              summary: >-
                Accounts that refuse requests at their ceilings: 2.
                `toolnexus-sidecar account show` lists their ceilings and spend.

  - name: tasks that fail, but not those that are interrupted
    interval: 1m
    input_series:
      - {series: 'toolnexus_run_errors_total{job="bad", model="m"}', values: 0+2x20}
      - {series: 'toolnexus_tasks_total{job="bad", status="error"}', values: 0+2x20}
      - {series: 'toolnexus_tasks_total{job="bad", status="done"}', values: 0+8x20}
      - {series: 'toolnexus_run_errors_total{job="aborts", model="m"}', values: 0+1x20}
      - {series: 'toolnexus_tasks_total{job="aborts", status="error"}', values: 0+1x20}
      - {series: 'toolnexus_tasks_total{job="aborts", status="interrupted"}', values: 0+50x20}
    alert_rule_test:
      - alertname: ToolnexusTasksFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: Over 10% of tasks end in an error or a timeout. `toolnexus-sidecar ps --failed` lists them.

  - name: one old Request, but not a queue that is never empty and always moves
    interval: 1m
    input_series:
      - {series: 'toolnexus_oldest_open_request_age_seconds{job="bad", instance="a"}', values: 0+60x90}
      - {series: 'toolnexus_oldest_open_request_age_seconds{job="bad", instance="b"}', values: 0+60x90}
      - {series: 'toolnexus_oldest_open_request_age_seconds{job="busy", instance="a"}', values: 300x90}
      - {series: 'toolnexus_open_requests{job="busy", instance="a"}', values: 40x90}
    alert_rule_test:
      - {alertname: ToolnexusRequestUnanswered, eval_time: 59m}
      - alertname: ToolnexusRequestUnanswered
        eval_time: 90m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: >-
                A Request has had no Answer for 1h 30m 0s.
                `toolnexus-sidecar ps --state suspended` lists who waits.

  - name: a source that stays down, but not one that restarts
    interval: 1m
    input_series:
      - {series: 'toolnexus_source_up{job="bad", instance="a", name="files", kind="mcp"}', values: 1 1 0x8}
      - {series: 'toolnexus_source_up{job="bad", instance="b", name="files", kind="mcp"}', values: 1x10}
      - {series: 'toolnexus_source_up{job="restarts", instance="a", name="files", kind="mcp"}', values: 1x8 0 0}
    alert_rule_test:
      - alertname: ToolnexusSourceDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: bad, instance: a, name: files, kind: mcp, severity: warning}
            exp_annotations:
              summary: The source files is down on a. `toolnexus-sidecar tools` shows why.

  - name: calls that keep waiting, but not those that a restarted host takes
    interval: 1m
    input_series:
      - {series: 'toolnexus_calls_waiting_for_host{job="bad", tool="pay"}', values: _ _ 1 3 2 4}
      - {series: 'toolnexus_calls_waiting_for_host{job="restarts", tool="pay"}', values: _ _ 9 stale _ 9}
    alert_rule_test:
      - alertname: ToolnexusCallsWaitingForHost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: bad, tool: pay, severity: warning}
            exp_annotations:
              summary: >-
                Calls of pay have been waiting for 2 minutes, since no host serves it or has room.
                `toolnexus-sidecar tools` shows how many serve it.

  - name: hosts that have all left, but not those that moved to another replica or never were
    interval: 1m
    input_series:
      - {series: 'toolnexus_connected_hosts{job="bad", instance="a"}', values: 2 2 0x8}
      - {series: 'toolnexus_connected_hosts{job="moved", instance="a"}', values: 2 2 0x8}
      - {series: 'toolnexus_connected_hosts{job="moved", instance="b"}', values: 0 0 2x8}
      - {series: 'toolnexus_connected_hosts{job="never", instance="a"}', values: 0x10}
    alert_rule_test:
      - alertname: ToolnexusHostsGone
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: >-
                Every host of tools has disconnected. `toolnexus-sidecar tools` lists the tools that nobody serves.

  - name: a config that stays refused, but not one that was mended
    interval: 1m
    input_series:
      - {series: 'toolnexus_config_last_reload_successful{job="bad", instance="a"}', values: 1 1 0x8}
      - {series: 'toolnexus_config_last_reload_successful{job="mended", instance="a"}', values: 1 0x7 1 1}
    alert_rule_test:
      - alertname: ToolnexusReloadFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: bad, instance: a, severity: warning}
            exp_annotations:
              summary: >-
                a refused its new config, and runs on the old one.
                `toolnexus-sidecar check --config FILE` shows why, as does its log.

  - name: a store that stays silent, but not one that misses a scrape
    interval: 1m
    input_series:
      - {series: 'toolnexus_connected_hosts{job="bad", instance="a"}', values: 0x5}
      - {series: 'toolnexus_open_requests{job="bad", instance="a"}', values: 0 0 stale}
      - {series: 'toolnexus_connected_hosts{job="once", instance="a"}', values: 0x5}
      - {series: 'toolnexus_open_requests{job="once", instance="a"}', values: 0x4 stale}
    alert_rule_test:
      - alertname: ToolnexusStoreNotAnswering
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: bad, instance: a, severity: critical}
            exp_annotations:
              summary: >-
                The store of a does not answer.
                `toolnexus-sidecar health` shows whether it still serves, and its log has the store's error.

  - name: five slow commits in a hundred, but not five in a thousand
    interval: 1m
    input_series:
      - {series: 'toolnexus_commit_duration_seconds_bucket{job="bad", le="0.1"}', values: 0+95x20}
      - {series: 'toolnexus_commit_duration_seconds_bucket{job="bad", le="0.25"}', values: 0+100x20}
      - {series: 'toolnexus_commit_duration_seconds_bucket{job="bad", le="+Inf"}', values: 0+100x20}
      - {series: 'toolnexus_commit_duration_seconds_bucket{job="few", le="0.1"}', values: 0+995x20}
      - {series: 'toolnexus_commit_duration_seconds_bucket{job="few", le="0.25"}', values: 0+1000x20}
      - {series: 'toolnexus_commit_duration_seconds_bucket{job="few", le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - alertname: ToolnexusCommitsSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: >-
                Over 1% of commits take more than 100 ms, so the disk or the database is slow or busy.
                `toolnexus-sidecar ps --state running` shows the load on it.
