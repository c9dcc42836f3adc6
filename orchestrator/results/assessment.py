"""The assessment that `validate` returns: how good a model is, on whom, and how its sets differ.

Means and shares are weighted by the run's `weight` column, unless they say that they count rows.
A figure that is not defined, such as the AUC of one class alone, is None.
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from orchestrator.results.drift import Grade
from orchestrator.results.findings import Finding
from orchestrator.results.view import HasNotebookView


@dataclass(frozen=True)
class Estimate:
    """A metric, and its 95% confidence interval if it has one."""

    value: float | None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Band:
    """About a tenth of a set's weight, by prediction. Equal predictions stay in one band."""

    low: float | None
    high: float | None
    """The lowest and the highest prediction. With an exposure, these are rates."""
    rows: int
    weight: float
    """The sum of the weights, each times its row's exposure if there is one."""
    actual: float | None
    expected: float | None
    """The mean label and the mean prediction, for a unit of `weight`."""
    spread: float | None
    """The root of the mean squared difference between a row's label and its prediction."""
    share: float
    gain: float | None
    """The share of the set's weight, and of its labels' sum, in this band and those above it."""
    lift: float | None
    """`actual`, relative to the whole set's. Like `gain`, it is None if a label is negative."""
    interval: tuple[float, float] | None = None
    """The 95% interval of `actual`, for these predictions. Chance explains an `expected` in it."""


@dataclass(frozen=True)
class Curve:
    """Points on the ROC, precision-recall and gains curves, from the highest threshold down."""

    threshold: list[float | None]
    """At each point, the rows with at least this prediction are taken as positive."""
    recall: list[float]
    false_positive_rate: list[float]
    precision: list[float]
    share: list[float]
    """The share of the set that is taken as positive."""
    auc: float | None
    aucpr: float | None
    ks: float | None


@dataclass(frozen=True)
class Residuals:
    kind: str
    """`raw` for the label less the prediction, or `deviance` under a log link."""
    mean: float
    deviation: float
    edges: list[float]
    shares: list[float]
    """A histogram from the 0.5th to the 99.5th percentile. It has one edge more than shares."""


@dataclass(frozen=True)
class Outcome:
    """How well one thing is predicted: the label, one of several labels, or one class."""

    name: str
    actual: float | None
    expected: float | None
    """The mean label and the mean prediction. With an exposure, these are rates."""
    bands: list[Band]
    """The highest predictions come first."""
    curve: Curve | None = None
    confusion: list[list[float]] | None = None
    """For a class against all others: [[true no, false yes], [false no, true yes]]."""
    residuals: Residuals | None = None
    interval: tuple[float, float] | None = None
    """As in `Band`."""


@dataclass(frozen=True)
class Coverage:
    """The share of the labels at or below a predicted quantile, or between two of them."""

    levels: list[float]
    nominal: float
    covered: Estimate


@dataclass(frozen=True)
class Cutoff:
    """A ranking's NDCG over the first `k` rows of each query, and that of a random order."""

    k: int
    ndcg: Estimate
    random: float | None


@dataclass(frozen=True)
class Skill:
    """Whether a model beats no trees on a set, by more than chance."""

    state: Literal["better", "no better", "worse", "unclear"]
    """It is `unclear` if the set has too few rows to tell."""
    metric: str
    """The metric that shows it."""
    gain: Estimate
    """By how much that is better than the baseline, with a paired interval. Below 0 is worse."""


@dataclass(frozen=True)
class Weakness:
    """What a weak segment falls short of: its column's other segments, by their rows."""

    metric: str
    others: float
    others_skill: float
    """Their median of the metric, and their mean skill."""


@dataclass(frozen=True)
class Segment:
    """The rows of one set that have one value of a column, or a range of values."""

    name: str
    rows: int
    metrics: dict[str, Estimate]
    actual: float | None
    expected: float | None
    """As in `Outcome`, if the model has only one."""
    interval: tuple[float, float] | None = None
    baseline: float | None = None
    """The assessment's `skill_metric`, if the trees gave all of the segment's rows their mean."""
    skill: Estimate = Estimate(None)
    """The share of the way from `baseline` to a perfect score that the model goes."""
    weakness: Weakness | None = None
    """Set if it has little of the others' skill, and is worse than they or its baseline are."""


@dataclass(frozen=True)
class Uncalibrated:
    """The figures of a calibrated run's trees alone."""

    metrics: dict[str, Estimate]
    bands: list[list[Band]]
    """Those of each outcome."""


@dataclass(frozen=True)
class SetFigures(HasNotebookView):
    """The figures of one set. What does not fit the task is empty or None."""

    rows: int
    groups: int | None
    """The number of groups or queries. Groups that may span partitions are not counted."""
    metrics: dict[str, Estimate]
    baseline: dict[str, float | None]
    """The same metrics with no trees: from the intercept, the exposure or the base margin."""
    balance: dict[str, float]
    """Each class's share of the rows, or for survival the shares of events and censored rows."""
    dates: dict[str, tuple[str, str]]
    """The first and the last day in each stored column of times."""
    outcomes: list[Outcome]
    confusion: list[list[float]] | None
    """The weight of each actual class (rows) and predicted class, in the order of `classes`."""
    coverage: list[Coverage]
    cutoffs: list[Cutoff]
    segments: dict[str, list[Segment]]
    """By column. A column that the set does not store is left out, and so is an empty segment."""
    uncalibrated: Uncalibrated | None = None
    skill: Skill | None = None


@dataclass(frozen=True)
class Drift(HasNotebookView):
    """How a feature or a score is distributed in each set. All shares count rows."""

    name: str
    psi: dict[str, float]
    """The population stability index of each set but `train`, against `train`."""
    missing: dict[str, float]
    buckets: list[str] = field(default_factory=list)
    cuts: list[float] = field(default_factory=list)
    """For a number, the value at which each bucket but the first starts."""
    shares: dict[str, list[float]] = field(default_factory=dict)
    """Each set's share in each bucket. The last bucket of a feature holds the missing values."""
    states: dict[str, Grade] = field(default_factory=dict)
    """Whether each set but `train` has shifted, as a `Shift` has it."""


@dataclass(frozen=True)
class Contribution:
    """A feature's SHAP values, on the scale of the margin."""

    feature: str
    mean_absolute: list[float]
    """One value for each of the model's outputs."""
    when_low: float | None = None
    when_high: float | None = None
    """For a number and one output: the mean in the lowest and the highest quarter of its values."""


@dataclass(frozen=True)
class Dependence:
    """The mean prediction if every row had each of some values of one feature."""

    feature: str
    kind: str
    """The feature's type. The values of a time are days since 1970, and a category's are text."""
    values: list[float] | list[str]
    predictions: list[list[float | None]]
    """For each output, the mean at each value. With an exposure, these are rates."""


@dataclass(frozen=True)
class Explanation:
    """What the predictions depend on, in a sample of one set."""

    set: str
    rows: int
    outputs: list[str]
    contributions: list[Contribution]
    """The largest first. Features that contribute nothing are left out."""
    dependences: list[Dependence]


@dataclass(frozen=True)
class ModelValidation(HasNotebookView):
    """A model's assessment: its figures on each set, computed from the stored rows.

    Attributes
    ----------
    findings
        What would change a decision, from all sets and worst first, and then some notes.
    model, task, classes
        The model's digest; `regression`, `binary`, `multiclass`, `ranking` or `survival`; and the
        names of the classes, if one label has them.
    objective, exposure, weight
        XGBoost's name for the objective, and the names of those columns if the run has them.
    deciding_set, main_metrics
        The set that says most about new data, and the few metrics to read first.
    sets
        For each set: the metrics with their intervals, calibration, gains, curves, the confusion
        matrix, residuals, coverage, class balance, date ranges, and the metrics by segment.
    segments
        For each column that the metrics are broken down by, the names of its segments in order.
    features, scores
        The distribution of each feature and each score by set, with its PSI and missing share.
    explanation
        A SHAP summary, and the partial dependence on the leading features.
    confirmed, contradictions
        The sets whose recorded metrics came out again, and a sentence for each that did not.
    notes
        What was left out, and why.
    threshold
        The run's threshold, by which `error` and the confusion matrix go. None stands for 0.5.
    searched
        The features that were searched for a weak segment. Only those with one are in `segments`.
    skill_metric
        The main metric that a segment's baseline and skill are of.
    """

    model: str
    task: str
    classes: list[str] | None
    exposure: str | None
    deciding_set: str
    main_metrics: list[str]
    sets: dict[str, SetFigures]
    segments: dict[str, list[str]]
    features: list[Drift]
    scores: list[Drift]
    explanation: Explanation | None
    confirmed: list[str]
    contradictions: list[str]
    notes: list[str]
    threshold: float | None = None
    searched: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    skill_metric: str | None = None
    objective: str | None = None
    weight: str | None = None

    def __repr__(self) -> str:
        metrics = self.sets[self.deciding_set].metrics
        shown = ", ".join(f"{name}={metrics[name].value}" for name in self.main_metrics)
        return f"<ModelValidation of {self.model[:12]} on {self.deciding_set!r}: {shown}>"

    def summary(self) -> dict[str, Any]:
        """Return the fields that `orchestrator validate --json` prints."""
        return asdict(self)
