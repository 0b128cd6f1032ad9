"""Imports the package once, and then runs the installed script in a fork for each request. See forks.py."""

import atexit
import gc
import importlib
import os
import pickle
import pkgutil
import random
import runpy
import socket
import sys
from contextlib import suppress

# It draws a key when it is imported, which two commands must not share.
_NOT_AHEAD = "addonmgr.engine.offline.objects"


def import_ahead(name):
    with suppress(ImportError):
        module = importlib.import_module(name)
        for each in pkgutil.iter_modules(getattr(module, "__path__", ()), f"{name}."):
            import_ahead(each.name)


def serve(requests):
    """Returns only in a fork, with what it is to run."""
    while True:
        request, descriptors, *_ = socket.recv_fds(requests, 1 << 20, 4)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not request:
            os._exit(0)
        if not os.fork():
            requests.close()
            fork_and_report(*descriptors)
            return pickle.loads(request)
        for descriptor in descriptors:
            os.close(descriptor)


def fork_and_report(report, *streams):
    """The parent writes the child's process id, and then its exit code."""
    pid = os.fork()
    for number, stream in enumerate(streams):
        if not pid:
            os.dup2(stream, number)
        os.close(stream)
    if pid:
        try:
            os.write(report, b"%d" % pid)
            os.write(report, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    os.close(report)


def end(codes):
    """Threads have ended and exit handlers have run. To take the modules apart would copy every page."""
    if codes and isinstance(codes[0], int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(codes[0])


if __name__ == "__main__":
    # First, so that it runs last.
    atexit.register(end, codes := [])
    gc.disable()
    sys.modules[_NOT_AHEAD] = None
    import_ahead("addonmgr")
    del sys.modules[_NOT_AHEAD]
    generators = [each for each in gc.get_objects() if type(each) is random.Random]
    # A collection in a fork would copy every page.
    gc.freeze()
    gc.enable()
    sys.argv, environment, folder = serve(socket.socket(fileno=int(sys.argv[1])))
    for generator in generators:
        generator.seed()
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        codes.append(ending.code)
        raise
