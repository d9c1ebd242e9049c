about: "CGBC against each of its paper's baselines, on the eleven data sets."
method: cgbc
params: {holdout: false}
# DiffTPT needs views that you have generated: compare.arms.difftpt='{method: difftpt, generated: FOLDER}'
compare:
  baseline: clip
  arms:
    clip: {method: clip}
    clip-ensemble: {method: clip-ensemble, templates: short}
    zero: {method: zero}
    tpt: {method: tpt}
    c-tpt: {method: c-tpt}
    mta: {method: mta}
    cupl: {method: cupl}
    cola: {method: cola}
    cgbc: {}
    cgbc-view: {views: 64}
  datasets:
    sun397: {data: sun397}
    aircraft: {data: aircraft}
    eurosat: {data: eurosat, template: "a satellite photo of {class} with {concept}."}
    cars: {data: cars}
    food101: {data: food101}
    pets: {data: pets}
    flowers102: {data: flowers102}
    caltech101: {data: caltech101}
    dtd: {data: dtd}
    ucf101: {data: ucf101}
    imagenet: {data: imagenet}
