"""Python runs this at start-up, so a child process lands on the same machine as its parent."""

import os
import traceback

try:
    from sim import process

    process.install()
except BaseException:  # or Python would carry on, on the real machine
    traceback.print_exc()
    os._exit(2)
