name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

jobs:
  nightly:
    runs-on: ubuntu-latest
    container: rust:1-bookworm
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v7

      - name: Install the compilers and mapsmith
        run: |
          scripts/install fuzz
          cargo install --locked --path .

      - name: Restore last night's findings and corpus
        uses: actions/cache/restore@v6
        with:
          path: workspace
          key: workspace-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: workspace-

      # Fails only on a new finding, a regression, a broken toolchain or an incomplete run.
      # The restored report is removed, so that it is not published if mapsmith does not start.
      - name: Run mapsmith
        timeout-minutes: 270
        run: |
          rm -rf workspace/runs/report
          mapsmith nightly --time 4h --disk-budget 500 --workspace workspace

      - name: Keep the workspace for tomorrow
        if: always()
        uses: actions/cache/save@v6
        with:
          path: workspace
          key: workspace-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Show the summary
        if: always()
        run: |
          cat workspace/runs/report/summary.md >>"$GITHUB_STEP_SUMMARY" ||
            echo "# mapsmith: no result, because the job failed before it ran" >>"$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: mapsmith
          path: |
            workspace/findings
            workspace/runs/report
