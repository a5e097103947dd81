# A plain Prometheus rule file. Every selector names the same job and namespace in the same words, because
# the chart replaces that text with its own. docs/monitoring.md has a runbook entry for each alert.
# Results never keep `instance` or `pod` unless they are about one replica, so a failover starts no new alert.
groups:
  - name: tutti
    rules:
      - alert: TuttiNoLeader
        expr: |
          max by (job, namespace) (tutti_leading{job="tutti-metrics",namespace="tutti-system"}) == 0
          or absent(tutti_leading{job="tutti-metrics",namespace="tutti-system"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No Tutti replica is reconciling.
          description: No replica in {{ $labels.namespace }} leads, or none can be scraped.

      - alert: TuttiLeaderNotReady
        expr: |
          max by (job, namespace) (
            tutti_leading{job="tutti-metrics",namespace="tutti-system"} == 1
            and tutti_ready{job="tutti-metrics",namespace="tutti-system"} == 0
          )
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Tutti's leader can reconcile nothing.
          description: The leader in {{ $labels.namespace }} fails /readyz. Its log says why.

      - alert: TuttiNamespaceUnusable
        expr: |
          max by (job, namespace, object_namespace) (
            tutti_namespace_usable{job="tutti-metrics",namespace="tutti-system"}
          ) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Tutti cannot serve one of its namespaces.
          description: The namespace {{ $labels.object_namespace }} is missing, or Tutti lacks permissions in it.

      # The window outlasts the longest retry delay, and `for` outlasts the window, so one burst never fires.
      # Retries of blocked objects are left out of the total too, or one of them would drown the errors.
      - alert: TuttiReconcileErrors
        expr: |
          sum by (job, namespace, controller) (
            rate(tutti_reconcile_unexpected_errors_total{job="tutti-metrics",namespace="tutti-system"}[20m])
          )
          /
          (
            sum by (job, namespace, controller) (
              rate(controller_runtime_reconcile_total{job="tutti-metrics",namespace="tutti-system"}[20m])
            )
            - sum by (job, namespace, controller) (
              rate(controller_runtime_reconcile_errors_total{job="tutti-metrics",namespace="tutti-system"}[20m])
              - rate(tutti_reconcile_unexpected_errors_total{job="tutti-metrics",namespace="tutti-system"}[20m])
            )
          )
          > 0.1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A Tutti controller keeps failing.
          description: >-
            {{ $value | humanizePercentage }} of the reconciles of {{ $labels.controller }} fail on something
            other than a blocked object.

      # A queue holds each key once, so one that has stopped moving levels off instead of growing for ever.
      - alert: TuttiQueueGrowing
        expr: |
          sum by (job, namespace, controller) (workqueue_depth{job="tutti-metrics",namespace="tutti-system"}) > 10
          and
          sum by (job, namespace, controller) (
            avg_over_time(workqueue_depth{job="tutti-metrics",namespace="tutti-system"}[5m])
          )
          > 0.9 * sum by (job, namespace, controller) (
            avg_over_time(workqueue_depth{job="tutti-metrics",namespace="tutti-system"}[5m] offset 10m)
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A Tutti controller is falling behind.
          description: '{{ $value }} objects wait for {{ $labels.controller }}, and the queue is not draining.'

      # Even a watch of a kind that never changes is confirmed every 75 s.
      - alert: TuttiWatchStale
        expr: tutti_informer_staleness_seconds{job="tutti-metrics",namespace="tutti-system"} > 120
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A Tutti cache may be out of date.
          description: >-
            {{ $labels.instance }} has heard nothing of {{ $labels.resource }} for
            {{ $value | humanizeDuration }}.

      - alert: TuttiKindSkipped
        expr: max by (job, namespace, crd) (tutti_crd_usable{job="tutti-metrics",namespace="tutti-system"}) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Tutti is not managing one of its kinds.
          description: The CRD {{ $labels.crd }} is missing, or is not Tutti's.

      # The gauge is 0 for a gang that only queues, and for a paused object.
      # last_over_time bridges a failover, when nobody reports objects. min lets the new leader end the alert.
      - alert: TuttiObjectNotReady
        expr: |
          min by (job, namespace, group, kind, object_namespace, name) (
            last_over_time(tutti_object_awaiting_ready{job="tutti-metrics",namespace="tutti-system"}[3m])
          ) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: An object stays unready.
          description: >-
            {{ $labels.kind }}.{{ $labels.group }}
            {{ with $labels.object_namespace }}{{ . }}/{{ end }}{{ $labels.name }} has not been Ready for 30
            minutes. Its Ready condition says why.

      - alert: TuttiNodeTaskFailed
        expr: |
          min by (job, namespace, name) (
            last_over_time(tutti_runtimetaskgroup_failed_tasks{job="tutti-metrics",namespace="tutti-system"}[3m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: A node task has failed.
          description: RuntimeTaskGroup {{ $labels.name }} has a failed task on {{ $value }} of its nodes.

      # last_over_time bridges a failover. max lets the new leader end the alert with a renewed certificate.
      - alert: TuttiCertificateExpiring
        expr: |
          max by (job, namespace, node, certificate) (
            last_over_time(tutti_runtimetaskgroup_certificate_expiry_timestamp_seconds{job="tutti-metrics",namespace="tutti-system"}[3m])
          ) < time() + 30 * 86400
        labels:
          severity: warning
        annotations:
          summary: A control-plane certificate expires within 30 days.
          description: >-
            The certificate {{ $labels.certificate }} on {{ $labels.node }} expires at
            {{ $value | humanizeTimestamp }}.

      - alert: TuttiCertificateExpiring
        expr: |
          max by (job, namespace, node, certificate) (
            last_over_time(tutti_runtimetaskgroup_certificate_expiry_timestamp_seconds{job="tutti-metrics",namespace="tutti-system"}[3m])
          ) < time() + 7 * 86400
        labels:
          severity: critical
        annotations:
          summary: A control-plane certificate expires within 7 days.
          description: >-
            The certificate {{ $labels.certificate }} on {{ $labels.node }} expires at
            {{ $value | humanizeTimestamp }}.
