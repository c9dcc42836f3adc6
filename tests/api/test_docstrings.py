"""What `help`, Shift-Tab in Jupyter and the manual show of the public names."""

import inspect
import re
from dataclasses import fields

import pytest

import orchestrator
from orchestrator.cluster.placement import Placement, PlacementOptions

ESTIMATORS = ["Classifier", "Regressor"]


def defined_in(package):
    modules = {name: getattr(orchestrator, name).__module__ for name in orchestrator.__all__}
    return [name for name, module in modules.items() if module.startswith(package)]


FUNCTIONS = [
    name
    for name in defined_in("orchestrator.api.")
    if inspect.isfunction(getattr(orchestrator, name))
]


def described(thing, heading):
    """Return the names in one section of a numpydoc docstring that have a description."""
    section = inspect.getdoc(thing).partition(f"\n{heading}\n{'-' * len(heading)}\n")[2]
    entries = re.findall(r"^(\w.*)\n +\S", section.partition("\n\n")[0], re.MULTILINE)
    return {name for entry in entries for name in entry.partition(" : ")[0].split(", ")}


@pytest.mark.parametrize("name", orchestrator.__all__)
def test_every_public_name_has_a_docstring(name):
    text = getattr(orchestrator, name).__doc__
    assert text
    assert not text.startswith(f"{name}(")  # what a dataclass with none is given


@pytest.mark.parametrize("name", FUNCTIONS + ESTIMATORS)
def test_every_parameter_is_described(name):
    thing = getattr(orchestrator, name)
    assert described(thing, "Parameters") == set(inspect.signature(thing).parameters)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_says_what_it_returns(name):
    function = getattr(orchestrator, name)
    assert described(function, "Returns") or inspect.signature(function).return_annotation is None


@pytest.mark.parametrize("name", defined_in("orchestrator.results."))
def test_every_field_of_a_result_is_described(name):
    result = getattr(orchestrator, name)
    bases = [base for base in result.__bases__ if base.__name__ not in orchestrator.__all__]
    fields = {field for each in (result, *bases) for field in inspect.get_annotations(each)}
    assert described(result, "Attributes") == fields


@pytest.mark.parametrize("name", ["Run", "SearchRun", "CrossValidation", *ESTIMATORS])
def test_every_public_method_has_a_docstring(name):
    for member, value in inspect.getmembers(getattr(orchestrator, name)):
        assert member.startswith("_") or value is None or value.__doc__, member


@pytest.mark.parametrize("function", [orchestrator.train, orchestrator.replay])
def test_a_function_shows_where_it_runs(function):
    assert {"client", "workers", "device"} <= set(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_shows_where_it_runs(name):
    estimator = getattr(orchestrator, name)
    assert {"workers", "device"} <= set(inspect.signature(estimator).parameters)
    # As in xgboost.dask, it is an attribute: scikit-learn would copy a parameter in `clone`.
    assert "`client`" in estimator.__doc__


def test_the_placement_options_are_the_fields_of_placement():
    names = [field.name for field in fields(Placement)]
    assert [*PlacementOptions.__annotations__, "is_implied"] == names
