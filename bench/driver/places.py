"""Where jobs run (this host, the lab or real hosts), and what must be set up there first."""
from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

SOURCE = Path(__file__).resolve().parents[2]
LAB = str(SOURCE / "tests/lab/lab")
PROGRAMS = {"mpibench": ["mpibench.c", "patterns.c", "matching.c", "overlap.c", "counters.c",
                         "applications.c", "one_sided.c", "idle.c", "turns.c", "buffers.c",
                         "pairs.c", "all_ranks.c", "bare.c"],
            "memory": ["memory.c"], "instructions": ["instructions.c"]}
SCRIPTS = ["callgrind", "perftest", "whole-program"]


class Failure(Exception):
    """Ends the command with a message."""


@dataclass
class Place:
    kind: str  # host, lab or hosts
    hosts: list[str]
    folder: Path  # holds the programs, and is the working folder of every job
    component_path: str
    cores: int = 0  # of the smallest host

    @property
    def description(self) -> str:
        return {"host": "this host", "lab": "software RDMA, all ranks in one emulated guest",
                "hosts": ", ".join(self.hosts)}[self.kind]

    def mpirun(self, ranks: int) -> list[str]:
        command = ["mpirun", "-np", str(ranks), "--oversubscribe"]
        if not self.hosts:
            return command + ["--map-by", "core"]
        slots = -(-ranks // len(self.hosts))
        return command + ["--map-by", "node",
                          "--host", ",".join(f"{host}:{slots}" for host in self.hosts)]

    @contextlib.contextmanager
    def started(self, command: Sequence[str], seconds: float, stdin: int,
                stderr: int | IO[str]) -> Iterator[subprocess.Popen[str]]:
        """The time limit applies beside mpirun, which then ends its ranks."""
        limited = ["timeout", "--foreground", "--kill-after=10", f"{seconds:g}", *command]
        if self.kind == "lab":
            limited = [LAB, "on", "n0", shlex.join(limited)]
        with subprocess.Popen(limited, cwd=self.folder, stdin=stdin, text=True, errors="replace",
                              stdout=subprocess.PIPE, stderr=stderr) as job:
            try:
                yield job
            finally:
                job.terminate()  # on an interrupt; SIGKILL would orphan the ranks

    def run(self, command: Sequence[str], seconds: float) -> subprocess.CompletedProcess[str]:
        with self.started(command, seconds, subprocess.DEVNULL, subprocess.PIPE) as job:
            output, errors = job.communicate()
        return subprocess.CompletedProcess(command, job.returncode, output, errors)


def names(text: str) -> list[str]:
    """A list as people type it: with commas, spaces or both."""
    listed = list(dict.fromkeys(text.replace(",", " ").split()))
    if not listed:
        raise argparse.ArgumentTypeError("the list is empty")
    return listed


def host_names(text: str) -> list[str]:
    hosts = names(text)
    if len(hosts) < 2 or any(":" in host or host.startswith("-") for host in hosts):
        raise argparse.ArgumentTypeError(f"needs two or more host names, as in a,b; not '{text}'")
    return hosts


def add_options(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--lab", action="store_true", help=(
        "run over Soft-RoCE, in one emulated guest with two cores; if the variable LAB names a "
        "running lab (tests/lab/lab), that one is used and left running"))
    where.add_argument("--hosts", metavar="A,B", type=host_names, default=[], help=(
        "run on these hosts; they need the same Open MPI and must see the build folder"))
    parser.add_argument("--build", metavar="DIR", type=Path, help=(
        "take vbuf from this ready build folder, instead of building it in build/bench; the "
        "benchmark programs are put into DIR/bench"))
    parser.add_argument("--no-install", action="store_true",
                        help="name missing packages instead of installing them")


def kind_of(options: argparse.Namespace) -> str:
    return "lab" if options.lab else "hosts" if options.hosts else "host"


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout.strip()


def setup(code: str, *arguments: str) -> str:
    """Runs shell code that uses scripts/setup.sh."""
    return output_of("bash", "-c", f'source "$0" && {code}', str(SOURCE / "scripts/setup.sh"),
                     *arguments)


def build_programs(folder: Path, wanted: Sequence[str]) -> None:
    sources = SOURCE / "bench/programs"
    newest = max(path.stat().st_mtime for path in sources.iterdir())
    mpicc = Path(str(shutil.which("mpirun"))).with_name("mpicc")
    folder.mkdir(exist_ok=True)
    built_with = folder / "mpicc.path"
    if not built_with.exists() or built_with.read_text() != str(mpicc):
        for name in PROGRAMS:
            (folder / name).unlink(missing_ok=True)
        built_with.write_text(str(mpicc))
    for name in wanted:
        program = folder / name
        if not program.exists() or program.stat().st_mtime < newest:
            output_of(str(mpicc), "-std=c11", "-D_GNU_SOURCE", "-O2", "-g", "-pthread",
                      "-o", str(program), *(str(sources / file) for file in PROGRAMS[name]))
    for name in SCRIPTS:
        shutil.copy(sources / name, folder)


def enter_lab(place: Place, component: Path, cleanup: contextlib.ExitStack) -> None:
    running = "LAB" in os.environ and subprocess.run(
        [LAB, "on", "n0", "true"], stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
    if not running:
        if "LAB" not in os.environ:
            os.environ["LAB"] = cleanup.enter_context(
                tempfile.TemporaryDirectory(prefix="vbuf-bench-", dir="/var/tmp"))
        os.environ.update(LAB_NODES="1", LAB_CPUS="2")
        os.environ.setdefault("LAB_PORT", "22260")
        print("Starting the lab", file=sys.stderr)
        cleanup.callback(output_of, LAB, "down")
        output_of(LAB, "up")
    # The guest caches all files but those in the shared folder.
    shared = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=output_of(LAB, "share"))))
    for path in [*place.folder.iterdir(), component]:
        if path.is_file():
            shutil.copy(path, shared)
    (shared / "mca_pml_vbuf.so").symlink_to(component.name)  # a copy would be a second engine
    place.folder = shared
    place.component_path = f"{shared}:{setup('ompi_path pkglibdir')}"


def count_cores(place: Place) -> int:
    """Also shows early that mpirun reaches every host, and that each sees the programs."""
    check = ["sh", "-c", 'ls "$0" >/dev/null && nproc', str(place.folder / "mpibench")]
    if place.hosts:
        check = [*place.mpirun(len(place.hosts)), "--bind-to", "none", *check]
    done = place.run(check, 120)
    if done.returncode != 0:
        raise Failure(f"{done.stderr}cannot start a job on {place.description}. mpirun must reach "
                      f"every host, and each must see {place.folder}: keep the source, or the "
                      "folder given with --build, on a shared file system.")
    return min(int(word) for word in done.stdout.split() if word.isdigit())


@contextlib.contextmanager
def prepared(options: argparse.Namespace, programs: Sequence[str], packages: Sequence[str] = (),
             needs_vbuf: bool = True) -> Iterator[Place]:
    build = (options.build or SOURCE / "build/bench").resolve()
    component = build / ".libs/mca_btl_vbuf.so"
    if options.build and needs_vbuf and not component.exists():
        raise Failure(f"{options.build} is not a build folder of vbuf: {component} is missing")
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    if options.no_install:
        os.environ["NO_INSTALL"] = "1"
    lab_packages = output_of(LAB, "packages").split() if options.lab else []
    setup('install_packages "${BUILD_PACKAGES[@]}" "$@"', *packages, *lab_packages)
    if not shutil.which("mpirun"):
        raise Failure("there is no mpirun on PATH")
    build.mkdir(parents=True, exist_ok=True)
    if needs_vbuf and not options.build:
        print(f"Building vbuf in {build}", file=sys.stderr)
        setup('build_vbuf "$1"', str(build))
    build_programs(build / "bench", programs)

    place = Place(kind_of(options), options.hosts, build / "bench",
                  setup('vbuf_component_path "$1"', str(build)))
    with contextlib.ExitStack() as cleanup:
        if options.lab:
            enter_lab(place, component, cleanup)
        place.cores = count_cores(place)
        yield place


def run_command(name: str, main: Callable[[], int]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the lab is stopped
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"{name}: a step of the set-up failed with status {error.returncode}; see above")
    except (Failure, OSError) as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
