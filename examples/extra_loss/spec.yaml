# The data and the text are the demo's, so run `protosweep demo` first.
name: orthogonal
method: orthogonal:OrthogonalLGPro
params:
  data: protosweep-demo
  backbone: hf:google/siglip-base-patch16-224
  llm: transformers:HuggingFaceTB/SmolLM2-135M-Instruct
  style: sample
  tuning: heads
  n: 16
  temperature: 1.0
  k: 3
  lr: 5e-4
space:
  orthogonality: [0.3, 3]
confirm: {seeds: [100, 101, 102], baseline: {method: lgpro}}
