site_name: tfa_bridge
site_description: Any Gym or Gymnasium environment in TF-Agents
strict: true
exclude_docs: "*.py\n!examples/*.py\n__pycache__/"
hooks: [docs/site_hooks.py]

theme:
  name: material
  font: false # web fonts would come from another host
  features: [navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [assets/site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # the source is only read, so TensorFlow is not needed
            docstring_section_style: list
            extensions: [docs/site_docstrings.py]
            filters: ["!^_"]
            heading_level: 3
            line_length: 90
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Learn:
      - install.md
      - tutorial.md
      - writing-an-env.md
  - How to:
      - training.md
      - trained.md
      - experiments.md
      - migrating.md
      - own-loop.md
      - masks.md
      - images.md
      - batches.md
      - games.md
      - turns.md
      - logged.md
      - replay.md
      - distributed.md
      - serving.md
      - checker.md
      - ci.md
      - troubleshooting.md
  - Reference:
      - api.md
      - command.md
      - codes.md
      - wrapping.md
      - vector-envs.md
      - agents.md
      - differences.md
      - speed.md
      - performance.md
      - architecture.md
