"""A moment at which no other Python thread is at work in C code."""

import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

_ATTEMPTS = 5
_PAUSE = 0.002  # seconds between attempts
_LONG_TURN = 1.0  # seconds for which a thread that wakes has to leave this one the GIL


def while_others_sleep(action: Callable[[], object]) -> bool:
    """Call `action` if every other Python thread is blocked in a wait, and say whether that happened.

    A thread that wakes needs the GIL before it can start anything. So `action` must be brief and keep the GIL.
    """
    if len(sys._current_frames()) == 1:
        action()
        return True
    if sys.platform != "linux" or not getattr(sys, "_is_gil_enabled", lambda: True)():
        return False
    turn = sys.getswitchinterval()
    for _ in range(_ATTEMPTS):
        sys.setswitchinterval(_LONG_TURN)
        try:
            if _others_sleep():
                action()
                return True
        finally:
            sys.setswitchinterval(turn)
        time.sleep(_PAUSE)
    return False


def _others_sleep() -> bool:
    others = _other_threads()
    try:
        before = _cpu_times(others)
        # Reading a state gives up the GIL. Equal times, read with the GIL held, show that nobody ran since.
        return all(map(_is_asleep, others)) and others == _other_threads() and _cpu_times(others) == before
    except OSError:  # a thread has ended, or the system does not know it
        return False


def _other_threads() -> list[int]:
    """The system's number for each thread, or 0 for one that `threading` did not start."""
    numbers = {thread.ident: thread.native_id for thread in threading.enumerate()}
    return [numbers.get(ident) or 0 for ident in sys._current_frames() if ident != threading.get_ident()]


def _cpu_times(threads: list[int]) -> list[int]:
    # Linux's number for a thread's clock. `pthread_getcpuclockid` gives it too, but may crash if the thread has ended.
    return [time.clock_gettime_ns(~thread << 3 | 6) for thread in threads]


def _is_asleep(thread: int) -> bool:
    return Path(f"/proc/self/task/{thread}/stat").read_bytes().rpartition(b")")[2].split()[0] == b"S"
