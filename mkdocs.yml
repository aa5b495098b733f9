site_name: jaxnn
site_dir: runs/site
strict: true
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            separate_signature: true
            extensions: [docs/fence_examples.py]
nav:
  - index.md
  - Models: [feedforward.md, recurrent.md, sequence-models.md, energy.md, sampling.md, extending.md]
  - Runs: [training.md, saving.md, scale.md, gpu.md, figures.md]
  - Other libraries: [interop.md, names.md]
  - Evidence: [experiments.md, results.md, performance.md]
  - reference.md
  - The code: [architecture.md, contributing.md]
