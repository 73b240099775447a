# fob-worker flows test examples/flows/digest/digest.yaml --input '{"urls": ["https://example.com/"]}'
flow: digest
input: { urls: list }

stages:
  fetch:
    each: ${input.urls}
    job:
      script: ./fetch.py
      input: { url: "${item}" }
      allow: [net:example.com]
  summarise:
    job: { script: ./summarise.py, input: { pages: "${stages.fetch.output}" } }
  tell_someone:
    when: ${stages.summarise.failed}
    job: { script: ./notify.py, input: { why: "${stages.summarise.error}" } }

output: ${stages.summarise.output}
