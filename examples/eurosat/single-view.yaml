# The single-view methods on EuroSAT, small enough for a CPU. Give the CGBC authors' file as concepts=eurosat.json.
name: eurosat
method: cgbc
params:
  data: eurosat
  backbone: hf:google/siglip-base-patch16-224
  template: a satellite photo of {class} with {concept}.
  llm: transformers:HuggingFaceTB/SmolLM2-135M-Instruct
  composites: 64
  m: 16
compare:
  baseline: clip-matched
  arms:
    clip-matched: {method: clip}
    clip: {method: clip, template: "a photo of a {class}."}
    clip-ensemble: {method: clip-ensemble}
    cupl: {method: cupl}
    atoms-prior: {arity: 1, m: 50, aggregate: prior}
    atoms-mean: {arity: 1, m: 50, aggregate: mean}
    atoms-median: {arity: 1, m: 50, aggregate: median}
    atoms-upper: {arity: 1, m: 50}
    prior: {aggregate: prior}
    cgbc: {}
    cgbc-symmetric: {aggregate: symmetric}
    cgbc-avg: {compose: avg}
    cgbc-smollm2: {concepts: null, style: sample, atoms: 10, arity: 1}
describe: {options: {dtype: bfloat16}}
