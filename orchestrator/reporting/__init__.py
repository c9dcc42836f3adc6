"""The HTML report for a reviewer.

Start in `report.py`, which runs the checks. `page.py` lays out what they found, and lists the
sections. Those on how good the model is are drawn in `orchestrator/display/assessment/`.
"""
