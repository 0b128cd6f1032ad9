"""How figures are printed."""

import statistics


def spread(values, unit="s", digits=2):
    middle = f"{statistics.median(values):.{digits}f} {unit}"
    return middle if len(values) == 1 else f"{middle} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def latency(seconds):
    ms = sorted(each * 1000 for each in seconds)
    p99 = statistics.quantiles(ms, n=100, method="inclusive")[98]
    return f"median {statistics.median(ms):.0f} ms, p99 {p99:.0f} ms, {len(ms)} samples"


def row(name, value):
    print(f"  {name:<46}{value}", flush=True)
