# Of the flights on one route and day, which will be the most punctual?
data:
  path: data/flights.parquet
  label: punctuality
  group: route_day
  features: [weekday, sched_dep_time, sched_arr_time, carrier, origin, distance]
  filter: [[punctuality, "!=", null], [month, "<=", 3]]
validation: {fraction: 0.2}  # whole groups
params:
  objective: rank:ndcg
  eval_metric: ndcg@3
rounds: 15
