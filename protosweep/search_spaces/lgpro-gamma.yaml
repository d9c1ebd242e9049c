about: "LGPro's Table 4. The values 0 and 2 are added, as γ acts on the prototypes' update here."
method: lgpro
published: lgpro-gamma
params: {data: mit-states}
compare:
  baseline: gamma=0.1
  arms:
    gamma=0: {gamma: 0}
    gamma=0.01: {gamma: 0.01}
    gamma=0.05: {gamma: 0.05}
    gamma=0.1: {gamma: 0.1}
    gamma=0.2: {gamma: 0.2}
    gamma=0.5: {gamma: 0.5}
    gamma=2: {gamma: 2}
