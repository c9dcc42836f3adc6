# How long is the delay of a delayed flight? Delays have a heavy tail, and with little damping a
# gamma model overshoots. The guard retakes those rounds. Try --set guard=off and --set guard=stop.
data:
  path: data/flights.parquet
  label: dep_delay
  features: [month, day, sched_dep_time, carrier, origin, dest]
  filter: [[dep_delay, ">", 0]]
validation: {fraction: 0.2}
params:
  objective: reg:gamma
  eta: 1
  max_depth: 8
rounds: 15
