# The tests on Windows and macOS. This workflow has never run: see docs/install.md.
name: hosts

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      PYTHONUTF8: "1" # For the tests' own files. The step that uses paritop as a user would turns it off.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install . hypothesis pytest pytest-asyncio pytest-timeout pytest-xdist
      - name: Use it as a new user would
        shell: bash
        env:
          PYTHONUTF8: "0"
          PARITOP_HOME: ${{ runner.temp }}/Zoë
        run: |
          paritop doctor
          paritop check sample_models/digits --no-devices
          paritop devices prepare --abi linux-aarch64
      # The other tests need Linux: its namespaces, pseudo-terminals and shell scripts, or Wine.
      - run: >
          python -m pytest --numprocesses=auto --dist=loadfile
          tests/checks tests/config tests/data tests/inputs tests/layers tests/mapping tests/metrics tests/probes tests/verdict
          --ignore tests/layers/test_other_targets.py
