"""Sending independent requests side by side, so that their round trips do not add up."""

import threading
from collections.abc import Callable, Collection
from typing import TypeVar

Item = TypeVar("Item")

_WIDTH = 4


def together(work: Callable[[Item], object], items: Collection[Item]) -> None:
    """An error stops what has not begun, and is raised once the rest has ended.

    An executor would not do: the process waits for its threads at exit, and a request can hang.
    """
    todo = iter(list(items))
    errors: list[Exception] = []

    def serve() -> None:
        try:
            for item in todo:
                if not errors:
                    work(item)
        except Exception as error:
            errors.append(error)

    helpers = [threading.Thread(target=serve, daemon=True) for _ in range(min(len(items), _WIDTH) - 1)]
    for helper in helpers:
        helper.start()
    serve()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
