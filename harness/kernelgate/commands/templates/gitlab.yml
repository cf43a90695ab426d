{% set arguments = " --fast --check symbols,ops,launch" if is_built else "" %}
kernelgate:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    # The default branch keeps a cache, from which every merge request may start.
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  variables:
    KERNELGATE_CACHE: $CI_PROJECT_DIR/.kernelgate
    TRITON_CACHE_DIR: $CI_PROJECT_DIR/.kernelgate/triton
{% if submodules %}
    GIT_SUBMODULE_STRATEGY: recursive
{% endif %}
  cache:
    key: kernelgate-fast
    when: always
    paths: [.kernelgate/objects, .kernelgate/kernels, .kernelgate/triton]
  script:
    - |
      python3 -m venv --clear /tmp/kernelgate-venv
      /tmp/kernelgate-venv/bin/pip install --quiet << source >>
      /tmp/kernelgate-venv/bin/python -P -m kernelgate.install << matrix >><< arguments >>
      # The baseline is the base branch's, so that a change cannot excuse its own faults.
      git fetch --quiet origin "${CI_MERGE_REQUEST_DIFF_BASE_SHA:-$CI_DEFAULT_BRANCH}"
      since=""
      if git show FETCH_HEAD:<< baseline >> > /tmp/kernelgate-baseline.json; then
        since="--baseline /tmp/kernelgate-baseline.json --affected"
      fi
      /tmp/kernelgate-venv/bin/kernelgate run << matrix >><< arguments >> $since
  artifacts:
    when: always
    paths: [reports]
    reports:
      junit: reports/junit.xml

# A scheduled pipeline runs every check in full.
kernelgate-plan:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - |
      python3 -m venv --clear /tmp/kernelgate-venv
      /tmp/kernelgate-venv/bin/pip install --quiet << source >>
      /tmp/kernelgate-venv/bin/kernelgate jobs << matrix >> --ci gitlab --action << action >> > kernelgate-jobs.yml
  artifacts:
    paths: [kernelgate-jobs.yml]

kernelgate-nightly:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  needs: [kernelgate-plan]
{% if submodules %}
  variables:
    GIT_SUBMODULE_STRATEGY: recursive
{% endif %}
  trigger:
    include:
      - artifact: kernelgate-jobs.yml
        job: kernelgate-plan
    strategy: depend
