"""The public Python surface. Import its names from `orchestrator`."""

import orchestrator.display.notebook.results  # noqa: F401  (it gives the results their notebook views)
