about: "LGPro's Table 3, with one more row that has no prototypes."
method: lgpro
published: lgpro-components
compare:
  baseline: cluspro
  arms:
    no-prototypes: {prototypes: false}
    cluspro: {method: cluspro}
    init: {gamma: 0, k: 5}
    anchoring: {init: random, k: 5}
    init+anchoring: {k: 5}
    lgpro: {}
  datasets:
    mit-states: {data: mit-states}
    cgqa: {data: cgqa}
