"""`gems sanitize -- COMMAND`: runs NVIDIA's compute-sanitizer, and sums up its logs."""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..userfiles import UserError

TOOLS = ("memcheck", "racecheck")

_PREFIX = "========="
_TOTAL = re.compile(r"ERROR SUMMARY: (\d+) errors?$|RACECHECK SUMMARY: (\d+) hazards?")
_NOT_A_FINDING = re.compile(r"COMPUTE-SANITIZER|ERROR SUMMARY|LEAK SUMMARY|Target application returned")
# Newer releases write `at kernel+0x70 in file.py:12`, older ones `at 0x70 in file.py:12:kernel`.
_OLD_PLACE = re.compile(r"at 0x[0-9a-f]+ in (\S+?:\d+):(.*?)(?= \[\d+ hazards?\]|$)")
_NOISE = re.compile(r"\+0x[0-9a-f]+| \[\d+ hazards?\]|^(?:Error|ERROR|Warning|WARN): ")


@dataclass
class Log:
    total: int | None = None  # None if the tool never reached its summary
    findings: Counter[str] = field(default_factory=Counter)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tool", choices=TOOLS, help="run only this one (default: the command runs under each)"
    )
    parser.add_argument("--sanitizer", metavar="PATH", help="compute-sanitizer, if it is not found")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep the full logs here")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="-- COMMAND...")


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise UserError("give a command, as in: gems sanitize -- python test.py")
    sanitizer = _find_sanitizer(arguments.sanitizer)
    tools = [arguments.tool] if arguments.tool else TOOLS
    try:
        results = {tool: _run_tool(sanitizer, tool, command, arguments.logs) for tool in tools}
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from None

    for tool, (log, status) in results.items():
        verdict = "did not check the command" if log.total is None else f"{log.total} found"
        print(f"{tool}: {verdict}" + (f"; exit status {status}" if status else ""))
        for finding, count in log.findings.most_common():
            print(f"  {count} x {finding}")
    if any(log.total is None for log, _ in results.values()):
        return 2
    return int(any(log.total or status for log, status in results.values()))


def read_log(lines: Iterable[str]) -> Log:
    """Reports that differ only in thread, address or instruction are counted as one finding."""
    log = Log()
    for heading, *details in _reports(lines):
        if total := _TOTAL.match(heading):
            log.total = (log.total or 0) + int(total[1] or total[2])
        elif not _NOT_A_FINDING.match(heading):
            places = (_tidied(line) for line in details if re.match(r"at |and \w+ access", line))
            log.findings[" ".join(dict.fromkeys([_tidied(heading), *places]))] += 1
    return log


def _reports(lines: Iterable[str]) -> Iterator[list[str]]:
    """A heading, and the indented lines under it."""
    report: list[str] = []
    for line in lines:
        text = line.removeprefix(_PREFIX)
        if text == line or not text.strip():
            continue
        if report and not text.startswith("  "):
            yield report
            report = []
        report.append(text.strip())
    if report:
        yield report


def _tidied(line: str) -> str:
    return _NOISE.sub("", _OLD_PLACE.sub(r"at \2 in \1", line))


def _run_tool(sanitizer: str, tool: str, command: list[str], keep_in: Path | None) -> tuple[Log, int]:
    if keep_in:
        keep_in.mkdir(parents=True, exist_ok=True)
    # torch carves tensors out of large allocations, inside which memcheck would see no overrun.
    environment = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", **os.environ}
    with tempfile.TemporaryDirectory(prefix="gems-sanitize-") as folder:
        path = Path(folder, f"{tool}.log")
        path.touch()
        options = ["--tool", tool, "--target-processes", "all", "--log-file", str(path)]
        status = subprocess.run([sanitizer, *options, *command], env=environment).returncode
        if keep_in:
            shutil.copy(path, keep_in)
        with open(path, encoding="utf-8", errors="replace") as lines:
            return read_log(lines), status


def _find_sanitizer(given: str | None) -> str:
    toolkits = filter(None, [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"])
    usual = ["compute-sanitizer", *(f"{toolkit}/bin/compute-sanitizer" for toolkit in toolkits)]
    for candidate in [given] if given else usual:
        if found := shutil.which(candidate):
            return found
    raise UserError(
        f"{given or 'compute-sanitizer'} was not found. It comes with NVIDIA's CUDA toolkit; "
        "without a GPU, set GEMS_CHECK=1 instead"
    )
