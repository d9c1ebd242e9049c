about: "LGPro's Table 14 and Appendix F: does K* agree between LLMs, backbones and sets of descriptions?"
method: lgpro
published: lgpro-stability
# K* comes from the text alone, so training is as short as it can be.
params: {data: mit-states, tuning: heads, epochs: 1, vary: [text]}
compare:
  baseline: mistral-7b
  arms:
    mistral-7b: {}
    llama-3-8b: {llm: meta-llama/Meta-Llama-3-8B-Instruct}
    gpt-4o: {llm: "openai:gpt-4o"}
    vit-b-32: {backbone: "open_clip:ViT-B-32-quickgelu/openai"}
