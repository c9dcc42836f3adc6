"""How the sets differ: PSI, sizes, dates, class balance and missing shares."""

from collections.abc import Iterator

from orchestrator.display import charts
from orchestrator.display.assessment.parts import percent
from orchestrator.display.charts import Axis, Mark, Values
from orchestrator.display.markup import Html, charts_of, figure, listing, table, tag, unbroken
from orchestrator.display.text import count
from orchestrator.results.assessment import Drift, ModelValidation

MODERATE, MAJOR = 0.1, 0.25
"""The usual marks for a population stability index."""
_MOST_DOTS, _MOST_DISTRIBUTIONS = 60, 3


def shift(psi: float) -> str | None:
    return "major shift" if psi >= MAJOR else "moderate shift" if psi >= MODERATE else None


def _largest(drift: Drift) -> float:
    return max(drift.psi.values())


def section(assessment: ModelValidation) -> list[Html] | None:
    others = list(assessment.sets)[1:]
    if not others:
        return None
    scores, features = (
        sorted(d, key=_largest, reverse=True) for d in (assessment.scores, assessment.features)
    )
    named = [("(the score)" if len(scores) == 1 else f"(score of {d.name})", d) for d in scores]
    drawn = named[:3] + [(d.name, d) for d in features[: min(_MOST_DOTS // len(others), 15)]]
    named += [(each.name, each) for each in features]
    series = [
        Values(name, [d.psi[name] for _, d in drawn], at) for at, name in enumerate(others, 1)
    ]
    marks = [Mark(MODERATE, f"{MODERATE}", "#b7791f"), Mark(MAJOR, f"{MAJOR}", "#d7263d")]
    title = "PSI against train"
    if len(named) > len(drawn):
        title += f", the largest of {len(named):,}"
    chart = charts.rows(title, [name for name, _ in drawn], series, Axis(includes=[0]), marks)
    reading = (
        "The population stability index says how far a distribution is from that in train. By "
        f"custom, {MODERATE} is a moderate shift and {MAJOR} a major one."
    )
    moved = [d for d in features if d.buckets and _largest(d) >= MODERATE][:_MOST_DISTRIBUTIONS]
    figures = [
        figure(chart, reading),
        *(
            _distribution(assessment, name.strip("()"), d)
            for name, d in named[: min(len(scores), 1)]
        ),
        *(_distribution(assessment, each.name, each) for each in moved),
    ]
    rows = [[name, *(_psi(each.psi[other]) for other in others)] for name, each in named]
    head = ["Score or feature", *(f"PSI of {name} " for name in others)]
    return [charts_of(figures), listing("The PSI of each, the largest first", head, rows)]


def _psi(psi: float) -> object:
    words = shift(psi)
    return (
        [tag("small.shift", unbroken(words)), " ", tag("strong", f"{psi:.4f}")]
        if words
        else f"{psi:.4f}"
    )


def _distribution(assessment: ModelValidation, subject: str, drift: Drift) -> Html:
    """Compare train with the set that is furthest from it, in the buckets that have rows."""
    names = ["train", max(drift.psi, key=drift.psi.__getitem__)]
    used = [at for at in range(len(drift.buckets)) if any(drift.shares[n][at] for n in names)]
    series = [
        Values(name, [drift.shares[name][at] for at in used], list(assessment.sets).index(name))
        for name in names
    ]
    buckets, across = [drift.buckets[at] for at in used], Axis("share of the rows", "share")
    chart = charts.rows(f"Distribution of {subject}", buckets, series, across, bars=True)
    return figure(chart, f"The buckets behind its PSI of {_largest(drift):.3f} on {names[1]}.")


def sets(assessment: ModelValidation) -> list[Html]:
    parts = (list(part(assessment)) for part in (_sizes, _balance, _dates, _missing))
    blocks = [tag("div", part) for part in parts if part]
    return [tag("div.beside", blocks)] if len(assessment.sets) <= 3 else blocks


def _sizes(assessment: ModelValidation) -> Iterator[Html]:
    yield tag("h3", "Sizes")
    sizes = [
        (name, f"{figures.rows:,}", figures.groups) for name, figures in assessment.sets.items()
    ]
    if any(groups is not None for _, _, groups in sizes):
        cells = [[name, rows, groups and f"{groups:,}"] for name, rows, groups in sizes]
        yield table(["Set", "Rows ", "Groups "], cells)
    else:
        yield table(["Set", "Rows "], [[name, rows] for name, rows, _ in sizes])


def _dates(assessment: ModelValidation) -> Iterator[Html]:
    dates = [
        [column, name, *days]
        for column in dict.fromkeys(
            c for figures in assessment.sets.values() for c in figures.dates
        )
        for name, figures in assessment.sets.items()
        if (days := figures.dates.get(column))
    ]
    if dates:
        yield tag("h3", "Date ranges")
        yield listing(
            "The first and last days", ["Column", "Set", "First day ", "Last day "], dates
        )


def _balance(assessment: ModelValidation) -> Iterator[Html]:
    classes = assessment.sets["train"].balance
    if classes:
        rows = [
            [name, *(percent(s.balance[name]) for s in assessment.sets.values())]
            for name in classes
        ]
        yield tag(
            "h3", "Events and censoring" if assessment.task == "survival" else "Class balance"
        )
        head = ["Share of rows", *(f"{name} " for name in assessment.sets)]
        yield listing(f"{len(classes):,} classes", head, rows)


def _missing(assessment: ModelValidation) -> Iterator[Html]:
    def unevenness(drift: Drift) -> tuple[float, float]:
        shares = drift.missing.values()
        return min(shares) - max(shares), -max(shares)

    yield tag("h3", "Missing values")
    lacking = sorted(
        (each for each in assessment.features if any(each.missing.values())), key=unevenness
    )
    if not lacking:
        yield tag("p", "None.")
        return
    rows = [
        [each.name, *(percent(each.missing[name]) for name in assessment.sets)] for each in lacking
    ]
    yield tag("p", "The share of rows with no value. Those that differ most by set come first.")
    head = ["Feature", *(f"{name} " for name in assessment.sets)]
    yield listing(f"{count(len(lacking), 'feature')} with missing values", head, rows)
