# Alerts for programs that use tracing-gpu. The thresholds are a start: set them for your service.
groups:
  - name: tracing-gpu
    rules:
      # A call is stuck if it is at least 2 s old, and far older than the finished calls of its span.
      # The live page and /report.txt of the instance say which call it is, and where it is waiting.
      - alert: CallIsStuck
        expr: sum by (job, instance, span_name) (tracing_gpu_span_stuck) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} of the calls of {{ $labels.span_name }} in flight on {{ $labels.instance }} seem to be stuck"

      # The calls of a stored span never end, so the second half judges such a span by its entries.
      - alert: SpanFails
        expr: |
          (
            sum by (job, span_name) (rate(tracing_gpu_span_failed_total[5m]))
            / (sum by (job, span_name) (rate(tracing_gpu_span_closed_total[5m])) > 0)
            or
            sum by (job, span_name) (rate(tracing_gpu_span_errors_total[5m]))
            / (sum by (job, span_name) (rate(tracing_gpu_span_entries_total[5m])) > 0)
          ) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls of {{ $labels.span_name }} fail in {{ $labels.job }}"

      # Put your handler's name in place of `request`. Classic histograms have a bound at 1 s, so
      # this threshold is exact with them too. So is any power of two from 1 ms up, such as 0.5 or 8.
      - alert: RequestsAreSlow
        expr: |
          (
            histogram_quantile(0.99, sum by (job) (rate(tracing_gpu_span_lifetime_duration_seconds{span_name="request"}[5m])))
            or histogram_quantile(0.99, sum by (job, le) (rate(tracing_gpu_span_lifetime_duration_seconds_bucket{span_name="request"}[5m])))
          ) > 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The p99 latency of requests is {{ $value | humanizeDuration }} in {{ $labels.job }}"

      # An instance's mean entry is over 1.5 times the median of its job's, which takes three
      # instances to mean much. Spans that take less than a tenth of a thread are passed over.
      - alert: InstanceStraggles
        expr: |
          (
            sum by (job, instance, span_name) (rate(tracing_gpu_span_host_time_seconds_total[5m]))
            / sum by (job, instance, span_name) (rate(tracing_gpu_span_entries_total[5m]))
          )
          / on (job, span_name) group_left
          quantile by (job, span_name) (0.5,
            sum by (job, instance, span_name) (rate(tracing_gpu_span_host_time_seconds_total[5m]))
            / (sum by (job, instance, span_name) (rate(tracing_gpu_span_entries_total[5m])) > 0)
          ) > 1.5
          and sum by (job, instance, span_name) (rate(tracing_gpu_span_host_time_seconds_total[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.span_name }} takes {{ $value | humanize }} times as long on {{ $labels.instance }} as is usual in {{ $labels.job }}"

      # Kernel timing, GPU time from streams, a GPU queue or device sampling was asked for, and gives nothing.
      # The live page and /report.txt of the instance say why.
      - alert: SourceIsDown
        expr: max by (job, instance, source) (tracing_gpu_health_source_down) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The profiler of {{ $labels.instance }} cannot measure {{ $labels.source }}"

      # A health counter has risen in the last 15 minutes. `increase` cannot take several metrics at
      # once, so each one's name is moved into the label `loss` first. Nor does it see what a new
      # instance lost before its first scrape, which is what the second half is for.
      - alert: MeasurementsAreLost
        expr: |
          sum by (job, instance, loss) (increase(
            label_replace({__name__=~"tracing_gpu_health_.+_total"},
              "loss", "$1", "__name__", "tracing_gpu_health_(.+)_total")[15m:1m]
          )) > 0
          or
          sum by (job, instance, loss) (label_replace(
            {__name__=~"tracing_gpu_health_.+_total"} > 0
              unless on (job, instance) count_over_time(tracing_gpu_health_series_overflowed_total[1h] offset 15m),
            "loss", "$1", "__name__", "tracing_gpu_health_(.+)_total"))
        labels:
          severity: info
        annotations:
          summary: "The profiler of {{ $labels.instance }} is losing measurements: {{ $labels.loss }}"
