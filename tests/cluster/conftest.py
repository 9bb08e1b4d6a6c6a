"""Ray leaves threads and signal handlers in its driver, so these tests get a run of their own."""

import os
import secrets
import sys

# Ray publishes no builds for other versions.
if not (3, 11) <= sys.version_info < (3, 15):
    collect_ignore = ["test_actors.py"]

os.environ.update(
    # Else a call without a connection would start a cluster with Ray's defaults.
    RAY_ENABLE_AUTO_CONNECT="0",
    # Else Ray reads or writes a token in the home folder.
    RAY_AUTH_TOKEN=secrets.token_hex(),
    # Else Ray kills actors when other programs fill the machine.
    RAY_memory_monitor_refresh_ms="0",
    # A slow machine is not a lost one.
    RAY_health_check_failure_threshold="100",
    RAY_worker_register_timeout_seconds="300",
)
