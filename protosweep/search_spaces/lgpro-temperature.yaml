about: "LGPro's Table 13: the LLM's temperature."
method: lgpro
published: lgpro-temperature
params: {data: mit-states}
compare:
  baseline: temperature=0.8
  arms:
    temperature=0.5: {temperature: 0.5}
    temperature=0.7: {temperature: 0.7}
    temperature=0.8: {temperature: 0.8}
    temperature=1.0: {temperature: 1.0}
    temperature=1.2: {temperature: 1.2}
