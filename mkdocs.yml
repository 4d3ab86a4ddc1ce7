site_name: widelimit
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: source
            filters: ["!^_", "!^(as_runs|deviations|labelling|output_kind|require_outputs)$"]
nav:
  - index.md
  - Tutorials:
      - tutorial-pytorch.md
      - tutorial-fine-tune.md
      - tutorial-decisions.md
      - tutorial-research.md
      - tutorial-table.md
  - How to:
      - saved-predictions.md
      - ensembles.md
      - equilibria.md
      - attributions.md
  - Methods:
      - any-model.md
      - methods.md
      - tangent.md
      - theory.md
      - papers.md
      - regressor.md
      - classifier.md
      - error-bars.md
  - Reference:
      - command-line.md
      - files.md
      - api.md
      - model-file.md
      - limits.md
      - benchmarks.md
      - architecture.md
