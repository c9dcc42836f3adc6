"""The public Python surface. Import its names from `orchestrator`."""

import orchestrator.display.views  # noqa: F401  (it gives the results their notebook views)
