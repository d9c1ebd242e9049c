about: "How much of σ comes from initialisation, data order, k-means and the LLM's text."
method: lgpro
params: {data: mit-states}
compare:
  seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
  baseline: all
  arms:
    all: {vary: [init, order, prototypes, text]}
    initialisation: {vary: [init]}
    data-order: {vary: [order]}
    k-means: {vary: [prototypes]}
    text: {vary: [text]}
