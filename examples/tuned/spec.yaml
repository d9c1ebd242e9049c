# Each model is searched on each data set with the same budget, and the choices meet on fresh seeds.
name: tuned
compare:
  arms:
    mlp: {method: "models:mlp", space: {lr: {low: 1e-4, high: 1e-1, log: true}}}
    logreg: {method: "models:logreg", space: {C: {low: 0.01, high: 100, log: true}}}
  datasets: {digits: {dataset: digits}, wine: {dataset: wine}}
  baseline: logreg
  seeds: auto
  margin: 1
search: {trials: 12, metric: val/acc}
