name: catalog
on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:
# These are not enough to open the pull request. The repository, and its organisation if it has one, must also turn on
# Settings > Actions > General > "Allow GitHub Actions to create and approve pull requests".
permissions:
  contents: write
  pull-requests: write
jobs:
  refresh:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: python -m pip install -e .
      - run: python scripts/refresh_catalog.py | tee "$RUNNER_TEMP/changes.txt"
        shell: bash
      - name: Open a pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git diff --quiet && exit 0
          git switch -c catalog-refresh
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit -am 'Refresh the catalog from the indexes'
          git push --force origin catalog-refresh
          [ -n "$(gh pr list --head catalog-refresh --json number --jq '.[].number')" ] ||
            gh pr create --head catalog-refresh --title 'Refresh the catalog' --body-file "$RUNNER_TEMP/changes.txt"
