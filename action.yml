name: kernelgate
description: Finds, with no GPU, the architectures on which a PyTorch CUDA extension breaks

inputs:
  command:
    description: run, audit, report or jobs
    default: run
  path:
    description: The project's folder, the matrix file or the wheel. Empty for report.
    default: .
  arguments:
    description: More arguments, such as --fast. They are split at white space.
    default: ""
  baseline:
    description: >-
      A report in the repository. It is read from the base branch, and never from the change. In a
      private repository the checkout must hold that branch: fetch-depth 2 for a pull request's
      merge, and 0 otherwise.
    default: ""
  python:
    description: The version of Python to set up
    default: "3.12"
  out:
    description: The folder for the report
    default: reports
  cache-key:
    description: Keeps one job's compiled objects and kernels apart from another's
    default: kernelgate
  objects-key:
    description: The cache-key of an earlier job, whose objects this one takes in place of its own
    default: ""

outputs:
  jobs:
    description: For the command jobs, the matrix as JSON
    value: ${{ steps.kernelgate.outputs.jobs }}
  builds:
    description: For the command jobs, the matrix of the jobs that build for the shards
    value: ${{ steps.kernelgate.outputs.builds }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      with:
        python-version: ${{ inputs.python || '3.12' }}
        update-environment: false

    - id: install
      name: Install kernelgate
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        COMMAND: ${{ inputs.command }}
        SUBJECT: ${{ inputs.path }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: |
        # setup-python was told to leave the job's variables alone, and its Python needs this one.
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        read -rd '' -a arguments <<< "$ARGUMENTS" || true
        venv="$RUNNER_TEMP/kernelgate"
        "$PYTHON" -m venv "$venv"
        "$venv/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
        if [ "$COMMAND" = run ]; then
          "$venv/bin/python" -P -m kernelgate.install "$SUBJECT" "${arguments[@]}"
        fi
        echo "month=$(date -u +%Y-%m)" >> "$GITHUB_OUTPUT"

    - if: inputs.command == 'run'
      uses: actions/cache/restore@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
      with:
        path: ${{ runner.temp }}/kernelgate-cache/objects
        key: ${{ inputs.objects-key || inputs.cache-key }}/${{ runner.arch }}/${{ github.sha }}
        restore-keys: ${{ inputs.objects-key || inputs.cache-key }}/${{ runner.arch }}/

    # The kernels that Triton and the emulator have compiled. Triton removes nothing from its
    # cache, so this one starts anew each month.
    - if: inputs.command == 'run'
      uses: actions/cache/restore@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
      with:
        path: |
          ${{ runner.temp }}/kernelgate-cache/kernels
          ${{ runner.temp }}/kernelgate-cache/triton
        key: kernels/${{ inputs.cache-key }}/${{ runner.arch }}/${{ steps.install.outputs.month }}/${{ github.sha }}
        restore-keys: kernels/${{ inputs.cache-key }}/${{ runner.arch }}/${{ steps.install.outputs.month }}/

    - id: kernelgate
      name: Run kernelgate
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        COMMAND: ${{ inputs.command }}
        SUBJECT: ${{ inputs.path }}
        ARGUMENTS: ${{ inputs.arguments }}
        BASELINE: ${{ inputs.baseline }}
        OUT: ${{ inputs.out }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        export KERNELGATE_CACHE="$RUNNER_TEMP/kernelgate-cache"
        export TRITON_CACHE_DIR="${TRITON_CACHE_DIR:-$KERNELGATE_CACHE/triton}"
        read -rd '' -a arguments <<< "$ARGUMENTS" || true
        kernelgate=("$RUNNER_TEMP/kernelgate/bin/python" -P -m kernelgate "$COMMAND" ${SUBJECT:+"$SUBJECT"})
        if [ "$COMMAND" = jobs ]; then
          jobs="$("${kernelgate[@]}" "${arguments[@]}")"
          builds="$("${kernelgate[@]}" "${arguments[@]}" --builds)"
          printf 'jobs=%s\nbuilds=%s\n' "$jobs" "$builds" >> "$GITHUB_OUTPUT"
          exit
        fi
        if [ -n "$BASELINE" ]; then
          # A change must not excuse its own faults by editing the baseline.
          base="$("$RUNNER_TEMP/kernelgate/bin/python" -P -m kernelgate.ci.base)"
          if git show "$base:$BASELINE" > "$RUNNER_TEMP/baseline.json" 2> /dev/null; then
            arguments+=(--baseline "$RUNNER_TEMP/baseline.json")
          else
            echo "::notice::The base branch has no baseline yet, so every finding counts as new."
            for at in "${!arguments[@]}"; do
              if [ "${arguments[at]}" = --affected ]; then unset "arguments[at]"; fi
            done
          fi
        fi
        "${kernelgate[@]}" "${arguments[@]}" --out "$OUT" --github

    - if: always() && inputs.command == 'run' && !inputs.objects-key
      uses: actions/cache/save@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
      with:
        path: ${{ runner.temp }}/kernelgate-cache/objects
        key: ${{ inputs.cache-key }}/${{ runner.arch }}/${{ github.sha }}

    - if: always() && inputs.command == 'run'
      uses: actions/cache/save@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
      with:
        path: |
          ${{ runner.temp }}/kernelgate-cache/kernels
          ${{ runner.temp }}/kernelgate-cache/triton
        key: kernels/${{ inputs.cache-key }}/${{ runner.arch }}/${{ steps.install.outputs.month }}/${{ github.sha }}
