name: forest
method: forest:train
params: {n_estimators: 30}
space:
  max_depth: {low: 2, high: 12, type: int}
  max_features: {low: 0.02, high: 1, log: true}
search: {trials: 8}
confirm: {baseline: {max_depth: 4, max_features: sqrt}}
