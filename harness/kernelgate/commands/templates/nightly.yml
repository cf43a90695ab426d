name: kernelgate nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}

jobs:
  plan:
    name: plan
    runs-on: ubuntu-24.04
    outputs:
      jobs: ${{ steps.plan.outputs.jobs }}
      builds: ${{ steps.plan.outputs.builds }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      # The variable adds jobs on self-hosted GPUs, by their labels: sm90=h100,sm100=b200
      - id: plan
        uses: << action >>
        with:
          command: jobs
          path: << matrix >>
          arguments: --gpu-runner=${{ vars.KERNELGATE_GPU_RUNNERS }}

  # With [launch] shards, each target is built once, and its shards take the objects from the cache.
  build:
    name: ${{ matrix.name }}
    needs: plan
    if: ${{ contains(needs.plan.outputs.builds, 'name') }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.builds) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
{% if submodules %}
          submodules: recursive
{% endif %}
      - uses: << action >>
        with:
          path: << matrix >>
          arguments: ${{ matrix.arguments }}
          python: ${{ matrix.python }}
          cache-key: ${{ matrix.name }}

  part:
    name: ${{ matrix.name }}
    needs: [plan, build]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.jobs) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
{% if submodules %}
          submodules: recursive
{% endif %}
      - uses: << action >>
        with:
          path: << matrix >>
          arguments: ${{ matrix.arguments }}
          python: ${{ matrix.python }}
          # The artifact holds this folder, since a lone artifact is downloaded without its name.
          out: reports/parts/part-${{ matrix.name }}
          cache-key: ${{ matrix.name }}
          objects-key: ${{ matrix.build }}
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7
        with:
          name: part-${{ matrix.name }}
          path: reports/parts
          overwrite: true

  report:
    name: report
    needs: [plan, part]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          pattern: part-*
          merge-multiple: true
          path: reports
      # Every planned part is named, so that one which died is missed.
      - uses: << action >>
        with:
          command: report
          path: ""
          arguments: reports/part-${{ join(fromJSON(needs.plan.outputs.jobs).include.*.name, ' reports/part-') }}
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7
        with:
          name: report
          path: reports
          overwrite: true
