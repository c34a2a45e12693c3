# Save as .github/workflows/until.yml. Replace OWNER with the account that hosts your copy of pytest-until.
name: until

on:
  pull_request:
    types: [opened, reopened, synchronize, labeled]

permissions:
  contents: read

jobs:
  # Give this job no `if`: GitHub counts a skipped job as passed, so any label would turn it green.
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the gate needs the merge base
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install -e . # and whatever your tests need
      - id: gate
        uses: OWNER/pytest-until@main
      - if: ${{ !cancelled() && steps.gate.outputs.reports }}
        uses: actions/upload-artifact@v4
        with:
          name: until
          path: ${{ steps.gate.outputs.reports }}
