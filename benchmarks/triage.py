"""Throughput and peak memory of `pchwatch triage`, beside grep looking for one phrase."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_PHRASE = "has been modified since"
_FAILURE = (
    f"fatal error: file '/b/build/Ops.inc' {_PHRASE} the precompiled header "
    "'/b/build/cmake_pch.hxx.pch' was built: size changed (was 900, now 912)\n"
).encode()

# A child's peak memory starts at its parent's size, so a small process has to be the parent.
_LAUNCHER = """
import os, sys, time
began = time.monotonic()
_, _, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    output: str


def measure(command: list[str]) -> Run:
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *command]
    done = subprocess.run(launch, capture_output=True, text=True, check=True)
    seconds, cpu_seconds, peak_kib = done.stderr.split()[-3:]
    return Run(float(seconds), float(cpu_seconds), int(peak_kib) * 1024, done.stdout)


def ordinary_output(size: int, prefix: str = "") -> Iterator[bytes]:
    """Progress lines, commands, warnings and test results, then one stale PCH."""
    lines = []
    for n in range(5000):
        source = f"lib/CodeGen/Pass{n}.cpp"
        lines.append(f"{n / 7:.3f} [{5000 - n}/34/{n}] Building CXX object {source}.o")
        if n % 10 == 0:
            flags = "-I/b/build/include -Wall -Werror=date-time -Winvalid-pch -O2 " * 12
            lines.append(f"ccache clang++ {flags}-include-pch cmake_pch.hxx.pch -c {source}")
        if n % 4 == 0:
            lines.append(f"PASS: LLVM :: CodeGen/X86/error-{n}.ll ({n} of 5000)")
        if n % 50 == 0:
            lines.append(f"{source}:{n}:9: warning: unused variable 'e' [-Wunused-variable]")
            lines.append(f"{n:5} |   llvm::Error e = llvm::Error::success();")
    block = "".join(f"{prefix}{line}\n" for line in lines).encode()
    yield from [block] * (size // len(block) + 1)
    yield _FAILURE


def long_line(size: int) -> Iterator[bytes]:
    yield from [b"-I/b/build/include  " * 50_000] * (size // 1_000_000)
    yield _FAILURE


def flood(line: str, size: int = 10**8) -> Iterator[bytes]:
    """Nothing but this line, each with a number of its own, and then one stale PCH."""
    number = 0
    while size > 0:
        block = "".join(line.format(n=n) for n in range(number, number + 10_000)).encode()
        number, size = number + 10_000, size - len(block)
        yield block
    yield b"\n" + _FAILURE


def main() -> None:
    coloured = "2026-03-04T10:15:02.1234567Z \x1b[32m"
    logs = {
        "100 MB log": ordinary_output(10**8),
        "1 GB log": ordinary_output(10**9),
        "100 MB, timestamps and colour": ordinary_output(10**8, coloured),
        "one 100 MB line": long_line(10**8),
        "one stale PCH, repeated": flood(_FAILURE.decode()),
        "distinct stale inputs": flood(_FAILURE.decode().replace("Ops", "Ops{n}")),
        "distinct errors": flood("a{n}.cpp:1:2: error: use of undeclared identifier 'x{n}'\n"),
        "distinct errors that name a PCH": flood("error: PCH {n}\n"),
        "distinct MSVC errors": flood("a.cpp({n}): error C2065: 'x{n}': undeclared identifier\n"),
        "one line full of `error:`": flood("error: "),
        "`error:` on every line": flood("error:\n"),
        "failed commands": flood("FAILED: {n}.o\n"),
        "quoted errors": flood('// CHECK: error: "{n}"\n'),
        "colons": flood("r:"),
        "colour codes": flood("\x1b[0m"),
    }
    programs = {
        "pchwatch triage": ([sys.executable, "-m", "pchwatch", "triage"], "stale PCH"),
        "grep -c": (["grep", "-c", _PHRASE], "\n"),
    }
    print(f"{'input':32}{'program':18}{'MB/s':>8}{'MB/CPU-s':>10}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "build.log")
        for name, chunks in logs.items():
            with path.open("wb") as file:
                file.writelines(chunks)
            megabytes = path.stat().st_size / 1e6
            for program, (command, expected) in programs.items():
                run = measure([*command, str(path)])
                if expected not in run.output or run.output == "0\n":
                    raise RuntimeError(f"{program} missed the failure in: {name}")
                print(
                    f"{name:32}{program:18}{megabytes / run.seconds:8.0f}"
                    f"{megabytes / run.cpu_seconds:10.0f}{run.peak_bytes / 1e6:9.0f}"
                )


if __name__ == "__main__":
    main()
