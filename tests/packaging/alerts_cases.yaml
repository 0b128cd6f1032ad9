# For `promtool test rules`. Each case asks for all that is firing, so that a false alarm fails it too.
rule_files: [../../deploy/alerts.yaml]
tests:
  - name: a converged leader, a follower that never led and one repair are quiet
    interval: 1m
    input_series:
      - {series: 'up{job="addonmgr", instance="a"}', values: 1x120}
      - {series: 'up{job="addonmgr", instance="b"}', values: 1x120}
      - {series: 'up{job="other", instance="a"}', values: 0x120}
      - {series: 'addonmgr_leader{job="addonmgr", instance="a"}', values: 1x120}
      - {series: 'addonmgr_leader{job="addonmgr", instance="b"}', values: 0x120}
      - {series: 'addonmgr_last_success_timestamp_seconds{job="addonmgr", instance="a"}', values: 0+60x120}
      - {series: 'addonmgr_last_success_timestamp_seconds{job="addonmgr", instance="b"}', values: 0x120}
      - {series: 'addonmgr_objects{job="addonmgr", instance="a", state="synced"}', values: 12x120}
      - {series: 'addonmgr_objects{job="addonmgr", instance="a", state="kept"}', values: 1x120}
      - {series: 'addonmgr_objects{job="addonmgr", instance="a", state="failed"}', values: 0x120}
      - {series: 'addonmgr_errors{job="addonmgr", instance="a"}', values: 0x120}
      - {series: 'addonmgr_pruning_held{job="addonmgr", instance="a"}', values: 0x120}
      - {series: 'addonmgr_stale{job="addonmgr", instance="b"}', values: 0x120}
      - {series: 'addonmgr_drift_repairs_total{job="addonmgr", instance="a"}', values: 0x100 1x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 2h, exp_samples: []}

  - name: the only daemon goes down
    interval: 1m
    input_series:
      - {series: 'up{job="addonmgr", instance="a"}', values: 1x10 0x20}
      - {series: 'addonmgr_leader{job="addonmgr", instance="a"}', values: 1x10 stale}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="AddonmgrDown"}', value: 1}
          - {labels: '{alertname="AddonmgrNoLeader"}', value: 1}

  - name: one set has only followers
    interval: 1m
    input_series:
      - {series: 'up{job="addonmgr", instance="a"}', values: 1x10}
      - {series: 'up{job="addonmgr-gpu", instance="a"}', values: 1x10}
      - {series: 'addonmgr_leader{job="addonmgr", instance="a"}', values: 1x10}
      - {series: 'addonmgr_leader{job="addonmgr-gpu", instance="a"}', values: 0x10}
    alert_rule_test:
      - alertname: AddonmgrNoLeader
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: addonmgr-gpu, severity: critical}
            exp_annotations:
              summary: No daemon of addonmgr-gpu leads, so nothing applies or repairs its addons.

  - name: a broken file and a refused object
    interval: 1m
    input_series:
      - {series: 'addonmgr_last_success_timestamp_seconds{job="addonmgr", instance="a"}', values: 0x60}
      - {series: 'addonmgr_objects{job="addonmgr", instance="a", state="failed"}', values: 2x60}
      - {series: 'addonmgr_errors{job="addonmgr", instance="a"}', values: 1x60}
      - {series: 'addonmgr_pruning_held{job="addonmgr", instance="a"}', values: 1x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="AddonmgrErrors"}', value: 1}
          - {labels: '{alertname="AddonmgrNotConverged"}', value: 1}
          - {labels: '{alertname="AddonmgrObjectsFailing"}', value: 1}
          - {labels: '{alertname="AddonmgrPruningHeld"}', value: 1}

  - name: a node is upgraded late, and another never
    interval: 1m
    input_series:
      - {series: 'addonmgr_stale{job="addonmgr", instance="a"}', values: 1x30 0x60}
      - {series: 'addonmgr_stale{job="addonmgr", instance="b"}', values: 1x90}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - expr: *firing
        eval_time: 70m
        exp_samples: [{labels: '{alertname="AddonmgrStaleNode"}', value: 1}]

  - name: a rollout that ends, an addon that stays unhealthy under a new leader, and one that no node repairs
    interval: 1m
    input_series:
      - {series: 'addonmgr_addon_healthy{job="addonmgr", instance="a", addon="dns"}', values: 0x8 1 stale}
      - {series: 'addonmgr_addon_healthy{job="addonmgr", instance="a", addon="gpu"}', values: 0x9 stale}
      - {series: 'addonmgr_addon_healthy{job="addonmgr", instance="b", addon="gpu"}', values: _x10 0x20}
      - {series: 'addonmgr_addon_unrepaired{job="addonmgr", instance="b", addon="cni"}', values: 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: count by (alertname, addon) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="AddonmgrAddonUnhealthy", addon="gpu"}', value: 1}
          - {labels: '{alertname="AddonmgrAddonUnrepaired", addon="cni"}', value: 1}

  - name: a rollback that is retried at once, one that holds, a short pause, and one that outlasts its leader
    interval: 1m
    input_series:
      - {series: 'addonmgr_addon_rolled_back{job="addonmgr", instance="a", addon="cni", automatic="false"}', values: 1x3 stale}
      - {series: 'addonmgr_addon_rolled_back{job="addonmgr", instance="a", addon="dns", automatic="true"}', values: 1x60 stale}
      - {series: 'addonmgr_addon_paused{job="addonmgr", instance="a", addon="dns"}', values: 1x120 stale}
      - {series: 'addonmgr_addon_paused{job="addonmgr", instance="a", addon="gpu"}', values: 1x199 stale}
      - {series: 'addonmgr_addon_paused{job="addonmgr", instance="b", addon="gpu"}', values: _x200 1x200}
    promql_expr_test:
      - expr: &by_addon count by (alertname, addon, automatic) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="AddonmgrAddonRolledBack", addon="dns", automatic="true"}', value: 1}]
      - {expr: *by_addon, eval_time: 5h, exp_samples: []}
      - expr: *by_addon
        eval_time: 6h30m
        exp_samples: [{labels: '{alertname="AddonmgrAddonPaused", addon="gpu"}', value: 1}]

  - name: one burst of repairs, and a fight that goes on
    interval: 1m
    input_series:
      - {series: 'addonmgr_drift_repairs_total{job="addonmgr", instance="a"}', values: 0x20 50x70}
      - {series: 'addonmgr_drift_repairs_total{job="addonmgr", instance="b"}', values: 0+1x90}
    promql_expr_test:
      - expr: count by (instance) (count_over_time(ALERTS{alertstate="firing"}[90m]))
        eval_time: 90m
        exp_samples: [{labels: '{instance="b"}', value: 1}]
