"""The recomputation solver on a folder of cost graphs, at shares of each one's listed peak.

python benchmarks/recompute.py FOLDER [--shares 70% 50% 30%] [--time-limit 20]
"""

import argparse
import tempfile
from pathlib import Path

import lowtide


def row(graph: Path, share: str, time_limit: float) -> str:
    with tempfile.TemporaryDirectory() as output:
        result = lowtide.optimize(graph, output, budget=share, time_limit=time_limit, cache=False)
    before, after, bound = result.planned.before, result.planned.after, result.lower_bound
    cells = [
        graph.name.partition(".")[0],
        share,
        f"{after.peak_bytes / before.peak_bytes:.1%}",
        f"{after.overhead:.2%}",
        f"{bound.overhead:.2%}" if bound else "",
        f"{sum(stage.seconds for stage in result.stages if stage.name == 'recompute'):.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shares", nargs="+", default=["70%", "50%", "30%"])
    parser.add_argument("--time-limit", type=float, default=20)
    arguments = parser.parse_args()
    print("| Graph | Budget | Peak | Overhead | Lower bound | Seconds |")
    print("| --- | --: | --: | --: | --: | --: |")
    for graph in sorted(arguments.folder.glob("*.json*")):
        if graph.name.endswith((".json", ".json.gz")):
            for share in arguments.shares:
                try:
                    print(row(graph, share, arguments.time_limit), flush=True)
                except lowtide.BadInput as error:
                    print(f"| {graph.name} | {error} |")
                    break


if __name__ == "__main__":
    main()
