# Which of the three airports does a flight leave from? The classes are the label's own text.
data:
  path: data/flights.parquet
  label: origin
  features: [weekday, sched_dep_time, carrier, dest]
validation: {fraction: 0.2}
params:
  objective: multi:softprob
  eval_metric: [merror, mlogloss]
rounds: 15
