"""python -m benchmarks [SUITE ...] [--only WORKLOAD]"""

import argparse
import pkgutil
import tempfile
from pathlib import Path

from benchmarks.measure import Settings
from benchmarks.workloads import MAIN
from kdstore._native import CHOSEN

SUITES = {
    name.replace("_", "-"): f"benchmarks.{module}:{name}"
    for module, names in {
        "nearest": "nearest float32 large_k duplicates",
        "specialists": "self_joins periodic_pairs high_dimensions",
        "building": "build build_float32 build_sphere build_file scaling threads serial_shares",
        "calls": "calls",
        "ranges": "ranges",
        "files": "opening sharing cold",
        "command": "command streaming",
        "shards": "shards",
        "updates": "updates",
        "tables": "tables",
        "size": "size",
        "neighbourhoods": "neighbourhoods",
        "conditions": "conditions",
        "remote": "remote",
        "large": "large billion",
    }.items()
    for name in names.split()
}


def main() -> None:
    root = Path(__file__).parents[1]
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "suites",
        nargs="*",
        help=f"default: nearest, build, calls, opening. Any of: {', '.join(SUITES)}",
    )
    parser.add_argument("--only", default="", help=f"workloads, with commas: {', '.join(MAIN)}")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument(
        "--data",
        type=Path,
        default=root.parent / "shared" / "data",
        help="folder of real point sets",
    )
    parser.add_argument(
        "--folder", type=Path, default=root / "build", help="on a real disk, for index files"
    )
    parser.add_argument("--chart", type=Path, help="draw the nearest suite to this image")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each; the best counts")
    arguments = parser.parse_args()
    suites = arguments.suites or (
        ["nearest", "build"] if arguments.only else ["nearest", "build", "calls", "opening"]
    )
    for unknown in (set(suites) - set(SUITES)) | (set(arguments.only.split(",")) - {"", *MAIN}):
        parser.error(f"there is no suite or workload {unknown!r}")
    print(f"Kernels: {CHOSEN}")
    arguments.folder.mkdir(exist_ok=True)
    for suite in suites:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            settings = Settings(
                arguments.data,
                Path(folder),
                arguments.only,
                arguments.threads,
                arguments.chart,
                arguments.rounds,
            )
            pkgutil.resolve_name(SUITES[suite])(settings)


if __name__ == "__main__":
    main()
