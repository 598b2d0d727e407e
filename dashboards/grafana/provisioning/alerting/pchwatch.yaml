# Written by pchwatch. Do not edit: `pchwatch-hub export` replaces this file.
apiVersion: 1
groups:
- orgId: 1
  name: pchwatch-pchs
  folder: pchwatch
  interval: 30s
  rules:
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: |-
          max by (worker, builder, bot_owner, incident) (
            max_over_time((time() + 0 * pchwatch_incident_start_timestamp_seconds{impact!="harmless", kind=""} and on (job, instance) pchwatch_hub_redis_up)[6h:30s])
            >= on (job) group_left ()
            max by (job) (max_over_time((time() + 0 * pchwatch_hub_redis_up)[6h:30s]))
          )
          or on (worker)
          max by (worker, builder, bot_owner) (
            max_over_time((time() + 0 * pchwatch_incident_start_timestamp_seconds{impact!="harmless", kind=""} unless on (job, instance) pchwatch_hub_redis_up)[6h:30s])
            >= on (worker) group_left ()
            max by (worker) (max_over_time((time() + 0 * pchwatch_last_report_timestamp_seconds unless on (job, instance) pchwatch_hub_redis_up)[6h:30s]))
          )
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 5m
    noDataState: OK
    title: PchwatchStalePch
    annotations:
      summary: Stale precompiled header in {{ $labels.builder }} on {{ $labels.worker }}
      description: Builds there may fail, or make wrong programs, until it is repaired. {{ if $labels.incident }}The incident's page gives the cause and the cure.{{ else }}Run `pchwatch status` on the worker for the cause and the cure.{{ end }}
      runbook_url: docs/runbooks.md#pchwatchstalepch
      incident_url: '{{ if $labels.incident }}http://127.0.0.1:9418/incidents/{{ $labels.incident }}{{ end }}'
    labels:
      service: pchwatch
      severity: critical
    uid: PchwatchStalePch
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: |-
          max by (worker, builder, bot_owner, incident) (
            max_over_time((time() + 0 * pchwatch_incident_start_timestamp_seconds{kind!=""} and on (job, instance) pchwatch_hub_redis_up)[6h:30s])
            >= on (job) group_left ()
            max by (job) (max_over_time((time() + 0 * pchwatch_hub_redis_up)[6h:30s]))
          )
          or on (worker)
          max by (worker, builder, bot_owner) (
            max_over_time((time() + 0 * pchwatch_incident_start_timestamp_seconds{kind!=""} unless on (job, instance) pchwatch_hub_redis_up)[6h:30s])
            >= on (worker) group_left ()
            max by (worker) (max_over_time((time() + 0 * pchwatch_last_report_timestamp_seconds unless on (job, instance) pchwatch_hub_redis_up)[6h:30s]))
          )
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 5m
    noDataState: OK
    title: PchwatchWrongArtefact
    annotations:
      summary: Wrong object or module in {{ $labels.builder }} on {{ $labels.worker }}
      description: Programs that are built there are wrong until it is repaired. {{ if $labels.incident }}The incident's page gives the cause and the cure.{{ else }}Run `pchwatch status` on the worker for the cause and the cure.{{ end }}
      runbook_url: docs/runbooks.md#pchwatchwrongartefact
      incident_url: '{{ if $labels.incident }}http://127.0.0.1:9418/incidents/{{ $labels.incident }}{{ end }}'
    labels:
      service: pchwatch
      severity: critical
    uid: PchwatchWrongArtefact
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: |-
          max by (worker, builder, bot_owner, incident) (
            max_over_time((time() + 0 * pchwatch_incident_start_timestamp_seconds{impact="harmless"} and on (job, instance) pchwatch_hub_redis_up)[6h:30s])
            >= on (job) group_left ()
            max by (job) (max_over_time((time() + 0 * pchwatch_hub_redis_up)[6h:30s]))
          )
          or on (worker)
          max by (worker, builder, bot_owner) (
            max_over_time((time() + 0 * pchwatch_incident_start_timestamp_seconds{impact="harmless"} unless on (job, instance) pchwatch_hub_redis_up)[6h:30s])
            >= on (worker) group_left ()
            max by (worker) (max_over_time((time() + 0 * pchwatch_last_report_timestamp_seconds unless on (job, instance) pchwatch_hub_redis_up)[6h:30s]))
          )
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 30m
    noDataState: OK
    title: PchwatchHarmlessStalePch
    annotations:
      summary: Harmless stale precompiled header in {{ $labels.builder }} on {{ $labels.worker }}
      description: It breaks nothing now, but the next one may. {{ if $labels.incident }}The incident's page gives the cause and the cure.{{ else }}Run `pchwatch status` on the worker for the cause and the cure.{{ end }}
      runbook_url: docs/runbooks.md#pchwatchharmlessstalepch
      incident_url: '{{ if $labels.incident }}http://127.0.0.1:9418/incidents/{{ $labels.incident }}{{ end }}'
    labels:
      service: pchwatch
      severity: warning
    uid: PchwatchHarmlessStalePch
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: |-
          max by (worker, builder, bot_owner) (increase(pchwatch_repairs_total{outcome="failed"}[1h])) > 0
          and
          last_over_time((max by (worker, builder, bot_owner) (pchwatch_incidents_open))[15m:30s]) > 0
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 5m
    noDataState: OK
    title: PchwatchRepairFailed
    annotations:
      summary: A repair failed in {{ $labels.builder }} on {{ $labels.worker }}
      description: A repair failed within the last hour, and an incident is still open.
      runbook_url: docs/runbooks.md#pchwatchrepairfailed
    labels:
      service: pchwatch
      severity: warning
    uid: PchwatchRepairFailed
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: last_over_time((max by (worker, builder, bot_owner) (pchwatch_incident_recurrences))[15m:30s]) >= 3
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 5m
    noDataState: OK
    title: PchwatchRecurringStalePch
    annotations:
      summary: The same precompiled header keeps going stale in {{ $labels.builder }} on {{ $labels.worker }}
      description: Three or more incidents in 24 hours. Run `pchwatch doctor` on the tree for the cause.
      runbook_url: docs/runbooks.md#pchwatchrecurringstalepch
    labels:
      service: pchwatch
      severity: warning
    uid: PchwatchRecurringStalePch
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: last_over_time((max(pchwatch_bad_pch_workers) or 0 * max(pchwatch_hub_redis_up))[15m:30s]) >= 2
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 5m
    noDataState: OK
    title: PchwatchBadPchOnSeveralWorkers
    annotations:
      summary: One bad precompiled header is on several workers
      description: They probably share a compiler cache, which will poison other workers too.
      runbook_url: docs/runbooks.md#pchwatchbadpchonseveralworkers
    labels:
      service: pchwatch
      severity: warning
    uid: PchwatchBadPchOnSeveralWorkers
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: |-
          avg_over_time((
            max by (worker, builder, bot_owner, verdict) (pchwatch_pchs{verdict=~"suspect|unknown"}) > bool 0
            and on (worker, builder) pchwatch_pchs{verdict!="pending"} > 0
          )[1h:1m]) > 0.5
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 90m
    noDataState: OK
    title: PchwatchUnverifiedPch
    annotations:
      summary: A precompiled header stays {{ $labels.verdict }} in {{ $labels.builder }} on {{ $labels.worker }}
      description: It is proven neither fresh nor stale. Run `pchwatch check --deep` on the tree.
      runbook_url: docs/runbooks.md#pchwatchunverifiedpch
    labels:
      service: pchwatch
      severity: warning
    uid: PchwatchUnverifiedPch
- orgId: 1
  name: pchwatch-monitor
  folder: pchwatch
  interval: 1m
  rules:
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: |-
          (
            last_over_time((time() - max by (worker, bot_owner) (pchwatch_last_report_timestamp_seconds and on (job, instance) pchwatch_hub_redis_up))[15m:30s])
            or on (worker)
            time() - topk by (worker) (1, max by (worker, bot_owner) (
              last_over_time(pchwatch_last_report_timestamp_seconds[1d])
              unless on (job, instance) last_over_time(pchwatch_hub_redis_up[1d])
            ))
          ) > 300
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 10m
    noDataState: OK
    title: PchwatchAgentSilent
    annotations:
      summary: The agent on {{ $labels.worker }} is silent
      description: Nothing is known of this worker's precompiled headers since its last report.
      runbook_url: docs/runbooks.md#pchwatchagentsilent
    labels:
      service: pchwatch
      severity: warning
    uid: PchwatchAgentSilent
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: last_over_time((max by (worker, bot_owner) (pchwatch_watcher_blind_spots))[15m:30s]) > 0
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 15m
    noDataState: OK
    title: PchwatchWatcherBlind
    annotations:
      summary: The agent on {{ $labels.worker }} cannot see everything
      description: It cannot watch or read a directory, or cannot use its ledger. Its log says which.
      runbook_url: docs/runbooks.md#pchwatchwatcherblind
    labels:
      service: pchwatch
      severity: warning
    uid: PchwatchWatcherBlind
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: max by (worker, bot_owner) (pchwatch_name_clash and on (job, instance) pchwatch_hub_redis_up) > 0
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 15m
    noDataState: OK
    title: PchwatchNameClash
    annotations:
      summary: Two agents report as {{ $labels.worker }}
      description: The hub shows the trees of each in turn. Give each machine its own name and token.
      runbook_url: docs/runbooks.md#pchwatchnameclash
    labels:
      service: pchwatch
      severity: warning
    uid: PchwatchNameClash
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: |-
          (group by (job) (last_over_time(pchwatch_hub_redis_up[1d])) or group by (job) (up{job="pchwatch-hub"}))
          unless on (job) pchwatch_hub_redis_up == 1
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 5m
    noDataState: OK
    title: PchwatchHubDown
    annotations:
      summary: The pchwatch hub is down
      description: No replica in job {{ $labels.job }} can be scraped, or Redis is down. New incidents raise no alert.
      runbook_url: docs/runbooks.md#pchwatchhubdown
    labels:
      service: pchwatch
      severity: critical
    uid: PchwatchHubDown
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: |-
          last_over_time((time() - max by (job) (pchwatch_hub_last_task_timestamp_seconds))[15m:30s]) > 120
          or
          last_over_time((min by (job) (min_over_time(pchwatch_queue_depth[10m]) * (resets(pchwatch_queue_depth[10m]) == bool 0) and on (job, instance) pchwatch_hub_redis_up))[15m:30s]) > 0
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 5m
    noDataState: OK
    title: PchwatchQueueStuck
    annotations:
      summary: The pchwatch hub has stopped judging reports
      description: No Celery worker is making progress. New incidents raise no alert.
      runbook_url: docs/runbooks.md#pchwatchqueuestuck
    labels:
      service: pchwatch
      severity: critical
    uid: PchwatchQueueStuck
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: last_over_time((time() - max by (job) (pchwatch_hub_buildbot_last_poll_timestamp_seconds))[15m:30s]) > 1800
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 15m
    noDataState: OK
    title: PchwatchBuildbotPollFailing
    annotations:
      summary: The pchwatch hub cannot poll Buildbot
      description: Stale precompiled headers on workers without an agent go unseen.
      runbook_url: docs/runbooks.md#pchwatchbuildbotpollfailing
    labels:
      service: pchwatch
      severity: warning
    uid: PchwatchBuildbotPollFailing
- orgId: 1
  name: pchwatch-caches
  folder: pchwatch
  interval: 2m
  rules:
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: |-
          max by (worker, bot_owner, kind, cache) (increase(pchwatch_cache_hits_total[3h]))
          / (max by (worker, bot_owner, kind, cache) (increase(pchwatch_cache_hits_total[3h]))
            + max by (worker, bot_owner, kind, cache) (increase(pchwatch_cache_misses_total[3h]))) < 0.1
          and (max by (worker, bot_owner, kind, cache) (increase(pchwatch_cache_hits_total[3h]))
            + max by (worker, bot_owner, kind, cache) (increase(pchwatch_cache_misses_total[3h]))) > 500
          and max by (worker, bot_owner, kind, cache) (increase(pchwatch_cache_hits_total[3d] offset 3h))
          / (max by (worker, bot_owner, kind, cache) (increase(pchwatch_cache_hits_total[3d] offset 3h))
            + max by (worker, bot_owner, kind, cache) (increase(pchwatch_cache_misses_total[3d] offset 3h))) > 0.5
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 1h
    noDataState: OK
    title: PchwatchCacheHitRateCollapsed
    annotations:
      summary: The hit rate of {{ $labels.kind }} {{ $labels.cache }} on {{ $labels.worker }} has collapsed
      description: Under 10% over three hours, after more than 50% in the three days before. `pchwatch misses --week` on the worker says why.
      runbook_url: docs/runbooks.md#pchwatchcachehitratecollapsed
    labels:
      service: pchwatch
      severity: warning
    uid: PchwatchCacheHitRateCollapsed
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: |-
          max by (worker, bot_owner, kind, cache) (increase(pchwatch_cache_hits_total[3h]))
          / (max by (worker, bot_owner, kind, cache) (increase(pchwatch_cache_hits_total[3h]))
            + max by (worker, bot_owner, kind, cache) (increase(pchwatch_cache_misses_total[3h]))) < 0.25
          and (max by (worker, bot_owner, kind, cache) (increase(pchwatch_cache_hits_total[3h]))
            + max by (worker, bot_owner, kind, cache) (increase(pchwatch_cache_misses_total[3h]))) > 500
          and max by (worker, bot_owner, kind, cache) (increase(pchwatch_cache_evictions_total[3h])) > 10
          and max by (worker, bot_owner, kind, cache) (
            max_over_time(pchwatch_cache_size_bytes[3h])
            / (max_over_time(pchwatch_cache_limit_bytes[3h]) > 0)
          ) > 0.8
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 1h
    noDataState: OK
    title: PchwatchCacheThrashing
    annotations:
      summary: '{{ $labels.kind }} {{ $labels.cache }} on {{ $labels.worker }} is thrashing'
      description: It is full, and evicts entries before they are used again.
      runbook_url: docs/runbooks.md#pchwatchcachethrashing
    labels:
      service: pchwatch
      severity: warning
    uid: PchwatchCacheThrashing
- orgId: 1
  name: pchwatch-pipelines
  folder: pchwatch
  interval: 1m
  rules:
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: last_over_time((max by (project, worker, builder, bot_owner) (pchwatch_pipeline_fall_timestamp_seconds))[15m:30s]) > 0
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 5m
    noDataState: OK
    title: PchwatchPipelineHitRateFell
    annotations:
      summary: The hit rate of {{ $labels.builder }}{{ if $labels.project }} in {{ $labels.project }}{{ end }} has fallen
      description: It has been far below its usual rate for several builds. The pipeline's page gives the commit and the cause.
      runbook_url: docs/runbooks.md#pchwatchpipelinehitratefell
      page_url: http://127.0.0.1:9418/pipelines?project={{ if $labels.project }}{{ urlquery $labels.project }}{{ end }}&builder={{ urlquery $labels.builder }}
    labels:
      service: pchwatch
      severity: warning
    uid: PchwatchPipelineHitRateFell
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: |-
          sum by (store) (max without (job, instance) (increase(pchwatch_store_operations_total{outcome=~"error|timeout"}[30m])))
          / (sum by (store) (max without (job, instance) (increase(pchwatch_store_operations_total{}[30m]))) > 20) > 0.1
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 15m
    noDataState: OK
    title: PchwatchStoreFailing
    annotations:
      summary: The remote store {{ $labels.store }} is failing
      description: Over a tenth of its reads and writes in half an hour have failed or timed out.
      runbook_url: docs/runbooks.md#pchwatchstorefailing
      page_url: http://127.0.0.1:9418/stores
    labels:
      service: pchwatch
      severity: warning
    uid: PchwatchStoreFailing
  - condition: B
    data:
    - datasourceUid: ${PCHWATCH_DATASOURCE_UID}
      model:
        expr: |-
          sum by (store) (max without (job, instance) (increase(pchwatch_store_seconds_total{}[30m])))
          / (sum by (store) (max without (job, instance) (increase(pchwatch_store_operations_total{}[30m]))) > 20) > 0.25
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        expression: is_number($A) || is_nan($A) || is_inf($A)
        type: math
        refId: B
      refId: B
    execErrState: KeepLast
    for: 15m
    noDataState: OK
    title: PchwatchStoreSlow
    annotations:
      summary: The remote store {{ $labels.store }} is slow
      description: Its reads and writes have taken over a quarter of a second on average, in half an hour.
      runbook_url: docs/runbooks.md#pchwatchstoreslow
      page_url: http://127.0.0.1:9418/stores
    labels:
      service: pchwatch
      severity: warning
    uid: PchwatchStoreSlow
