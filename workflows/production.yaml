# Will a flight from JFK arrive late, given the weather at its departure? production.py takes this
# from the search to a signed model, and on through a later month and an erasure.
data:
  path: data/jfk.parquet  # January to October
  label: late
  id: flight_id
  features: [weekday, sched_dep_time, carrier, dest, distance, temp, wind_speed, visib]
  filter: [[late, "!=", null]]
params:
  objective: binary:logistic
  eval_metric: [auc, logloss]
rounds: 40
calibration: sigmoid
search:
  trials: 6
  folds: 3
  forward: date  # each fold is scored on later days than it trains on
  gap: 7 days
  refit: true
  space:
    max_depth: {low: 2, high: 6}
    eta: {low: 0.05, high: 0.3, log: true}
review:
  purpose: Warn travellers, at the gate, that a flight from JFK is likely to arrive late.
  owner: Flight operations
  limitations:
    - It has seen January to October 2013, and so only one winter's end.
