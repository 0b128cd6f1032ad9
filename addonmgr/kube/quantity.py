"""Kubernetes quantities. The server writes even a count of 1000 GPUs as `1k`."""

import math
from decimal import Decimal

from kubernetes.utils import parse_quantity


def amount(quantity: str) -> int:
    exact: Decimal = parse_quantity(quantity)
    return math.ceil(exact)
