name: test

on:
  push:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      replay:
        description: The replay string of a failure

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    env:
      # A repository variable: the git+https:// URL of codex-trio, or that of a wheel.
      CODEX_TRIO: ${{ vars.CODEX_TRIO }}
      REPLAY: ${{ inputs.replay }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Install
        run: pip install "codex-trio @ $CODEX_TRIO" ".[test]"
      - name: Test
        if: ${{ !inputs.replay }}
        run: pytest
      - name: Search further, from a new seed each night
        if: ${{ github.event_name == 'schedule' }}
        run: pytest --schedules 20000 --schedule-seed "$(date +%s)"
      - name: Replay
        if: ${{ inputs.replay }}
        run: pytest --runxfail --replay="$REPLAY"
