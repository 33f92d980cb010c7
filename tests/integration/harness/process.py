"""Child processes, each with a log file, and ended only by their own pid."""

import atexit
import os
import re
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .waiting import DEADLINE_S, wait_until

SANITIZER_REPORT = re.compile(r"^.*(ERROR: \w+Sanitizer|\w+Sanitizer:|: runtime error: )", re.M)


def assert_no_sanitizer_report(output: str, program: object) -> None:
    if found := SANITIZER_REPORT.search(output):
        raise AssertionError(f"sanitizer report from {program}:\n{output[found.start() :][:8000]}")


def run(
    *argv: object, stdin: str = "", check: bool = True, timeout: float = DEADLINE_S
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end. With `check`, a status other than 0 fails with its output."""
    command = [str(word) for word in argv]
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=True, errors="replace", timeout=timeout
    )
    assert_no_sanitizer_report(done.stderr, command[0])
    if check and done.returncode != 0:
        raise AssertionError(f"{command} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


class Process:
    """A running program whose stdout and stderr are appended to `log`; `with` kills it at the end.

    When a test fails, the end of each *.log file in its tmp_path is shown and the directory kept.
    """

    def __init__(
        self, argv: Sequence[object], log: Path, env: Mapping[str, str] | None = None, **options
    ):
        self.argv = [str(word) for word in argv]
        self.log = log
        with log.open("ab") as sink:
            self._log_offset = sink.tell()
            self._child = subprocess.Popen(
                self.argv,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                env={**os.environ, **(env or {})},
                **{"cwd": log.parent, **options},
            )
        self.pid = self._child.pid
        atexit.register(self._child.kill)  # in case a fixture fails half way

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def output(self) -> str:
        """What this process has written so far."""
        return self.log.read_bytes()[self._log_offset :].decode(errors="replace")

    def assert_running(self) -> None:
        if not self.running:
            status = self._child.returncode
            raise AssertionError(f"{self.argv[0]} exited {status}:\n{self.output()[-8000:]}")

    def wait_until(self, condition: Callable[[], object], what: str, timeout: float = DEADLINE_S):
        """As harness.wait_until, but fails at once if the process exits first."""

        def met():
            if result := condition():
                return result
            return None if self.running else condition() or self.assert_running()

        return wait_until(met, what, timeout)

    def wait(self, timeout: float = DEADLINE_S) -> int:
        """The exit status. A process that outlasts `timeout` is killed, and the test fails."""
        try:
            status = self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"{self.argv[0]} did not exit within {timeout:g} s") from None
        assert_no_sanitizer_report(self.output(), self.argv[0])
        return status

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def stop(self) -> int:
        """SIGTERM; returns the exit status."""
        self.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.wait()

    @property
    def sanitized(self) -> bool:
        """Then most of its memory is the sanitizer's."""
        return "san.so" in Path(f"/proc/{self.pid}/maps").read_text()

    def resident_bytes(self) -> int:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE")

    def peak_resident_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(r"^VmHWM:\s*(\d+) kB", status, re.M)[1]) * 1024
