# How many of an airline's flights from an airport will be cancelled on a day?
# The model learns a rate for each scheduled flight, and predicts a count.
data:
  path: data/days.parquet
  label: cancelled
  exposure: scheduled
  features: [month, weekday, origin, carrier]
validation: {fraction: 0.2}
params:
  objective: count:poisson
  max_depth: 3
rounds: 40
review:
  purpose: Plan reserve crews by the number of cancellations to expect.
  owner: Flight operations
  limitations:
    - Storms cancel many flights at once, so a day's count varies far more than a Poisson count.
  by: [month, origin]
