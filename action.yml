name: pytest-until gate
description: Fail a pull request that breaks, loses or weakens a test, and show why on its diff.
branding:
  icon: check-circle
  color: green

inputs:
  base:
    description: >-
      What to compare with. Default, the pull request's base branch, or in a merge queue the commit before.
      With none, the gate only requires that every check is green.
    default: ${{ github.event.merge_group.base_sha || github.base_ref && format('origin/{0}', github.base_ref) || '' }}
  tolerate:
    description: >-
      Whether a check may fail if it fails in the same way at the base. The base runs with the branch's
      packages, binaries and database, so a break in those looks old too.
    default: "false"
  args:
    description: >-
      Further pytest options and paths, one a line. `--until-reviewer=claude` has a model read the change.
      That needs a key in the job, and the branch's code can read every secret that its job has.
    default: ""
  run-with:
    description: What starts a command in the project's environment, such as "uv run" or "poetry run".
    default: ""
  working-directory:
    description: The project's folder.
    default: "."
  approval-label:
    description: Adding this label accepts changed tests and objections, for the commit that it was added on.
    default: until-approved
  author-may-approve:
    description: Whether the label counts when the pull request's own author adds it.
    default: "false"

outputs:
  outcome:
    description: verified, not-met, needs-review or error. Empty after wrong use.
    value: ${{ steps.gate.outputs.outcome }}
  reports:
    description: The folder that holds result.json and report.html.
    value: ${{ steps.gate.outputs.reports }}

runs:
  using: composite
  steps:
    # A merge queue's event names neither labels nor the pull request, but its branch has the number.
    - id: queued
      if: github.event_name == 'merge_group'
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
        GATE_QUEUE_REF: ${{ github.event.merge_group.head_ref }}
        GATE_LABEL: ${{ inputs.approval-label }}
      run: |
        [[ $GATE_QUEUE_REF =~ /pr-([0-9]+)-[0-9a-f]+$ ]] || exit 0
        if ! labels=$(gh api "repos/$GITHUB_REPOSITORY/pulls/${BASH_REMATCH[1]}" --jq '.labels[].name'); then
          echo "::warning::No approval can count here: to read labels, the job needs pull-requests: read."
        elif grep -qixF -e "$GATE_LABEL" <<< "$labels"; then
          echo "approved=true" >> "$GITHUB_OUTPUT"
        fi
    - id: gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      # Names of branches and labels are anyone's text, so they reach the script only as variables.
      env:
        GATE_BASE: ${{ inputs.base }}
        GATE_TOLERATE: ${{ inputs.tolerate == 'true' }}
        GATE_ARGS: ${{ inputs.args }}
        GATE_RUN_WITH: ${{ inputs.run-with }}
        GATE_LABEL: ${{ inputs.approval-label }}
        GATE_AUTHOR_MAY_APPROVE: ${{ inputs.author-may-approve }}
        GATE_LABEL_ADDED: ${{ github.event.action == 'labeled' && github.event.label.name == inputs.approval-label }}
        GATE_BY_AUTHOR: ${{ github.event.sender.id == github.event.pull_request.user.id }}
        GATE_APPROVED_IN_QUEUE: ${{ steps.queued.outputs.approved }}
      run: |
        read -ra gate <<< "$GATE_RUN_WITH do-until gate"
        if [ -z "$GATE_RUN_WITH" ] && ! command -v do-until > /dev/null; then
          python -m pip install --quiet "$GITHUB_ACTION_PATH"
        fi
        reports=$(mktemp -d "$RUNNER_TEMP/until.XXXXXX")
        echo "reports=$reports" >> "$GITHUB_OUTPUT"
        if [ -n "$GATE_BASE" ]; then gate+=("$GATE_BASE"); fi
        if [ "$GATE_TOLERATE" = true ]; then gate+=(--until-tolerate); fi
        gate+=("--until-json=$reports/result.json" "--until-html=$reports/report.html")
        while read -r argument; do
          if [ -n "$argument" ]; then gate+=("$argument"); fi
        done <<< "$GATE_ARGS"

        # Only the run that the label starts is approved. A later push finds the label, and ignores it.
        if [ "$GATE_LABEL_ADDED" = true ]; then
          if [ "$GATE_BY_AUTHOR" = true ] && [ "$GATE_AUTHOR_MAY_APPROVE" != true ]; then
            echo "::notice::The label does not count: the pull request's author added it."
          else
            gate+=("--until-allow=*")
          fi
        elif [ "$GATE_APPROVED_IN_QUEUE" = true ]; then
          # A pull request enters the queue only after its last commit passed this gate.
          gate+=("--until-allow=*")
        fi

        status=0
        "${gate[@]}" || status=$?
        if [ -f "$reports/result.json" ]; then
          outcome=$(python3 -I -c 'import json, sys; print(json.load(sys.stdin)["outcome"])' < "$reports/result.json")
          echo "outcome=$outcome" >> "$GITHUB_OUTPUT"
          if [ "$outcome" = needs-review ]; then
            echo "::notice::To accept this change, a reviewer adds the label $GATE_LABEL (again, after a push)."
          fi
        fi
        exit "$status"
