# Will a flight leave four hours late? One in two hundred does, and with no damping a logistic model
# overshoots. The guard retakes those rounds. Try --set guard=off and --set guard=stop.
data:
  path: data/flights.parquet
  label: stranded
  features: [month, day, sched_dep_time, carrier, origin, dest]
  filter: [[dep_delay, "!=", null]]
validation: {fraction: 0.2}
params:
  objective: binary:logistic
  eval_metric: [auc, logloss]
  eta: 1
  lambda: 0
  max_depth: 4
rounds: 30
early_stopping: 10
