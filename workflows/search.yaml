# Which parameters suit flights.yaml? Run it with `orchestrator search`, or with `orchestrator cv`.
data:
  path: data/flights.parquet
  label: late
  features: [month, day, weekday, sched_dep_time, sched_arr_time, carrier, origin, dest, distance]
  filter: [[late, "!=", null]]
validation: {fraction: 0.2}
params: {objective: "binary:logistic"}
rounds: 24
column_sampling: keyed
search:
  trials: 12
  space:
    max_depth: {low: 3, high: 10}
    eta: {low: 0.05, high: 0.5, log: true}
    min_child_weight: {low: 1, high: 100, log: true}
    colsample_bytree: [0.6, 0.8, 1]
