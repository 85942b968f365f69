"""Measures every stage and command beside its peers, and prints the tables behind docs/performance.md.

pip install . -r benches/requirements.txt
python benches/compare.py [SECTION ...]
"""

import argparse
import os
import tempfile
import warnings
from pathlib import Path

from commands import commands, evaluate
from harness import Harness, build
from inner_loops import collect, cores, models, oracle, td3, training

from stages import files, stages

SECTIONS = {
    section.__name__: section
    for section in (training, td3, models, collect, oracle, cores, files, stages, commands, evaluate)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"some of: {', '.join(SECTIONS)}")
    parser.add_argument("--rounds", type=int, default=3, help="a figure of under five seconds is the median of so many")
    parser.add_argument("--program", help="a built trustbell. By default, the checkout is built")
    parser.add_argument("--folder", type=Path, help="keeps the data there, for the next run. By default, nothing is")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}")
    warnings.filterwarnings("ignore", ".*out of date")
    program = arguments.program or build("--bin", "trustbell")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch)).resolve()
        folder.mkdir(exist_ok=True)
        harness = Harness(folder, arguments.rounds, program, sorted(os.sched_getaffinity(0)))
        for name in arguments.sections or SECTIONS:
            SECTIONS[name](harness)


if __name__ == "__main__":
    main()
