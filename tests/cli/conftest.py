import json
import shlex
from dataclasses import dataclass

import pytest

from wfcli.cli import main
from wfcli.ops import cache


@dataclass(frozen=True)
class CommandResult:
    status: int
    stdout: str
    stderr: str

    @property
    def records(self):
        return [json.loads(line) for line in self.stdout.splitlines()]


@pytest.fixture
def run_command(monkeypatch, capsys, tmp_path):
    """Runs a `wf` command line in this process, with an empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WF_TRACEBACK", raising=False)
    # Tests count the lines on stderr, which must not depend on the state of the kernel cache.
    monkeypatch.setattr(cache, "log_compilation_once", lambda _: None)

    def run_command(command_line, *arguments):
        capsys.readouterr()
        status = main.run([*shlex.split(command_line), *map(str, arguments)])
        return CommandResult(status, *capsys.readouterr())

    return run_command
