# fob-worker flows test examples/flows/report/report.yaml --input '{"fail": true}' --watch
flow: report
input: { fail: boolean }
stages:
  summarise:
    job: { script: ./summary.py, input: { fail: "${input.fail}" } }
  tell_someone:
    when: ${stages.summarise.failed}
    job: { script: ./tell.py, input: { why: "${stages.summarise.error}" } }
output: ${stages.summarise.output}
