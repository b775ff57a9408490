"""Runs several jobs side by side, of which only one is awake at a time. A shared machine's speed
drifts within seconds, so only figures that were measured right after each other compare well."""
from __future__ import annotations

import contextlib
import subprocess
import tempfile
from collections.abc import Sequence
from typing import IO

from places import Place

ASLEEP = "waiting for a turn\n"  # printed by mpibench --turns


class Player:
    """A job that has been started, and has reached its first sleep or its end."""

    def __init__(self, job: subprocess.Popen[str], errors: IO[str]) -> None:
        self.job, self.errors, self.output = job, errors, ""
        self.is_asleep = self.listen()

    def listen(self) -> bool:
        assert self.job.stdout
        for line in self.job.stdout:
            if line == ASLEEP:
                return True
            self.output += line
        return False

    def take_turn(self) -> None:
        assert self.job.stdin
        with contextlib.suppress(BrokenPipeError):  # it has died in its sleep; its status tells
            print(file=self.job.stdin, flush=True)
        self.is_asleep = self.listen()

    def outcome(self) -> subprocess.CompletedProcess[str]:
        self.job.communicate()
        self.errors.seek(0)
        return subprocess.CompletedProcess(self.job.args, self.job.returncode, self.output,
                                           self.errors.read())


def run_in_turns(place: Place, commands: Sequence[Sequence[str]],
                 seconds_each: float) -> list[subprocess.CompletedProcess[str]]:
    """Each job limits the time of its own turns. The limit here is for an mpirun that hangs."""
    with contextlib.ExitStack() as cleanup:
        players = []
        for command in commands:
            errors = cleanup.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            players.append(Player(cleanup.enter_context(place.started(
                command, seconds_each * (len(commands) + 1), subprocess.PIPE, errors)), errors))
        while sleepers := [player for player in players if player.is_asleep]:
            for player in sleepers:
                player.take_turn()
        outcomes = [player.outcome() for player in players]
    return outcomes
