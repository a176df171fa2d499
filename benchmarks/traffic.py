"""What this checkout and an earlier commit ask of a cluster: python -m benchmarks.traffic [NAME...]

Each figure comes from a new process, which runs a scenario of benchmarks/scenarios.py.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor

from benchmarks.releases import ROOT, measure, package_of

NAMES = ("ends", "panels", "bar", "quiet", "growing", "submit", "metrics")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--against", default="191bc16", help="the commit to compare with")
    options = parser.parse_args()
    with package_of(options.against) as earlier:
        for name in options.names:
            # These take real time, and must not share the machine.
            with ThreadPoolExecutor(1 if name in {"submit", "metrics"} else 2) as pool:
                before, now = pool.map(measure, (earlier, ROOT), ["scenarios"] * 2, [name] * 2)
            for key, value in now.items():
                ratio = f"{value / before[key]:.3g}x" if before[key] else "-"
                print(
                    f"{name}, {key}: {before[key]:.4g} then, {value:.4g} now, {ratio}", flush=True
                )


if __name__ == "__main__":
    main()
