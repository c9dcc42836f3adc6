"""An assessment as charts and tables. The report has all, and a notebook a few."""
