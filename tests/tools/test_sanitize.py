"""`gems sanitize`, with a script in place of compute-sanitizer that writes logs in that tool's format."""

import random

import pytest

from gems.tools.sanitize import read_log

STAND_IN = """\
#!/bin/sh
while [ "${1#--}" != "$1" ]; do
    case $1 in --tool) tool=$2 ;; --log-file) log=$2 ;; esac
    shift 2
done
cat "$(dirname "$0")/$tool.txt" > "$log"
exec "$@"
"""
OVERRUN = """\
========= Invalid __global__ read of size 4 bytes
=========     at add_kernel+0x{thread}0 in add.py:12
=========     by thread ({thread},0,0) in block (7,0,0)
=========     Address 0x7f3a1c000fa{thread} is out of bounds
=========     and is {thread} bytes after the nearest allocation at 0x7f3a1c000000 of size 4,000 bytes
=========     Saved host backtrace up to driver entry point at kernel launch time
=========         Host Frame: launch [0x2b1e] in launcher.so
=========
"""
RACE = """\
========= Error: Race reported between Write access at scan+0x1a0 in scan.py:20
=========     and Read access at scan+0x1d0 in scan.py:21 [128 hazards]
=========     and Read access at scan+0x1f0 in scan.py:21 [64 hazards]
=========
========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)
"""
NO_ERRORS = "========= ERROR SUMMARY: 0 errors\n"
NO_RACES = "========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)\n"


@pytest.fixture
def sanitize(cli, tmp_path):
    def run(memcheck, racecheck, *command):
        for tool, log in (("memcheck", memcheck), ("racecheck", racecheck)):
            (tmp_path / f"{tool}.txt").write_text("========= COMPUTE-SANITIZER\n" + log)
        script = tmp_path / "stand-in"
        script.write_text(STAND_IN)
        script.chmod(0o700)
        return cli("sanitize", "--sanitizer", script, "--logs", tmp_path / "logs", "--", *command)

    return run


def test_findings_are_grouped_by_source_line(sanitize, tmp_path):
    totals = "========= ERROR SUMMARY: 5 errors\n========= ERROR SUMMARY: 3 errors were not printed.\n"
    status, out, _ = sanitize(OVERRUN.format(thread=1) + OVERRUN.format(thread=5) + totals, RACE, "true")
    assert status == 1
    assert out.splitlines() == [
        "memcheck: 5 found",
        "  2 x Invalid __global__ read of size 4 bytes at add_kernel in add.py:12",
        "racecheck: 1 found",
        "  1 x Race reported between Write access at scan in scan.py:20"
        " and Read access at scan in scan.py:21",
    ]
    assert "by thread (5,0,0)" in (tmp_path / "logs" / "memcheck.log").read_text()


def test_the_older_format():
    log = read_log(
        ["========= Invalid __global__ write of size 2 bytes", "=========     at 0x70 in /a/k.py:9:k"]
    )
    assert list(log.findings) == ["Invalid __global__ write of size 2 bytes at k in /a/k.py:9"]


def test_a_clean_run_passes_its_words_and_turns_the_allocator_cache_off(sanitize):
    check = 'test "$PYTORCH_NO_CUDA_MEMORY_CACHING $1" = "1 a b"'
    assert sanitize(NO_ERRORS, NO_RACES, "sh", "-c", check, "--", "a b")[:2] == (
        0,
        "memcheck: 0 found\nracecheck: 0 found\n",
    )


def test_a_failed_or_unchecked_command_is_no_pass(sanitize):
    assert sanitize(NO_ERRORS, NO_RACES, "false").status == 1
    early = "========= Error: Target application terminated before first instrumented API call\n"
    status, out, _ = sanitize(early, early, "true")
    assert status == 2 and "did not check" in out and "terminated before" in out


def test_user_errors(cli, tmp_path):
    assert "give a command" in cli("sanitize", "--").err
    assert "GEMS_CHECK=1" in cli("sanitize", "--sanitizer", tmp_path / "absent", "--", "true").err


def test_logs_cut_and_shuffled_keep_their_total():
    lines = (OVERRUN + RACE).splitlines()
    generator = random.Random(0)
    for _ in range(200):
        noise = [line[: generator.randrange(80)] for line in generator.choices(lines[:-1], k=9)]
        assert read_log([*noise, lines[-1]]).total == 1
