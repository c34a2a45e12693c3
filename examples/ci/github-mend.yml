# Save as .github/workflows/mend.yml. When a branch goes red, a dependency bump's included, an agent mends it,
# and the fix comes as a pull request into that branch.
#
# - Replace OWNER with the account that hosts your copy of pytest-until.
# - Add the secret ANTHROPIC_API_KEY. The branch's code and its dependencies can read it: limit what it may spend.
# - In the repository's Actions settings, allow workflows to create pull requests.
name: mend

on:
  workflow_run:
    workflows: [until] # the names of the workflows that run your tests
    types: [completed]

permissions: {}

concurrency:
  group: mend-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}

# A branch's name is anyone's text, so it reaches the scripts only as a variable.
env:
  AGENT: claude
  BUDGET: "5" # dollars for one run; leave it empty for an agent that reports no cost
  RED_BRANCH: ${{ github.event.workflow_run.head_branch }}
  FIX_BRANCH: until/mend-${{ github.run_id }}
  GH_REPO: ${{ github.repository }}

jobs:
  look:
    # Never a fork's code, which would get the key. Never a fix of a fix, or a merge queue's temporary branch.
    if: >-
      github.event.workflow_run.conclusion == 'failure' &&
      github.event.workflow_run.head_repository.full_name == github.repository &&
      github.event.workflow_run.event != 'merge_group' &&
      !startsWith(github.event.workflow_run.head_branch, 'until/mend-')
    runs-on: ubuntu-latest
    permissions:
      pull-requests: read
    outputs:
      waiting: ${{ steps.look.outputs.waiting }}
    steps:
      - id: look
        name: Look for a fix that is waiting already
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          heads=$(gh pr list --base="$RED_BRANCH" --limit=500 --json=headRefName --jq='.[].headRefName')
          if grep -q '^until/mend-' <<< "$heads"; then echo "waiting=true" >> "$GITHUB_OUTPUT"; fi

  # The agent and the branch's code run here, so this job cannot push. It hands over a bundle of commits.
  mend:
    needs: look
    if: needs.look.outputs.waiting != 'true'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    outputs:
      outcome: ${{ steps.mend.outputs.outcome }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.workflow_run.head_sha }}
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install
        run: |
          python -m pip install -e . # and whatever your tests need
          python -m pip install git+https://github.com/OWNER/pytest-until
          npm install --global @anthropic-ai/claude-code
      - id: mend
        name: Mend
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: |
          git config user.name 'github-actions[bot]'
          git config user.email '41898282+github-actions[bot]@users.noreply.github.com'
          out="$RUNNER_TEMP/mend"
          mkdir "$out"
          status=0
          do-until run --until-branch="$FIX_BRANCH" --until-agent="$AGENT" --until-max=5 ${BUDGET:+"--until-budget=$BUDGET"} \
            --until-json="$out/result.json" --until-html="$out/report.html" || status=$?
          [ -f "$out/result.json" ] || exit "$status"
          do-until report-html --markdown | tee "$out/body.md" >> "$GITHUB_STEP_SUMMARY"

          field() { python -I -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]] or "")' "$1" < "$out/result.json"; }
          outcome=$(field outcome)
          [ "$outcome" = verified ] || [ "$outcome" = needs-review ] || exit "$status"
          if [ -z "$(field commit)" ] || git diff --quiet HEAD "$(field commit)"; then
            echo "::notice::There is no change to propose."
            exit "$status"
          fi
          git bundle create "$out/fix.bundle" "HEAD..refs/heads/$FIX_BRANCH"
          echo "outcome=$outcome" >> "$GITHUB_OUTPUT"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: mend
          path: ${{ runner.temp }}/mend
          overwrite: true

  # This job can push, so it runs nothing from the branch or the fix.
  propose:
    needs: mend
    if: needs.mend.outputs.outcome
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.workflow_run.head_sha }}
      - uses: actions/download-artifact@v8
        with:
          name: mend
          path: ${{ runner.temp }}/mend
      - name: Open the pull request
        env:
          # A pull request that this token opens does not start CI by itself. A GitHub App's token does.
          GH_TOKEN: ${{ github.token }}
          DRAFT: ${{ needs.mend.outputs.outcome != 'verified' }}
        run: |
          git fetch "$RUNNER_TEMP/mend/fix.bundle" "refs/heads/$FIX_BRANCH"
          git push origin "FETCH_HEAD:refs/heads/$FIX_BRANCH"
          gh pr create --base="$RED_BRANCH" --head="$FIX_BRANCH" --draft="$DRAFT" \
            --title="Mend the red checks on $RED_BRANCH" --body-file="$RUNNER_TEMP/mend/body.md"
