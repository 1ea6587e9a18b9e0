# Prometheus rules for the sidecar's /metrics: list this file under `rule_files`.
# Each `job` is taken for one deployment. The thresholds are a start, so change them to suit your traffic.
groups:
  - name: toolnexus-models
    rules:
      # Requests that the sidecar aborted itself are on neither side of the ratio.
      - alert: ToolnexusProviderFailing
        expr: >
          sum by (job, model) (rate(toolnexus_llm_request_outcomes_total{outcome=~"unavailable|rejected"}[5m]))
          / sum by (job, model) (rate(toolnexus_llm_request_outcomes_total{outcome!="aborted"}[5m])) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            Over 10% of the requests to {{ $labels.model }} fail.
            `toolnexus-sidecar ps` lists who retries, and `toolnexus-sidecar inspect SESSION HANDLE` shows the failure.

      # Between two pauses a model is tried again, so the gauge is not 1 throughout an outage.
      - alert: ToolnexusModelCoolingDown
        expr: max by (job, name) (avg_over_time(toolnexus_model_cooling_down[10m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The model {{ $labels.name }} has been cooling down for most of 10 minutes.
            `toolnexus-sidecar watch SESSION` shows what the provider answers.

      - alert: ToolnexusAccountsExhausted
        expr: max by (job) (toolnexus_exhausted_accounts) > 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: >-
            Accounts that refuse requests at their ceilings: {{ $value }}.
            `toolnexus-sidecar account show` lists their ceilings and spend.

  - name: toolnexus-work
    rules:
      # A run's timeout counts here, so this also tells of a provider that hangs.
      - alert: ToolnexusTasksFailing
        expr: sum by (job) (rate(toolnexus_run_errors_total[10m])) / sum by (job) (rate(toolnexus_tasks_total[10m])) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 10% of tasks end in an error or a timeout. `toolnexus-sidecar ps --failed` lists them.

      - alert: ToolnexusRequestUnanswered
        expr: max by (job) (toolnexus_oldest_open_request_age_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: >-
            A Request has had no Answer for {{ $value | humanizeDuration }}.
            `toolnexus-sidecar ps --state suspended` lists who waits.

  - name: toolnexus-tools
    rules:
      - alert: ToolnexusSourceDown
        expr: toolnexus_source_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The source {{ $labels.name }} is down on {{ $labels.instance }}. `toolnexus-sidecar tools` shows why.

      # One call may wait on several replicas at once.
      - alert: ToolnexusCallsWaitingForHost
        expr: max by (job, tool) (toolnexus_calls_waiting_for_host) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            Calls of {{ $labels.tool }} have been waiting for 2 minutes, since no host serves it or has room.
            `toolnexus-sidecar tools` shows how many serve it.

      # A deployment that uses no hosts never fires this.
      - alert: ToolnexusHostsGone
        expr: >
          sum by (job) (toolnexus_connected_hosts) == 0
          and sum by (job) (max_over_time(toolnexus_connected_hosts[1h])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Every host of tools has disconnected. `toolnexus-sidecar tools` lists the tools that nobody serves.

  - name: toolnexus-daemon
    rules:
      - alert: ToolnexusReloadFailed
        expr: toolnexus_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} refused its new config, and runs on the old one.
            `toolnexus-sidecar check --config FILE` shows why, as does its log.

      # A scrape has the first series always, and the second only where the store has answered.
      - alert: ToolnexusStoreNotAnswering
        expr: toolnexus_connected_hosts unless toolnexus_open_requests
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            The store of {{ $labels.instance }} does not answer.
            `toolnexus-sidecar health` shows whether it still serves, and its log has the store's error.

      - alert: ToolnexusCommitsSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(toolnexus_commit_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Over 1% of commits take more than 100 ms, so the disk or the database is slow or busy.
            `toolnexus-sidecar ps --state running` shows the load on it.
