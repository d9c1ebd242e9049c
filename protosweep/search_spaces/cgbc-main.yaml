about: "The CGBC supplement's Table 4: ImageNet and its four shifted versions."
method: cgbc
published: cgbc-main
# Nothing is selected here, so every image is a test image.
params: {holdout: false, augmix: false}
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
    cupl-16: {method: cupl, m: 16}
    cupl-50: {method: cupl, m: 50}
    cola: {method: cola}
    prior-16: {aggregate: prior, m: 16}
    cgbc-16: {m: 16}
    view-16: {m: 16, views: 64}
    prior-50: {aggregate: prior}
    cgbc-50: {}
    view-50: {views: 64}
  datasets:
    imagenet-a: {data: imagenet-a}
    imagenet-r: {data: imagenet-r}
    imagenet-sketch: {data: imagenet-sketch}
    imagenet-v2: {data: imagenet-v2}
    imagenet: {data: imagenet}
