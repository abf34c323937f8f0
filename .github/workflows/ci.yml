name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      image: golang:1.26-bookworm
      # The soak makes network namespaces.
      options: --privileged
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  others:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - name: Add the loopback addresses that the tests use
        if: runner.os == 'macOS'
        run: for n in 2 3 4 5 6 7; do sudo ifconfig lo0 alias "127.0.0.$n"; done
      - run: go test -timeout 15m ./...
