"""How the sets differ: PSI, sizes, dates, class balance and missing shares."""

from collections.abc import Iterator, Mapping

from orchestrator.display import charts, markup
from orchestrator.display.assessment.parts import per_unit, percent
from orchestrator.display.charts import Axis, Mark, Values
from orchestrator.display.markup import Html, charts_of, figure, listing, table, tag, unbroken
from orchestrator.display.text import count
from orchestrator.results.assessment import Drift, ModelValidation
from orchestrator.results.drift import MAJOR, MODERATE

_MOST_DOTS, _MOST_DISTRIBUTIONS = 60, 3
GRADES = {
    "shifted": "major shift",
    "moderate": "moderate shift",
    "chance": "may be chance",
    "expected": "as on any new rows",
    "unknown": "not judged",
}


def is_partial(drift: Drift, name: str) -> bool:
    """Return whether the PSI is major, but only moderate beyond what any new rows would show."""
    return drift.states.get(name) == "moderate" and drift.psi[name] >= MAJOR


def grade(drift: Drift, name: str) -> str | None:
    if is_partial(drift, name):
        return f"partly {GRADES['expected']}"
    return GRADES.get(drift.states.get(name, "stable"))


def _largest(drift: Drift) -> float:
    return max(drift.psi.values())


def _severity(drift: Drift) -> tuple[bool, float]:
    return "shifted" in drift.states.values(), _largest(drift)


def section(assessment: ModelValidation) -> list[Html] | None:
    others = list(assessment.sets)[1:]
    if not others:
        return None
    scores = sorted(assessment.scores, key=_severity, reverse=True)
    features = sorted(assessment.features, key=_severity, reverse=True)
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
        f"custom, {MODERATE} is a moderate shift and {MAJOR} a major one, unless chance explains "
        "it. What any new rows would show does not count, such as later dates, or scores like "
        "those of the validation rows. A feature that is wholly missing or unseen is a major shift."
    )
    moved = [d for d in features if d.buckets and _largest(d) >= MODERATE][:_MOST_DISTRIBUTIONS]
    figures = [figure(chart, reading)]
    if scores:
        subject = named[0][0].strip("()") + per_unit(assessment)
        figures.append(_distribution(assessment, subject, scores[0]))
    figures += [_distribution(assessment, drift.name, drift) for drift in moved]
    rows = [[name, *(_psi(each, other) for other in others)] for name, each in named]
    head = ["Score or feature", *(f"PSI of {name} " for name in others)]
    return [charts_of(figures), listing("The PSI of each, the worst first", head, rows)]


def _psi(drift: Drift, name: str) -> object:
    psi, words = f"{drift.psi[name]:.4f}", grade(drift, name)
    if words is None:
        return psi
    if drift.states[name] in ("shifted", "moderate"):
        return [tag("small.shift", unbroken(words)), " ", tag("strong", psi)]
    return [psi, " ", tag("small", unbroken(words))]


def _distribution(assessment: ModelValidation, subject: str, drift: Drift) -> Html:
    """Compare train with the set that is furthest from it."""
    names = ["train", max(drift.psi, key=drift.psi.__getitem__)]
    shares, colours = {n: drift.shares[n] for n in names}, map(list(assessment.sets).index, names)
    chart = distribution(subject, drift.buckets, shares, list(colours))
    return figure(chart, f"The buckets behind its PSI of {_largest(drift):.3f} on {names[1]}.")


def distribution(
    subject: str, buckets: list[str], shares: Mapping[str, list[float]], colours: list[int]
) -> Html:
    """Draw each set's shares, in the buckets that have rows."""
    used = [at for at in range(len(buckets)) if any(own[at] for own in shares.values())]
    series = [
        Values(name, [own[at] for at in used], colour)
        for (name, own), colour in zip(shares.items(), colours, strict=True)
    ]
    names, across = [buckets[at] for at in used], Axis("share of the rows", "share")
    return charts.rows(f"Distribution of {subject}", names, series, across, bars=True)


def sets(assessment: ModelValidation) -> list[Html]:
    parts = (list(part(assessment)) for part in (_sizes, _balance, _dates, _missing))
    blocks = [tag("div", part) for part in parts if part]
    return [tag("div.beside", blocks)] if len(assessment.sets) <= 3 else blocks


def _sizes(assessment: ModelValidation) -> Iterator[Html]:
    yield tag("h3", "Sizes")
    sets = assessment.sets
    rows = [[name, f"{s.rows:,}", s.groups and f"{s.groups:,}"] for name, s in sets.items()]
    if any(figures.groups is not None for figures in sets.values()):
        yield table(["Set", "Rows ", "Groups "], rows)
    else:
        yield table(["Set", "Rows "], [row[:2] for row in rows])


def _dates(assessment: ModelValidation) -> Iterator[Html]:
    columns = dict.fromkeys(c for figures in assessment.sets.values() for c in figures.dates)
    rows = [
        [column, name, *figures.dates[column]]
        for column in columns
        for name, figures in assessment.sets.items()
        if column in figures.dates
    ]
    if rows:
        yield tag("h3", "Date ranges")
        yield listing("The first and last days", ["Column", "Set", "First day ", "Last day "], rows)


def _balance(assessment: ModelValidation) -> Iterator[Html]:
    sets = assessment.sets
    classes = sets["train"].balance
    if classes:
        is_survival = assessment.task == "survival"
        yield tag("h3", "Events and censoring" if is_survival else "Class balance")
        rows = [[name, *(percent(s.balance[name]) for s in sets.values())] for name in classes]
        yield listing(f"{len(classes):,} classes", ["Share of rows", *markup.numeric(sets)], rows)


def _missing(assessment: ModelValidation) -> Iterator[Html]:
    def unevenness(drift: Drift) -> tuple[float, float]:
        shares = drift.missing.values()
        return min(shares) - max(shares), -max(shares)

    yield tag("h3", "Missing values")
    lacking = [drift for drift in assessment.features if any(drift.missing.values())]
    lacking.sort(key=unevenness)
    if not lacking:
        yield tag("p", "None.")
        return
    rows = [[d.name, *(percent(d.missing[name]) for name in assessment.sets)] for d in lacking]
    yield tag("p", "The share of rows with no value. Those that differ most by set come first.")
    head = ["Feature", *markup.numeric(assessment.sets)]
    yield listing(f"{count(len(lacking), 'feature')} with missing values", head, rows)
