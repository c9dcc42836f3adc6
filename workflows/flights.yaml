# Will a flight from New York arrive 15 minutes late or more? fetch_flights.py writes the data.
data:
  path: data/flights.parquet
  label: late
  # Only what the timetable says: the actual departure would give the answer away.
  features: [month, day, weekday, sched_dep_time, sched_arr_time, carrier, origin, dest, distance]
  filter: [[late, "!=", null]]  # cancelled and diverted flights never arrive
validation: {fraction: 0.2}
column_sampling: keyed
params:
  objective: binary:logistic
  eval_metric: [auc, logloss]
  max_depth: 8
  eta: 0.2
  subsample: 0.8
  colsample_bytree: 0.8
rounds: 60
early_stopping: 10
review:
  purpose: Warn travellers, when they book, that a flight from New York is likely to arrive late.
  owner: Flight operations
  limitations:
    - It has seen only departures from New York's three airports in 2013.
    - It knows the timetable, and nothing of the day's weather or of earlier delays.
    - Validation flights share their days with training flights, so another year will score worse.
  by: [month, carrier]
