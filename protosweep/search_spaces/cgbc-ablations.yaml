about: "The CGBC supplement's Tables 5 and 6: composition, and the concept generator."
method: cgbc
published: cgbc-ablations
params: {holdout: false}
# For Table 6, an arm for each further LLM: compare.arms.flash='{llm: "openai:gemini-2.5-flash"}'
compare:
  baseline: clip
  arms:
    clip: {method: clip}
    clip-plain: {method: clip, template: "a photo of a {class}."}
    clip-ensemble: {method: clip-ensemble, templates: short}
    atoms: {arity: 1}
    prior: {aggregate: prior}
    prior-avg: {aggregate: prior, compose: avg}
    cgbc: {}
    cgbc-avg: {compose: avg}
    symmetric: {aggregate: symmetric}
    descriptive: {contrast: descriptive}
  datasets:
    sun397: {data: sun397}
    aircraft: {data: aircraft}
    eurosat: {data: eurosat, template: "a satellite photo of {class} with {concept}."}
    cars: {data: cars}
    food101: {data: food101}
    pets: {data: pets}
    flowers102: {data: flowers102}
    caltech101: {data: caltech101}
    dtd: {data: dtd}
    ucf101: {data: ucf101}
    imagenet: {data: imagenet}
