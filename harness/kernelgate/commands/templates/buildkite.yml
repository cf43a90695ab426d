{% set arguments = " --fast --check symbols,ops,launch" if is_built else "" %}
steps:
  - label: kernelgate
    if: build.source != "schedule"
    env:
      KERNELGATE_CACHE: /tmp/kernelgate-cache
      TRITON_CACHE_DIR: /tmp/kernelgate-cache/triton
    cache:
      name: kernelgate-fast
      paths:
        - /tmp/kernelgate-cache/objects
        - /tmp/kernelgate-cache/kernels
        - /tmp/kernelgate-cache/triton
    command: |
      python3 -m venv --clear /tmp/kernelgate-venv
      /tmp/kernelgate-venv/bin/pip install --quiet << source >>
      /tmp/kernelgate-venv/bin/python -P -m kernelgate.install << matrix >><< arguments >>
      # The baseline is the base branch's, so that a change cannot excuse its own faults.
      git fetch --quiet origin "$${BUILDKITE_PULL_REQUEST_BASE_BRANCH:-$$BUILDKITE_PIPELINE_DEFAULT_BRANCH}"
      since=""
      if git show FETCH_HEAD:<< baseline >> > /tmp/kernelgate-baseline.json; then
        since="--baseline /tmp/kernelgate-baseline.json --affected"
      fi
      /tmp/kernelgate-venv/bin/kernelgate run << matrix >><< arguments >> $$since
    artifact_paths: reports/**/*

  # A scheduled build runs every check in full.
  - label: kernelgate nightly
    if: build.source == "schedule"
    command: |
      python3 -m venv --clear /tmp/kernelgate-venv
      /tmp/kernelgate-venv/bin/pip install --quiet << source >>
      /tmp/kernelgate-venv/bin/kernelgate jobs << matrix >> --ci buildkite --action << action >> > /tmp/kernelgate-jobs.json
      buildkite-agent pipeline upload /tmp/kernelgate-jobs.json
