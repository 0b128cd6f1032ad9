# Prometheus rules. They take one job, whose name starts with "addonmgr", to be one set's daemons.
groups:
  - name: addonmgr
    rules:
      - alert: AddonmgrDown
        expr: up{job=~"addonmgr.*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "addonmgr on {{ $labels.instance }} does not answer."

      - alert: AddonmgrNoLeader
        # A daemon that is down exports no addonmgr_leader at all.
        expr: count by (job) (up{job=~"addonmgr.*"}) unless on (job) (addonmgr_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No daemon of {{ $labels.job }} leads, so nothing applies or repairs its addons."

      - alert: AddonmgrNotConverged
        # The newest of all nodes, as a follower's stays at the time when it last led.
        expr: time() - max by (job) (addonmgr_last_success_timestamp_seconds) > 900
        # It is 0 after a start, until the first success.
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The addons of {{ $labels.job }} have not converged lately. Run addonmgr status."

      - alert: AddonmgrObjectsFailing
        expr: addonmgr_objects{state=~"failed|blocked"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Objects {{ $labels.state }} on {{ $labels.instance }}: {{ $value }}. Run addonmgr status."

      - alert: AddonmgrAddonUnhealthy
        # It is 0 during a rollout too. Without `instance`, a new leader does not start the wait anew.
        expr: max by (job, addon) (addonmgr_addon_healthy) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The addon {{ $labels.addon }} is not healthy. Run kubectl get addons."

      - alert: AddonmgrAddonUnrepaired
        expr: max by (job, addon) (addonmgr_addon_unrepaired) == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The cluster has not stored the running revision of {{ $labels.addon }}, so no node repairs it. Run addonmgr status."

      - alert: AddonmgrAddonRolledBack
        expr: max by (job, addon, automatic) (addonmgr_addon_rolled_back) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The addon {{ $labels.addon }} is rolled back, and does not run what its files ask for. Run addonmgr status."

      - alert: AddonmgrAddonPaused
        # By the command, by its folder or by an object's annotation. An incident gets a few hours.
        expr: max by (job, addon) (addonmgr_addon_paused) == 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "The addon {{ $labels.addon }} is still paused, in whole or in part, so it is not upgraded or repaired. Run addonmgr status."

      - alert: AddonmgrErrors
        expr: addonmgr_errors > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "addonmgr on {{ $labels.instance }} has a standing error, such as a broken file. See its log."

      - alert: AddonmgrPruningHeld
        expr: addonmgr_pruning_held == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "addonmgr on {{ $labels.instance }} is holding back all pruning. Its log says why."

      - alert: AddonmgrStaleNode
        expr: addonmgr_stale == 1
        # Nodes get new files one at a time, so this is normal during an upgrade.
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The directory on {{ $labels.instance }} is behind another node's. Update its files."

      - alert: AddonmgrFightingAnotherWriter
        expr: increase(addonmgr_drift_repairs_total[30m]) > 5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "addonmgr on {{ $labels.instance }} keeps undoing edits. Its log names the other writer."
