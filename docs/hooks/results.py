"""MkDocs hook: put tables of the recorded benchmarks in place of `<!-- results -->`."""

import csv
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "benchmarks"
MARK = "<!-- results -->"


def on_page_markdown(markdown, **_):
    if MARK not in markdown:
        return markdown
    return markdown.replace(MARK, "\n\n".join(sections(_read("results.csv"), _read("studies.csv"))))


def sections(fits, studies):
    """Markdown blocks: a heading and tables for each machine and version of JAX."""
    for (machine, jax), rows in _grouped(fits + studies, "machine", "jax").items():
        yield f"### {machine}, JAX {jax}"
        yield from _unique(row["note"] for row in rows if row["note"])
        fitted = [row for row in rows if "work" in row]
        if peers := _unique(f"{r['library']} {r['version']}" for r in fitted if r["library"] != "jaxboost"):
            yield f"Peers: {', '.join(peers)}."
        yield _table(_comparisons(fitted))
        yield _table(_costs(row) for row in fitted if row["library"] == "jaxboost")
        for (study,), figures in _grouped([row for row in rows if "study" in row], "study").items():
            yield _table(_figures(study, figures))


def _comparisons(fitted):
    own_rows = {row["work"]: row for row in fitted if row["library"] == "jaxboost"}
    for work, own in own_rows.items():
        for peer in (row for row in fitted if row["work"] == work and row is not own):
            whole, theirs, cut = float(own["whole_s"]), float(peer["whole_s"]), peer["extrapolated_from"]
            first, star = _first_call(own), r"\*" if cut else ""
            yield {
                "work": f"`{work}`",
                "whole, s": _rounded(whole),
                "first call, s": _rounded(first),
                "accuracy": f"{float(own['accuracy']):.1%}",
                "peer": peer["library"],
                "peer's whole, s": _rounded(theirs) + star,
                "peer's accuracy": f"{float(peer['accuracy']):.1%}" + (cut and f" at {cut}"),
                "ratio": _ratio(theirs / whole) + star,
                "ratio, first call": _ratio(theirs / first) + star,
            }


def _costs(own):
    return {
        "jaxboost on": f"`{own['work']}`",
        "prepare, s": own["prepare_s"],
        "compile, s": own["compile_s"],
        "round, ms": own["round_ms"],
        "whole, s": own["whole_s"],
        "first call, s": own["whole_s"] and _rounded(_first_call(own)),
        "MB": own["memory_mb"],
        "accuracy": own["accuracy"] and f"{float(own['accuracy']):.1%}",
        "revision": own["revision"],
    }


def _figures(study, rows):
    for (figure,), cells in _grouped(rows, "figure").items():
        values = {cell["subject"]: _quantity(cell["value"], cell["unit"]) for cell in cells}
        yield {f"`{study}`": figure, **values, "revision": ", ".join(_unique(c["revision"] for c in cells))}


def _table(rows):
    """A Markdown table of dicts, without its empty columns, and with the revision last."""
    rows = list(rows)
    names = sorted(_unique(name for row in rows for name in row if row[name]), key="revision".__eq__)
    lines = [names, ["---"] * len(names), *([row.get(name, "") for name in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _first_call(own):
    return float(own["whole_s"]) + float(own["compile_s"])


def _ratio(value):
    return f"{value:.0f}x" if value >= 10 else f"{value:.1f}x" if value >= 1 else f"{value:.2f}x"


def _rounded(seconds):
    return f"{seconds:,.0f}" if seconds >= 100 else f"{seconds:.3g}"


def _quantity(value, unit):
    return value + unit if unit in ("x", "%") else f"{value} {unit}"


def _read(name):
    return list(csv.DictReader((FOLDER / name).read_text().splitlines()))


def _unique(values):
    return list(dict.fromkeys(values))


def _grouped(rows, *columns):
    groups = {}
    for row in rows:
        groups.setdefault(tuple(row[column] for column in columns), []).append(row)
    return groups
