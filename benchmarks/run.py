"""Time jaxboost beside scikit-learn, LightGBM and XGBoost, on whichever device JAX finds.

    python benchmarks/run.py                      everything
    python benchmarks/run.py wide tall predict    some workloads and studies

Each fit runs in a process of its own, one at a time, so that memory and compilation are its own.
docs/benchmarks.md describes the method.
"""

import argparse
import importlib.util
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import fits
import studies
from workloads import WORKLOADS


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(name, libraries, budget):
    own = None
    for library in libraries:
        try:
            result = in_new_process(fits.measure, name, library, budget)
        except FileNotFoundError as error:
            print(f"| {name} | skipped: {error.filename} is missing |")
            return
        own = result.whole if library == "jaxboost" else own
        cells = [
            name,
            library,
            f"{result.preparation:.2f}",
            f"{result.compilation:.1f}" if library == "jaxboost" else "",
            f"{result.round * 1e3:.3f}",
            f"{result.whole:.3f}" + "*" * result.extrapolated,
            f"{result.whole / own:.1f}x" if own else "",
            f"{result.memory / 1e6:.0f}",
            f"{result.accuracy:.1%}" + f" at {result.rounds}" * result.extrapolated,
        ]
        print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "names", nargs="*", help=f"workloads: {', '.join(WORKLOADS)}\nstudies: {', '.join(studies.ALL)}"
    )
    parser.add_argument("--libraries", nargs="+", default=list(fits.LIBRARIES), choices=fits.LIBRARIES)
    parser.add_argument(
        "--budget", type=float, default=25, help="seconds of rounds after which a peer is extrapolated"
    )
    args = parser.parse_args()
    if unknown := set(args.names) - {*WORKLOADS, *studies.ALL}:
        parser.error(f"no workload or study is called {', '.join(unknown)}")

    description, accelerated = in_new_process(fits.describe_machine)
    libraries = [library for library in args.libraries if importlib.util.find_spec(library)]
    print(
        description,
        *(f"{library} is not installed." for library in args.libraries if library not in libraries),
    )
    usual = [name for name, workload in WORKLOADS.items() if accelerated or not workload.accelerator_only]
    names = args.names or [*usual, *studies.ALL]
    if set(names) & set(WORKLOADS):
        print("\n| work | library | prepare, s | compile, s | round, ms | whole, s | ratio | MB | accuracy |")
        print("| --- " * 9 + "|")
    for name in names:
        if name in WORKLOADS:
            compare(name, libraries, args.budget)
    for name in names:
        if name in studies.ALL:
            print(f"\n{name}: {studies.ALL[name].__doc__}", flush=True)
            in_new_process(studies.ALL[name], libraries)


if __name__ == "__main__":
    main()
