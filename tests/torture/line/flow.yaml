stages:
  first:
    job: { step: job, input: { name: a } }
  rest:
    follows: [first]
    each: { items: "${['b', 'c']}" }
    job: { step: job, input: { name: "${item}" } }
