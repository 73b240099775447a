# fob-worker flows test examples/flows/pages/pages.yaml --watch
flow: pages
stages:
  list_pages:
    job: ./list.py
  fetch:
    each: { emitted: list_pages }
    job: { script: ./fetch_page.py, input: { page: "${item}" } }
output: ${stages.fetch.output}
