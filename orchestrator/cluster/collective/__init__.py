"""Running one task for each rank, joined by XGBoost's allreduce.

Start at `reserve_workers` in worker_group.py, the driver's side. reservations.py is the
scheduler's, and communicator.py a rank's. network.py checks that they can reach each other, and
nccl.py that their GPUs can.
"""
