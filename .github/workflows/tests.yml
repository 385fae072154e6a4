name: tests
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.10", "3.13"]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - name: Everything, with the real CPU wheel
        if: runner.os == 'Linux'
        run: |
          python -m pip download --no-deps -d "$RUNNER_TEMP/torch" --index-url https://download.pytorch.org/whl/cpu torch==2.13.0+cpu
          PIP_FIND_LINKS="$RUNNER_TEMP/torch" .ci/run
          scripts/run-tests.sh -m slow
      - name: The tests, with the real CPU wheel
        if: runner.os != 'Linux'
        run: PYTHON=python scripts/run-tests.sh

  action:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - uses: ./
        with:
          packages: torchvision
      - run: python -c "import torch, torchvision; assert torch.version.cuda is None"
