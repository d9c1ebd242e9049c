about: "LGPro's Table 5: the number of descriptions."
method: lgpro
published: lgpro-n
params: {data: mit-states}
compare:
  baseline: n=32
  arms:
    n=8: {n: 8}
    n=16: {n: 16}
    n=32: {n: 32}
    n=48: {n: 48}
    n=64: {n: 64}
