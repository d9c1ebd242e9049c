about: "LGPro's Table 7, with a control whose descriptions are shuffled between primitives."
method: lgpro
published: lgpro-text-sources
params: {data: mit-states, k: 5}
# An arm for each further LLM: compare.arms.gpt-4o='{llm: "openai:gpt-4o"}'
compare:
  baseline: no-text
  arms:
    no-text: {method: cluspro}
    template: {text_source: template}
    wordnet: {text_source: wordnet}
    random-descriptors: {text_source: random}
    llm: {}
    shuffled: {shuffle_text: true}
