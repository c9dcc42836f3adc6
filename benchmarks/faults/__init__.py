"""A seeded fault campaign: `python -m benchmarks.faults --faults 100 --seed 0`. Linux only.

traps.py holds a process at a chosen place, drivers.py runs the command line with such a trap,
plan.py draws the faults, works.py has the commands that suffer them, and trials.py does the harm
and judges how they end.
"""
