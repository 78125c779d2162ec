import subprocess
import sys


def test_worker_exits_with_its_parent_even_if_getppid_is_stale():
    """Simulate Windows by mocking `os.getppid` to return an unrelated process's id."""
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as parent:
        script = f"""
import os, time
from revue_core.text.runtime.shard_execution import _exit_with_parent
os.getppid = lambda: {parent.pid}
_exit_with_parent({parent.pid})
print(flush=True)
time.sleep(60)
"""
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as worker:
            worker.stdout.readline()
            assert worker.poll() is None
            parent.kill()
            assert worker.wait(timeout=30) == 1
