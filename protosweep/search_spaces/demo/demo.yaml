name: demo
about: LGPro, ClusPro and zero-shot on drawn shapes, with two small models. It shows the pipeline, and says nothing of the paper.
method: lgpro
params:
  data: protosweep-demo
  backbone: hf:google/siglip-base-patch16-224
  llm: transformers:HuggingFaceTB/SmolLM2-135M-Instruct
  style: sample
  tuning: heads
  epochs: 10
  batch_size: 32
  schedule: cosine
  keep: last
search: {trials: 20, prune: false}    # these runs take seconds, and whole ones show which setting matters at the end
compare:
  seeds: 5
  baseline: ClusPro
  arms:
    ClusPro:
      method: cluspro
      space: {lr: [3e-6, 3e-5, 3e-4, 3e-3]}
    LGPro:
      space:
        lr: [3e-6, 3e-5, 3e-4, 3e-3]
        gamma: {low: 0.01, high: 2, log: true}
        n: [8, 16]
        temperature: [0.7, 1.0]
        k: [2, 3, 5, adaptive]
    zero-shot: {method: clip}
resources: {cpu: 1, gpu: 0}
describe: {gpu: 0, batch: 2}
