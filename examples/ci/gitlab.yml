# Add to .gitlab-ci.yml.

# A job with no rules stays out of a merge request's pipeline unless `workflow` lets it in. The gate would
# then be alone there, and a merge would not wait for your other jobs. Merge these with any that you have.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS
      when: never # the merge request's pipeline runs the same jobs
    - when: always

# The gate runs the branch's code, which can read every variable that this job has.
until:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0" # the gate needs the merge base
  before_script:
    - python -m pip install -e . # and whatever your tests need, pytest-until included
  script:
    - |
      # The label names the commit that was reviewed, so a new push does not inherit the approval.
      label="until-approved-${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}"
      # Add --until-tolerate to let old failures through, or --until-reviewer=claude for a model's review.
      set -- --junitxml=until.xml --until-html=until.html
      case ",$CI_MERGE_REQUEST_LABELS," in
        *",$label,"*) set -- "$@" "--until-allow=*" ;;
        *) echo "To accept a needs-review change, add the label $label and run a new pipeline." ;;
      esac
      do-until gate "${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}" "$@"
  artifacts:
    when: always
    paths: [until.html]
    reports:
      junit: until.xml
