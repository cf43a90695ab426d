name: tests

on:
  pull_request:
  merge_group:
  push:
    branches: [main]
  schedule:
    - cron: "47 3 * * *"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    name: tests on ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # .ci/run installs a browser with apt, and Ubuntu has one only as a snap.
    container: python:3.11-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE" && .ci/run
        env:
          # At night, the property tests draw new cases.
          PYTEST_ADDOPTS: ${{ github.event_name == 'schedule' && '--hypothesis-profile=fresh' || '' }}
