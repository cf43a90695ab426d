name: kernelgate

# The push keeps a cache on main, from which every pull request may start.
on:
  pull_request:
  merge_group:
  push:
    branches: [<< branch >>]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    name: kernelgate
    runs-on: ubuntu-24.04
    # The tests get an hour for each of three targets, after which kernelgate reports a timeout.
    timeout-minutes: 210
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 2
          persist-credentials: false
{% if submodules %}
          submodules: recursive
{% endif %}
      - uses: << action >>
        with:
          path: << matrix >>
{% if is_built %}
          arguments: --fast --check symbols,ops,launch --affected
{% else %}
          arguments: --affected
{% endif %}
          baseline: << baseline >>
          cache-key: fast
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7
        with:
          name: report
          path: reports
          overwrite: true
