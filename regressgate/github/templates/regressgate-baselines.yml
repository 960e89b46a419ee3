# Started by hand: measures the baselines on the CI's hardware, and opens a pull request with them.
# It needs the repository setting "Allow GitHub Actions to create and approve pull requests".
name: regressgate baselines

on:
  workflow_dispatch:
    inputs:
      workloads:
        description: Workload ids, separated by spaces. Empty means all.
        type: string
        default: ""

permissions: {}

jobs:
  update:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
      <% include "setup.yml" %>
      - uses: << action >>
        with:
          task: update-baseline
          args: ${{ inputs.workloads }}
          <% if directory != "." %>
          working-directory: << directory | scalar >>
          <% endif %>
