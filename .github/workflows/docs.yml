name: Docs

on: [push, pull_request]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Refuse trees that have drifted
        run: make .venv/installed-docs && .venv/bin/python scripts/build_docs.py --check
      - run: make docs
      - name: Put the MkDocs site at the root, and the Sphinx site under sphinx/
        run: mv site/mkdocs public && cp -R site/sphinx/. public/sphinx
      - uses: actions/upload-pages-artifact@v5
        with:
          path: public

  publish:
    if: github.event_name == 'push' && github.ref == 'refs/heads/main'
    needs: build
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
