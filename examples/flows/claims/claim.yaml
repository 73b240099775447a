# Line FL runs this once for each expense claim.
flow: claim
input: { expenses: blob, limit: number }

stages:
  rates:
    job: ./rates.py
  convert:
    each: { blob: "${input.expenses}" }
    job: { script: ./convert.py, input: { row: "${item}", rates: "${stages.rates.output}" } }
  total:
    job: { script: ./total.py, input: { rows: "${stages.convert.output}", limit: "${input.limit}" } }
  refer:
    when: ${stages.total.failed}
    job: { script: ./refer.py, input: { why: "${stages.total.error}" } }

output:
  euros: ${stages.total.output}
  referred: ${stages.total.failed}
