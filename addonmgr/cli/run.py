"""`addonmgr run`: the daemon."""

import os
import re
import signal
import sys
from typing import Any

import click

from addonmgr.cli.options import DURATION, Duration, option, sandbox_option, set_options
from addonmgr.cli.terminal import fail, say

_EXAMPLES = """\b
Examples:
  addonmgr run --kubeconfig /etc/kubernetes/admin.conf
  addonmgr run --sandbox --addon-path addons
  addonmgr run --listen 127.0.0.1:9440 --log-format json
"""


def _address(_ctx: click.Context, _param: click.Parameter, value: str | None) -> tuple[str, int] | None:
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]*)):([0-9]{1,5})", value or "")
    if value and not (found and int(found[3]) < 65536):
        raise click.BadParameter(f"{value!r} is not HOST:PORT, as in 127.0.0.1:9440")
    return (found[1] or found[2], int(found[3])) if found else None


@click.command(epilog=_EXAMPLES)
@set_options
@sandbox_option
@option(
    "--interval",
    also="TEST_ADDON_CHECK_INTERVAL_SEC",
    type=Duration(minimum=0.1),
    default="60s",
    show_default=True,
    help="Between resyncs, which read the directory again and check the watches.",
)
@option(
    "--prune-delay", type=DURATION, default="10s", show_default=True, help="How long a manifest must be gone."
)
@option(
    "--leader-elect/--no-leader-elect",
    also="ADDON_MANAGER_LEADER_ELECTION",
    default=True,
    help="Write only while holding the set's Lease. On by default.",
)
@option(
    "--publish/--no-publish",
    default=True,
    help="Keep an Addon object for each addon, for `kubectl get addons`. On by default.",
)
@option("--listen", metavar="HOST:PORT", callback=_address, help="Serve /healthz, /readyz and /metrics.")
@option("--log-format", type=click.Choice(["console", "json"]), default="console", show_default=True)
@option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    show_default=True,
)
def run(
    interval: float,
    leader_elect: bool,
    publish: bool,
    listen: tuple[str, int] | None,
    log_format: str,
    log_level: str,
    **options: Any,
) -> None:
    """Watch the directory and the cluster, and keep them in step."""
    # Until the loop takes the signals over. An import may swallow or wrap an exception, so one is raised
    # only where there is a sandbox to clear away.
    end = sys.exit if options["sandbox"] else os._exit
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda _number, _frame: end(0))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

    from addonmgr.cli.session import open_session
    from addonmgr.daemon.journal import make_logger
    from addonmgr.daemon.loop import Daemon
    from addonmgr.engine.settings import Purpose

    monitor = None
    if listen:
        from addonmgr.daemon.monitor import Monitor

        try:
            monitor = Monitor(*listen)
        except OSError as error:
            fail(f"cannot listen on {listen[0]}:{listen[1]}: {error.strerror}; give --listen another address")
    with open_session(Purpose.RUN, **options) as session:
        log = make_logger(log_format, log_level)

        def greet() -> None:
            for notice in session.notices:
                log.warning("notice", reason=notice)
            if log_format == "json" and session.hints:
                log.info("notice", reason="\n".join(session.hints))
            for hint in () if log_format == "json" else session.hints:
                say(hint, stderr=True)

        Daemon(
            session.settings, session.kubeconfig, log, interval, leader_elect, monitor, greet, publish
        ).run()
