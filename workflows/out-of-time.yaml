# Does a model of the first half of the year hold later? July to September decide when to stop.
# The last quarter is only reported.
data:
  path: data/flights.parquet
  label: late
  features: [weekday, sched_dep_time, carrier, origin, dest]
  filter: [[late, "!=", null], [month, "<=", 9]]
validation: {column: month, from: 7}
holdouts:
  last_quarter:
    path: data/flights.parquet
    filter: [[late, "!=", null], [month, ">=", 10]]
params:
  objective: binary:logistic
  max_depth: 4
rounds: 100
early_stopping: 3
