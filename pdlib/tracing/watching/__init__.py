"""Runs plain Python once and tells when a second run could differ. Refuses writes, randomness and clocks.

`events` reports each instruction of user code, `frames` follows the values that they pass, `calls`, `reads` and
`writes` decide what each use means, and `guards` keeps what must stay true.
"""

from pdlib.tracing.watching.events import unwatched
from pdlib.tracing.watching.observed import Observed, Opaque, Watch
from pdlib.tracing.watching.origins import is_user_frame, user_line
from pdlib.tracing.watching.run import watched

__all__ = ["Observed", "Opaque", "Watch", "is_user_frame", "unwatched", "user_line", "watched"]
