"""Time and check jkernels beside its peers, and print Markdown tables."""

import argparse
import sys
from pathlib import Path

from benchmarks import data, peers, report
from benchmarks.options import Options, UsageError, select
from benchmarks.suites import (
    answers,
    corners,
    endurance,
    gpu,
    gradients,
    gram,
    growth,
    interfaces,
    learners,
    ridge,
    svm,
    sweep,
    tuning,
)
from benchmarks.timing import SLOW

SUITES = {
    "svm": svm,
    "corners": corners,
    "answers": answers,
    "sweep": sweep,
    "ridge": ridge,
    "gram": gram,
    "learners": learners,
    "gradients": gradients,
    "tuning": tuning,
    "interfaces": interfaces,
    "growth": growth,
    "endurance": endurance,
    "gpu": gpu,
}


def make_parser() -> argparse.ArgumentParser:
    cases = [
        f"{name}: {' '.join(suite.CASES)}\n  without --data: {' '.join(suite.BUNDLED)}"
        for name, suite in SUITES.items()
    ]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(["Default cases", *cases, "", "Data sets", " ".join(data.DATA_SETS)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suite", choices=SUITES)
    add("cases", nargs="*", metavar="CASE", help="see below; a suffix such as -20k keeps the first rows")
    add("--data", type=Path, metavar="FOLDER", help="the real data sets; see benchmarks/data.py")
    add("--fashion", type=Path, metavar="FOLDER", default=data.DEBIAN_FASHION, help="default: %(default)s")
    add("--peers", nargs="*", choices=peers.PEERS, default=list(peers.PEERS), help="no name runs us alone")
    add("--repeats", type=int, default=3, metavar="N", help=f"warm runs of what takes under {SLOW} s")
    return parser


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    suite = SUITES[arguments.suite]
    options = Options(arguments.data, arguments.fashion, peers.installed(arguments.peers), arguments.repeats)
    cases = select(arguments.cases, suite.CASES if options.data else suite.BUNDLED)
    print(f"## {arguments.suite}\n\n{report.machine(options.peers)}\n")
    try:
        return 0 if suite.run(cases, options) else 1
    except (UsageError, FileNotFoundError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
