"""What one thread may be in the middle of when another forks, and the child must not inherit."""

import os
import threading

# Held to import a part of kdstore on first use, which lets programs that only read start sooner.
# A fork waits for it, because the child would wait for ever for a module that was half imported.
late_import = threading.RLock()
os.register_at_fork(
    before=late_import.acquire,
    after_in_parent=late_import.release,
    after_in_child=late_import.release,
)
