"""The nursery imports this, and with it all that the workers will need."""

import ctypes
import logging
import os
import signal
from importlib import import_module

from boxplace.imports import quick_imports
from boxplace_tasks.nursery import PRELOADS_VARIABLE

_PR_SET_PDEATHSIG = 1

ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # Or it would finish its imports after a command has failed.
signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C the command stops its workers itself.
with quick_imports():
    for _module in ("boxplace_tasks.steps", *os.environ.get(PRELOADS_VARIABLE, "").split()):
        import_module(_module)
logging.getLogger("distributed").setLevel(logging.CRITICAL)  # Prefect's handler would print its every step.
