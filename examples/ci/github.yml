# Save as .github/workflows/until.yml. Replace OWNER with the account that hosts your copy of pytest-until.
name: until

on:
  pull_request:
    # `edited` is how GitHub tells of a new base branch.
    types: [opened, reopened, synchronize, edited, labeled]
  merge_group:

# The gate runs the branch's code, which can read this job's token and every secret that you give it.
permissions:
  contents: read
  pull-requests: read # in a merge queue, to find the approval label

jobs:
  # Give this job no `if`: GitHub counts a skipped job as passed, so any label would turn it green.
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # the gate needs the merge base
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: python -m pip install -e . # and whatever your tests need
      - id: gate
        uses: OWNER/pytest-until@main
        with:
          tolerate: false # true lets a check fail if it fails in the same way at the base
          # To have a model review the change, install its client, give this step its key, and add:
          # args: --until-reviewer=claude
      - if: ${{ !cancelled() && steps.gate.outputs.reports }}
        uses: actions/upload-artifact@v7
        with:
          name: until
          path: ${{ steps.gate.outputs.reports }}
