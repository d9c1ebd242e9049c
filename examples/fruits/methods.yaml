# The compositional baselines on a few hundred photos, with so little training that a CPU can do it.
name: fruits-methods
method: troika
params:
  data: fruits
  backbone: hf:google/siglip-base-patch16-224
  llm: transformers:HuggingFaceTB/SmolLM2-135M-Instruct
  style: sample
  epochs: 1
  batch_size: 16
  lr: 5e-4
  keep: last
compare:
  baseline: zero-shot
  seeds: [0]
  arms:
    zero-shot: {method: clip}
    troika: {layers: 1}
    cams: {method: cams, blocks: 4}
    dfsp: {method: dfsp}
    gipcol: {method: gipcol}
    plid: {method: plid, m: 2, views: 2}
