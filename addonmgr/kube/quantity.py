"""Kubernetes quantities. The server writes even a count of 1000 GPUs as `1k`."""

import math
from decimal import Decimal


def amount(quantity: str) -> int:
    # Here, as the client is slow to import.
    from kubernetes.utils import parse_quantity

    exact: Decimal = parse_quantity(quantity)
    return math.ceil(exact)
