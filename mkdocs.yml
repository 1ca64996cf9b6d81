site_name: petdenoise
site_description: Denoise low-dose PET, and show whether the result can be trusted.
copyright: Research software, not a medical device. Apache License 2.0.
# So that the pages also open as files, with no server.
use_directory_urls: false

# The site contacts no host. Web fonts and a repo_url would.
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
extra_css: [style.css]
extra:
  generator: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [bundle]
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            show_signature_annotations: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            docstring_section_style: list

nav:
  - Home: index.md
  - Start:
      - For physicians: physicians.md
      - For physicists: start-physicist.md
      - For researchers: tutorial.md
      - Installing: install.md
  - Denoise:
      - Denoising: denoising.md
      - The evidence: evidence.md
      - The viewer: viewer.md
      - Dynamic and gated scans: dynamic.md
      - File formats: files.md
  - Trust:
      - The default model: model.md
      - Validation: validation.md
      - The noise map: noise.md
      - The model observer: observer.md
  - At a site:
      - Acceptance tests: qualification.md
      - Setting up the node: site.md
      - Running the node: node.md
      - DICOM and SUV: dicom.md
  - Evaluate:
      - Pairing and splits: cohorts.md
      - Evaluation: evaluation.md
      - Measures: measures.md
      - Testing any denoiser: battery.md
      - Reader studies: reader-studies.md
      - Simulation: simulation.md
  - Train:
      - Training: training.md
      - Your own network or loss: networks.md
      - The simulator's ranges: ranges.md
      - Diffusion models: diffusion.md
      - Ouyang 2019: ouyang.md
      - Loft 2023: loft.md
      - The MONAI Bundle: distribution.md
  - Reference:
      - Python API: api.md
      - Glossary: glossary.md
      - Speed: speed.md
      - A map of the code: contributing.md
