site_name: jaxsched
site_description: Learning-rate schedules for JAX and Optax that are data.
use_directory_urls: false  # so that the built site can be opened from disk
exclude_docs: |
  __pycache__/
  api/plugin.py

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra_css: [site.css]

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false  # a schedule's constructor is made from its fields at run time
            docstring_section_style: list
            extensions: [docs/api/plugin.py]
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Home: index.md
      - tutorial.md
      - catalogue.md
  - Guides:
      - sweeps.md
      - studies.md
      - training.md
      - coming-from.md
      - optax.md
      - inspecting.md
      - logs.md
      - configs.md
      - forecast.md
      - your-own.md
  - Reference:
      - conventions.md
      - training-reference.md
      - cli.md
      - benchmarks.md
  - API:
      - api/essentials.md
      - api/schedules.md
      - api/sweeps.md
      - api/training.md
      - api/files.md
      - api/base.md
      - api/forecast.md
      - api/optax.md
      - api/originals.md
  - Development:
      - development.md
      - contributing.md
