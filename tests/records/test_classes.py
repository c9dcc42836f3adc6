import pytest

from orchestrator.errors import InputError
from orchestrator.records.classes import MAX_CLASSES, class_list
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.schema import Column

BINARY, MULTI = "binary:logistic", "multi:softprob"


def classes(values, objective, positive=None, kind=None, places=None):
    kind = kind or ("category" if isinstance(next(iter(values)), str) else "number")
    label = Column(name="y", role="label", kind=kind)
    return class_list(values, label, OBJECTIVES[objective], positive, places)


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ((["yes", "no"], BINARY), ["no", "yes"]),
        ((["late", "on time"], BINARY, "late"), ["on time", "late"]),
        (([1.0, -1.0], BINARY), [-1, 1]),
        (([1.0, 2.0], BINARY, "1"), [2, 1]),
        ((["1", "2"], BINARY, 1), ["2", "1"]),
        (([0.0, 1.0], BINARY, 0), [1, 0]),
        (([1.0, 0.0], BINARY, None, "boolean"), [False, True]),
        (([1.0, 0.0], BINARY, False, "boolean"), [True, False]),
        (([0.0, 0.25], BINARY), [0, 1]),
        (([10.0, 2.0, 7.0], MULTI), [2, 7, 10]),
        ((["b", "é", "B"], MULTI), ["B", "b", "é"]),
        (([0.5, 7.0], "reg:squarederror"), None),
    ],
    ids=str,
)
def test_classes_are_sorted_with_the_positive_one_last(arguments, wanted):
    assert repr(classes(*arguments)) == repr(wanted)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.0, 1.0, 2.0], BINARY), "the label 2 is out of range"),
        ((["no"], BINARY), 'the label "no" is the only class'),
        (([0.0, 0.25], "binary:hinge"), "0.25 is a probability"),
        (([0.0, 0.25], BINARY, 1), "0.25 is a probability"),
        (([1.0, 2.5, 3.0], MULTI), "2.5 is not a whole number"),
        (([1.0, 2.0**24], MULTI), "List the column in data.categorical"),
        (([float(n) for n in range(MAX_CLASSES + 1)], MULTI), "more than 10,000 classes"),
        ((["no", "yes"], BINARY, "Yes"), 'Did you mean "yes"?'),
        (([1.0, 2.0], "reg:squarederror", 1), "the objective has no classes"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError) as raised:
        classes(*arguments)
    assert message in str(raised.value)


def test_a_stray_class_is_the_rarest_one_and_is_located():
    places = {"yse": "a.csv, row 9", "no": "a.csv, row 2", "yes": "a.csv, row 1"}
    with pytest.raises(InputError, match=r'^a\.csv, row 9, column "y": the label "yse"'):
        classes(sorted(places), BINARY, places=places)
