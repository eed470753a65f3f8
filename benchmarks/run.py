"""Time jaxboost beside scikit-learn, LightGBM and XGBoost, on whichever device JAX finds.

    python benchmarks/run.py                      everything
    python benchmarks/run.py wide tall predict    some workloads and studies
    python benchmarks/run.py --record             everything, and update results.csv and studies.csv

Each fit runs in a process of its own, one at a time, so that memory and compilation are its own.
docs/benchmarks.md describes the method.
"""

import argparse
import importlib.util

import fits
import record
import studies
from fits import in_new_process
from workloads import WORKLOADS


def compare(name, libraries, budget):
    """Print a line of the table for each library, and yield its row of results.csv."""
    own = None
    for library in libraries:
        try:
            result = in_new_process(fits.measure, name, library, budget)
        except FileNotFoundError as error:
            print(f"| {name} | skipped: {error.filename} is missing |")
            return
        own = result.whole if library == "jaxboost" else own
        times = {
            "prepare_s": f"{result.preparation:.2f}",
            "compile_s": f"{result.compilation:.1f}" if library == "jaxboost" else "",
            "round_ms": f"{result.round * 1e3:.3f}",
            "whole_s": f"{result.whole:.3f}",
        }
        memory = f"{result.memory / 1e6:.0f}"
        cells = [
            name,
            library,
            " | ".join(times.values()) + "*" * result.extrapolated,
            f"{result.whole / own:.1f}x" if own else "",
            memory,
            f"{result.accuracy:.1%}" + f" at {result.rounds}" * result.extrapolated,
        ]
        print("|", " | ".join(cells), "|", flush=True)
        yield {
            "work": name,
            "library": library,
            "version": result.version,
            **times,
            "extrapolated_from": result.rounds if result.extrapolated else "",
            "memory_mb": memory,
            "accuracy": f"{result.accuracy:.3f}",
        }


def study(name, libraries):
    """Print a line for each figure of a study, and yield its rows of studies.csv."""
    print(f"\n{name}: {studies.ALL[name].__doc__}", flush=True)
    for figure, subject, value, unit in in_new_process(studies.figures, name, libraries):
        value = f"{value:.0f}" if value >= 100 else f"{value:.3g}"
        print(f"- {figure}: {subject} {value} {unit}", flush=True)
        yield {"study": name, "figure": figure, "subject": subject, "value": value, "unit": unit}


def measure(names, libraries, budget):
    """Run the workloads and then the studies. Yields each row with the name of its file."""
    if workloads := [name for name in names if name in WORKLOADS]:
        print("\n| work | library | prepare, s | compile, s | round, ms | whole, s | ratio | MB | accuracy |")
        print("| --- " * 9 + "|")
    for name in workloads:
        yield from (("results.csv", row) for row in compare(name, libraries, budget))
    for name in names:
        if name in studies.ALL:
            yield from (("studies.csv", row) for row in study(name, libraries))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "names", nargs="*", help=f"workloads: {', '.join(WORKLOADS)}\nstudies: {', '.join(studies.ALL)}"
    )
    parser.add_argument("--libraries", nargs="+", default=list(fits.LIBRARIES), choices=fits.LIBRARIES)
    parser.add_argument(
        "--budget", type=float, default=25, help="seconds of rounds after which a peer is extrapolated"
    )
    parser.add_argument("--record", action="store_true", help="write the rows into benchmarks/*.csv")
    parser.add_argument("--revision", help="the commit to record, where git cannot tell")
    args = parser.parse_args()
    if unknown := set(args.names) - {*WORKLOADS, *studies.ALL}:
        parser.error(f"no workload or study is called {', '.join(unknown)}")
    revision = args.record and (args.revision or record.revision())

    machine, jax, accelerated = in_new_process(fits.describe_machine)
    libraries = [library for library in args.libraries if importlib.util.find_spec(library)]
    print(
        f"{machine}; JAX {jax}.",
        *(f"{library} is not installed." for library in args.libraries if library not in libraries),
    )
    usual = [name for name, workload in WORKLOADS.items() if accelerated or not workload.accelerator_only]
    for file, row in measure(args.names or [*usual, *studies.ALL], libraries, args.budget):
        if args.record:
            record.update(file, {"machine": machine, "jax": jax, "revision": revision, **row})


if __name__ == "__main__":
    main()
