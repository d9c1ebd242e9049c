# The view-based methods on a few EuroSAT images, small enough for a CPU. Give the CGBC authors' file as concepts=eurosat.json.
name: eurosat-views
method: cgbc
params:
  data: eurosat
  backbone: hf:google/siglip-base-patch16-224
  template: a satellite photo of {class} with {concept}.
  composites: 64
  m: 16
  views: 10
  test_images: 10
  val_images: 1
compare:
  seeds: [0]
  arms:
    clip: {method: clip}
    cgbc: {views: 1}
    cgbc-view: {}
    zero: {method: zero}
    mta: {method: mta}
    tpt: {method: tpt}
    c-tpt: {method: c-tpt}
    cola: {method: cola, views: 5, m: 50, llm: "transformers:HuggingFaceTB/SmolLM2-135M-Instruct"}
    cupl: {method: cupl, m: 50, llm: "transformers:HuggingFaceTB/SmolLM2-135M-Instruct"}
