# Both papers' comparisons and stress tests, for a dataset with an `image` and a `text`.
# Copy this over a project's params.yaml, keeping its own `data:`. See docs/papers.md.
data:
  dataset: demo

extract:
  encoders:
    image: timm/resnet50.a1_in1k
    text: google-bert/bert-base-uncased
  # Each raw corruption below is encoded for this many test rows. Raise it for a paper.
  test_rows: 200
  # Only `trust` and `concat-augmented` learn from these copies.
  damage:
    - image:gaussian:0.5
    - image:gaussian:2
    - image:blur:3
    - text:word-mask:0.5
    - text:typos:0.1
    - text:typos:0.4

train:
  seeds: [0, 1, 2]
  metric: accuracy
  validation: held-out # As in the papers, heads learn from the train split alone.

methods:
  gmf: {}
  gmf-literal: {}
  aemrl: {}
  # GMF's baselines
  concat: {}
  late: {}
  mmtm: {}
  tmc: {}
  qmf: {}
  mla: {}
  pdf: {}
  dbf: {}
  # AEMRL's, besides qmf and mla
  mmib: {}
  factorcl: {}
  i2m2: {}
  disentangled-ssl: {}
  ddef: {}
  cd: {}
  ogm-ge: {}
  eau: {}
  moddrop: {}
  # In neither paper
  etmc: {}
  ecml: {}
  concat-augmented: {}
  trust: {}

protocols:
  risk: {}
  corruption: {}
  conflict: {}
  barrier: {}
  disagreement: {}
  missing: {}
  replacement: {}
  natural-conflict: {} # Only MVSA has such pairs; elsewhere this says so and scores nothing.
  blur:
    protocol: corruption
    conditions: [image:blur:1, image:blur:2, image:blur:4]
  salt-pepper:
    protocol: corruption
    conditions: [image:salt-pepper:0.1, text:word-mask:0.5]
  coin:
    levels: [[image:salt-pepper:0.1, text:word-mask:0.5]]
  cost: {}

report:
  title: GMF, AEMRL and their baselines
  reference: concat
  highlight: [gmf, gmf-literal, aemrl, concat, qmf, trust]
