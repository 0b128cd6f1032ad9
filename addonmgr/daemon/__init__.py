"""The long-running loop: triggers, signals, leadership, systemd, probes and metrics."""
