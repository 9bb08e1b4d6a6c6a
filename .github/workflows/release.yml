# Builds the wheels of a release, and keeps them as artifacts. This workflow has never been run.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        # Each Python, with the torch minors that have wheels for it.
        include:
          - { python: "3.10", torch: "2.11 2.12 2.13 2.14" }
          - { python: "3.11", torch: "2.11 2.12 2.13 2.14 2.15 2.16" }
          - { python: "3.12", torch: "2.11 2.12 2.13 2.14 2.15 2.16" }
          - { python: "3.13", torch: "2.11 2.12 2.13 2.14 2.15 2.16" }
          - { python: "3.14", torch: "2.11 2.12 2.13 2.14 2.15 2.16" }
          - { python: "3.14t", torch: "2.11 2.12 2.13 2.14 2.15 2.16" }
          - { python: "3.15", torch: "2.15 2.16" }
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /home/runner/.local/bin/micromamba
      - run: make test-wheel PYTHON_VERSION=${{ matrix.python }} TORCH="${{ matrix.torch }}"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.python }}
          path: dist/*.whl
