# From a folder with one subfolder of photos a class to an accuracy table:
#   protosweep sweep examples/photos/spec.yaml data=path/to/photos
name: photos
method: cgbc
params:
  backbone: hf:google/siglip-base-patch16-224
  llm: transformers:HuggingFaceTB/SmolLM2-135M-Instruct
  style: sample
  holdout: false   # nothing is selected, so every photo is a test photo
  # Small enough for a CPU. The paper has 50, 500 and 50.
  atoms: 12
  composites: 24
  m: 8
compare:
  baseline: clip
  arms:
    clip: {method: clip}
    prior: {aggregate: prior}
    cgbc: {}
