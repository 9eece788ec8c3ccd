site_name: codex-trio
nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - threads.md
      - tools.md
      - approvals.md
      - models.md
      - mcp.md
      - agents.md
      - realtime.md
      - extending.md
      - storage.md
      - history.md
      - web.md
      - deployment.md
      - testing.md
  - Coding agents:
      - commands.md
      - coding-tools.md
      - permissions.md
      - review.md
      - configuration.md
      - hooks.md
  - API:
      - Index: api.md
      - api/core.md
      - api/events.md
      - api/ops.md
      - api/data.md
      - api/adapters.md
      - api/ports.md
      - api/testing.md
  - Reference:
      - cli.md
      - app-server.md
      - codex.md
      - semantics.md
      - litmus.md
      - traces.md
      - rollout-format.md
      - limits.md
      - architecture.md
      - evidence.md
      - performance.md
exclude_docs: |
  __pycache__/
  chat-data/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from a third party.
extra_css:
  - style.css
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_", "!^(tag|external|variants)$"]
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
