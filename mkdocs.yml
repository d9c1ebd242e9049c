site_name: protosweep
theme: {name: readthedocs, highlightjs: false}
strict: true
exclude_docs: "*.py"
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
nav:
  - Start: [README.md, install.md]
  - Guides: [tutorial.md, recipes.md, photos.md, reproduce.md, cluster.md, table.md]
  - Your code: [scripts.md, reading.md, extending.md, examples.md, sealing.md]
  - Sweeps: [spec.md, search.md, running.md, mlflow.md, statistics.md, gpu.md]
  - Built-in methods: [data.md, models.md, methods.md]
  - Evidence: [results.md, performance.md, checked.md]
  - Background: [architecture.md, glossary.md]
