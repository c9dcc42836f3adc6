# How many minutes will a flight be in the air?
data:
  path: data/flights.parquet
  label: air_time
  features: [month, sched_dep_time, carrier, origin, dest, distance]
  filter: [[air_time, "!=", null]]
validation: {fraction: 0.2}
params:
  objective: reg:squarederror
  eval_metric: [mae, rmse]
  monotone_constraints: {distance: 1}  # a longer flight is never predicted to be shorter
rounds: 20
