"""Kubernetes quantities. The server writes even a count of 1000 GPUs as `1k`."""

import math
from decimal import Decimal

_SUFFIXES = {
    **{f"{prefix}i": Decimal(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
    **{prefix: Decimal(1000) ** power for power, prefix in enumerate("kMGTPE", 1)},
    "m": Decimal("0.001"),
}


def amount(quantity: str) -> int:
    for suffix, factor in _SUFFIXES.items():
        if quantity.endswith(suffix):
            return math.ceil(Decimal(quantity.removesuffix(suffix)) * factor)
    return math.ceil(Decimal(quantity))
