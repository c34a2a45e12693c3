# Add to .gitlab-ci.yml.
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
