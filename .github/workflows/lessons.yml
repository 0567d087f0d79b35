name: Full lessons

# No pull-request trigger, so that a fork's code never reaches the self-hosted runner.
on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nbmake:
    # The repository variable holds the runner's label. Without one, the job would wait in the queue for a day.
    if: vars.GPU_RUNNER != ''
    runs-on: [self-hosted, "${{ vars.GPU_RUNNER }}"]
    timeout-minutes: 360
    concurrency: gpu
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make .venv/installed-dev .venv/installed-openenv .venv/installed-tinker .venv/installed-gpu
      - name: Train in each precision, and fail if there is no GPU
        run: make test-gpu
      - run: .venv/bin/pytest --nbmake --nbmake-timeout=10800 notebooks
