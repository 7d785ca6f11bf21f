site_name: hf_margctrl
site_description: Find the shortcuts a classifier leans on, and train them out.
use_directory_urls: false # so that the built site also opens from disk
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
watch: [README.md, CONTRIBUTING.md, cards, hf_margctrl, recipes]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [site.css]

markdown_extensions:
  - md_in_html
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            extensions: ["docs/hooks.py:ArgumentLists"]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - data.md
      - tasks.md
      - audit.md
      - measures.md
      - repair.md
      - Training with auto: auto.md
      - Judges and reward models: preferences.md
      - training.md
      - methods.md
      - sweeps.md
      - python-api.md
      - trainers.md
      - hub.md
      - speed.md
  - results.md
  - Reference:
      - reference/commands.md
      - reference/methods.md
      - reference/api.md
      - reference/results-json.md
      - reference/benchmarks.md
      - reference/recipes.md
  - Development:
      - contributing.md
      - architecture.md
