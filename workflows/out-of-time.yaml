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
review:
  purpose: Show how a model of late arrivals holds up in the months after its training.
  owner: Flight operations
  limitations:
    - It was trained on January to June, and has not seen the holidays at the end of the year.
  by: [month, carrier]  # month is no feature, but the split stores it
