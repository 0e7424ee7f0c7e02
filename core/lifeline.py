"""Work that is done even if this process is killed, by a shell that waits for a pipe from us to close."""

import subprocess


class CleanupShell:
    def __init__(self, script: str, *arguments: str, process_group: int = 0) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", f"trap '' HUP INT TERM; read _; {script}", "tunefleet-lifeline", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=process_group,
        )

    @classmethod
    def for_group(cls, leader: int) -> "CleanupShell":
        """Kills a process group. The shell is a member, so the group's number cannot have been reused."""
        return cls("kill -s KILL 0", process_group=leader)

    def cancel(self) -> None:
        self._shell.kill()
        self._shell.communicate()
