"""The clocks of a measured process, which a workload that fakes the time cannot reach.

freezegun replaces them in `time` and in every module that imported one by name. It leaves a `partial` alone.
"""

import time
from functools import partial

wall_clock_ns = partial(time.perf_counter_ns)
process_clock_ns = partial(time.process_time_ns)
thread_clock_ns = partial(time.thread_time_ns)
