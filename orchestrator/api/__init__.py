"""The public Python interface. Import its names from `orchestrator`.

`functions/` has `train` and the other functions. They check their `arguments/`, open the runs that
they are given with `recorded.py`, and call the folder that does the work. The classes that users
hold are beside this file, and the scikit-learn ones are in `estimators/`.
"""

from orchestrator.display import drift, notebook_views  # noqa: F401  (they give results their views)
