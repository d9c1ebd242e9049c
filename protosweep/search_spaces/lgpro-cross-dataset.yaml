about: "LGPro's Table 9: train on MIT-States, and test on UT-Zappos."
method: lgpro
published: lgpro-cross-dataset
params: {data: mit-states, test_data: ut-zappos}
metrics: [test/closed/auc]
compare:
  baseline: cluspro
  arms:
    cluspro: {method: cluspro}
    lgpro: {}
