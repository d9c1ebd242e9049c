seed: 0
steps: 10
optim:
  name: plain
  lr: 0.02
  momentum: 0.5
