"""Making sure that Ctrl-C stops the command.

Python discards an exception raised inside a garbage-collection callback, of which JAX has one, and a
library may swallow one too. So the signal is also remembered, and nothing is finished once it has come.
"""

import _thread
import signal
import sys
import threading
from typing import Any

_RETRY_SECONDS = 0.01
_heard = False


def listen() -> None:
    """Take over Ctrl-C, and `kill`, which then clears up in the same way. Only for a process that is ours."""
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # A shell's background jobs ignore it.
        signal.signal(signal.SIGINT, _interrupt)
    sys.unraisablehook = _raise_again


def stop_if_interrupted() -> None:
    if _heard:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A retry that is still on its way then does nothing.
        raise KeyboardInterrupt


def _interrupt(*_: Any) -> None:
    global _heard
    _heard = True
    raise KeyboardInterrupt


def _raise_again(discarded: Any) -> None:
    if not issubclass(discarded.exc_type, KeyboardInterrupt):
        sys.__unraisablehook__(discarded)
        return
    # An exception raised here would be discarded as well, so it has to come a little later.
    retry = threading.Timer(_RETRY_SECONDS, _thread.interrupt_main, [signal.SIGTERM])
    retry.daemon = True
    retry.start()
