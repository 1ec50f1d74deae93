"""On PYTHONPATH, this gives real job processes a small engine whose every row can be checked."""

import sys
import types

from wavescope.engines import Engine

sys.modules["wavescope.counting.engine"] = module = types.ModuleType("wavescope.counting.engine")
module.ENGINE = Engine(tasks={"count": "counting_task:count"}, compare="", subject="")
