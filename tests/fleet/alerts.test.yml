# For `promtool test rules`. Each alert has a series that must fire it, and others that must not.
rule_files: [../../monitoring/alerts.yml]

tests:
  - interval: 15s
    input_series:
      - {series: 'tracing_gpu_span_stuck{job="a", instance="x", span_name="request", model="chat"}', values: 0+0x3 1+0x20}
      - {series: 'tracing_gpu_span_stuck{job="a", instance="x", span_name="request", model="code"}', values: 0+0x3 2+0x20}
      # This call ends after half a minute.
      - {series: 'tracing_gpu_span_stuck{job="a", instance="y", span_name="request"}', values: 0+0x9 1 1 0+0x20}
    alert_rule_test:
      - {eval_time: 90s, alertname: CallIsStuck, exp_alerts: []}
      - eval_time: 3m
        alertname: CallIsStuck
        exp_alerts:
          - exp_labels: {job: a, instance: x, span_name: request, severity: critical}
            exp_annotations: {summary: 3 of the calls of request in flight on x seem to be stuck}

  - interval: 1m
    input_series:
      # Each failed call logs three errors, which must not make it count three times.
      - {series: 'tracing_gpu_span_entries_total{job="a", span_name="request"}', values: 0+400x20}
      - {series: 'tracing_gpu_span_errors_total{job="a", span_name="request"}', values: 0+30x20}
      - {series: 'tracing_gpu_span_closed_total{job="a", span_name="request"}', values: 0+100x20}
      - {series: 'tracing_gpu_span_failed_total{job="a", span_name="request"}', values: 0+10x20}
      - {series: 'tracing_gpu_span_entries_total{job="b", span_name="request"}', values: 0+200x20}
      - {series: 'tracing_gpu_span_errors_total{job="b", span_name="request"}', values: 0+12x20}
      - {series: 'tracing_gpu_span_closed_total{job="b", span_name="request"}', values: 0+100x20}
      - {series: 'tracing_gpu_span_failed_total{job="b", span_name="request"}', values: 0+4x20}
      - {series: 'tracing_gpu_span_closed_total{job="idle", span_name="request"}', values: 9+0x20}
      - {series: 'tracing_gpu_span_failed_total{job="idle", span_name="request"}', values: 9+0x20}
      # Stored spans, of which the second has closed once.
      - {series: 'tracing_gpu_span_entries_total{job="c", span_name="layer"}', values: 0+100x20}
      - {series: 'tracing_gpu_span_errors_total{job="c", span_name="layer"}', values: 0+20x20}
      - {series: 'tracing_gpu_span_entries_total{job="d", span_name="layer"}', values: 0+100x20}
      - {series: 'tracing_gpu_span_closed_total{job="d", span_name="layer"}', values: 1+0x20}
      - {series: 'tracing_gpu_span_errors_total{job="d", span_name="layer"}', values: 0+1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: SpanFails, exp_alerts: []}
      - eval_time: 15m
        alertname: SpanFails
        exp_alerts:
          - exp_labels: {job: a, span_name: request, severity: warning}
            exp_annotations: {summary: 10% of the calls of request fail in a}
          - exp_labels: {job: c, span_name: layer, severity: warning}
            exp_annotations: {summary: 20% of the calls of layer fail in c}

  - interval: 1m
    input_series:
      - {series: 'tracing_gpu_span_lifetime_duration_seconds_bucket{job="a", span_name="request", le="1"}', values: 0+980x20}
      - {series: 'tracing_gpu_span_lifetime_duration_seconds_bucket{job="a", span_name="request", le="4"}', values: 0+1000x20}
      - {series: 'tracing_gpu_span_lifetime_duration_seconds_bucket{job="a", span_name="request", le="+Inf"}', values: 0+1000x20}
      - {series: 'tracing_gpu_span_lifetime_duration_seconds_bucket{job="b", span_name="request", le="1"}', values: 0+991x20}
      - {series: 'tracing_gpu_span_lifetime_duration_seconds_bucket{job="b", span_name="request", le="4"}', values: 0+1000x20}
      - {series: 'tracing_gpu_span_lifetime_duration_seconds_bucket{job="b", span_name="request", le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: RequestsAreSlow
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations: {summary: The p99 latency of requests is 2.5s in a}

  - interval: 1m
    input_series:
      - {series: 'tracing_gpu_span_entries_total{job="a", instance="x", span_name="step"}', values: 0+100x20}
      - {series: 'tracing_gpu_span_entries_total{job="a", instance="y", span_name="step"}', values: 0+100x20}
      - {series: 'tracing_gpu_span_entries_total{job="a", instance="z", span_name="step"}', values: 0+50x20}
      - {series: 'tracing_gpu_span_host_time_seconds_total{job="a", instance="x", span_name="step"}', values: 0+20x20}
      - {series: 'tracing_gpu_span_host_time_seconds_total{job="a", instance="y", span_name="step"}', values: 0+20x20}
      - {series: 'tracing_gpu_span_host_time_seconds_total{job="a", instance="z", span_name="step"}', values: 0+20x20}
      # An idle instance has no mean, and must not pull the median down.
      - {series: 'tracing_gpu_span_entries_total{job="a", instance="idle", span_name="step"}', values: 5+0x20}
      - {series: 'tracing_gpu_span_host_time_seconds_total{job="a", instance="idle", span_name="step"}', values: 1+0x20}
      # This span is three times as slow on z, but too small to matter.
      - {series: 'tracing_gpu_span_entries_total{job="a", instance="x", span_name="log"}', values: 0+100x20}
      - {series: 'tracing_gpu_span_entries_total{job="a", instance="y", span_name="log"}', values: 0+100x20}
      - {series: 'tracing_gpu_span_entries_total{job="a", instance="z", span_name="log"}', values: 0+100x20}
      - {series: 'tracing_gpu_span_host_time_seconds_total{job="a", instance="x", span_name="log"}', values: 0+1x20}
      - {series: 'tracing_gpu_span_host_time_seconds_total{job="a", instance="y", span_name="log"}', values: 0+1x20}
      - {series: 'tracing_gpu_span_host_time_seconds_total{job="a", instance="z", span_name="log"}', values: 0+3x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: InstanceStraggles
        exp_alerts:
          - exp_labels: {job: a, instance: z, span_name: step, severity: warning}
            exp_annotations: {summary: step takes 2 times as long on z as is usual in a}

  - interval: 1m
    input_series:
      - {series: 'tracing_gpu_health_source_down{job="a", instance="x", source="kernels"}', values: 1+0x9}
      - {series: 'tracing_gpu_health_source_down{job="a", instance="x", source="devices"}', values: 0+0x9}
    alert_rule_test:
      - eval_time: 5m
        alertname: SourceIsDown
        exp_alerts:
          - exp_labels: {job: a, instance: x, source: kernels, severity: warning}
            exp_annotations: {summary: The profiler of x cannot measure kernels}

  - interval: 1m
    input_series:
      - {series: 'tracing_gpu_health_series_overflowed_total{job="a", instance="x"}', values: 0+0x24 7+0x30}
      # These were lost before the first scrape.
      - {series: 'tracing_gpu_health_text_cut_total{job="a", instance="x"}', values: 3+0x55}
      - {series: 'tracing_gpu_health_tree_folded_total{job="a", instance="x"}', values: 2+0x55}
      # A restart sets the counter back, which is no loss.
      - {series: 'tracing_gpu_health_series_overflowed_total{job="a", instance="y"}', values: _x19 0+0x35}
      - {series: 'tracing_gpu_health_text_cut_total{job="a", instance="y"}', values: _x19 3+0x4 0+0x30}
    alert_rule_test:
      - eval_time: 10m
        alertname: MeasurementsAreLost
        exp_alerts:
          - exp_labels: {job: a, instance: x, loss: text_cut, severity: info}
            exp_annotations: {summary: "The profiler of x is losing measurements: text_cut"}
          - exp_labels: {job: a, instance: x, loss: tree_folded, severity: info}
            exp_annotations: {summary: "The profiler of x is losing measurements: tree_folded"}
      - eval_time: 30m
        alertname: MeasurementsAreLost
        exp_alerts:
          - exp_labels: {job: a, instance: x, loss: series_overflowed, severity: info}
            exp_annotations: {summary: "The profiler of x is losing measurements: series_overflowed"}
      - {eval_time: 50m, alertname: MeasurementsAreLost, exp_alerts: []}
