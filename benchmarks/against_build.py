"""Runs one benchmark of two builds by turns, and prints the median of each time that it reports.

python benchmarks/against_build.py earlier/bin/launch_benchmark build/bin/launch_benchmark
"""

import argparse
import re
import statistics
import subprocess
from collections import defaultdict

TIME = re.compile(r"(\d+(?:\.\d+)?) ?(ns|us|ms|s)\b")


def times_of(program: str) -> dict[str, float]:
    """Each time in a line, under the words that stand before it."""
    output = subprocess.run([program], check=True, capture_output=True, text=True).stdout
    times = {}
    for line in output.splitlines():
        for found in TIME.finditer(line):
            label = " ".join(TIME.sub("", line[: found.start()]).split())
            times[f"{label} ({found[2]})"] = float(found[1])
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier")
    parser.add_argument("later")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    samples: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for _ in range(arguments.rounds):
        for side, program in enumerate((arguments.earlier, arguments.later)):
            for label, time in times_of(program).items():
                samples[label][side].append(time)
    for label, (earlier, later) in samples.items():
        if earlier and later:
            before, after = statistics.median(earlier), statistics.median(later)
            print(f"{label}: {before:g} then {after:g}; {after / before:.3f}")


if __name__ == "__main__":
    main()
