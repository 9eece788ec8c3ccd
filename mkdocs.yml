site_name: codex-trio
nav:
  - index.md
  - Guides:
      - threads.md
      - tools.md
      - models.md
      - commands.md
      - coding-tools.md
      - permissions.md
      - configuration.md
      - history.md
      - storage.md
      - deployment.md
      - extending.md
      - testing.md
  - Reference:
      - cli.md
      - semantics.md
      - litmus.md
      - traces.md
      - rollout-format.md
      - architecture.md
      - performance.md
markdown_extensions:
  - tables
  - fenced_code
