# `make site` builds the documentation into build/site. Any warning fails the build.
site_name: tensorgrove
site_dir: build/site
strict: true
hooks: [scripts/docs_site.py]
watch: [README.md, CHANGELOG.md]
extra_css: [assets/site.css]
not_in_nav: /source/
extra:
  generator: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The reader's own fonts, so that none is fetched from another site.
  font: false
  icon:
    logo: material/forest
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
      toggle: {icon: material/weather-sunny, name: Switch to light mode}
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.tabs, toc.follow]

plugins:
  - search:
      # Also split at dots and brackets, so that `rollout` finds `env.rollout(100)`.
      separator: '[\s\-,:=\[\]()"/.]+'

markdown_extensions:
  - tables
  - pymdownx.highlight: {line_spans: __span}
  - pymdownx.superfences:
      custom_fences:
        - {name: mermaid, class: mermaid, format: !!python/name:pymdownx.superfences.fence_code_format ""}
  - toc:
      permalink: true
      # GitHub's anchors, so that one link works there and here.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Start:
      - Overview: index.md
      - installing.md
      - getting-started.md
      - drop-in.md
      - command-line.md
  - Tutorials:
      - tutorials/README.md
      - tutorials/keys.md
      - tutorials/shapes.md
      - tutorials/slicing.md
      - tutorials/row-by-row.md
      - tutorials/streams.md
      - tutorials/modules.md
      - tutorials/ensembles.md
      - tutorials/particles.md
      - tutorials/mapped-tensors.md
      - tutorials/dataset.md
      - tutorials/tensorclass-dataset.md
      - tutorials/batched-loading.md
      - tutorials/saving-speed.md
      - tutorials/zarr.md
  - Data:
      - tensordict.md
      - tensorclass.md
      - conversions.md
      - storage.md
      - hdf5-and-zarr.md
      - redis.md
      - tables.md
      - episodes.md
      - datasets.md
  - Models:
      - modules.md
      - parameters.md
      - capture.md
      - accelerators.md
      - compile.md
  - Environments:
      - environments.md
      - gymnasium.md
      - simulators.md
      - native.md
      - writing-environments.md
      - transforms.md
      - batches.md
      - ray.md
  - Training:
      - training.md
      - replay-buffers.md
      - returns.md
      - evaluating.md
      - checkpoints.md
      - recurrent-policies.md
      - pixels.md
      - offline-data.md
      - distributed.md
  - Reference:
      - Python reference: reference.md
      - cpp.md
      - cpp-reference.md
      - formats.md
      - differences.md
  - Project:
      - performance.md
      - CHANGELOG.md
      - architecture.md
      - contributing.md
