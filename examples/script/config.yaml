epochs: 20
model:
  width: 32
optim:
  lr: 0.001
