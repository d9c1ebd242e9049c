about: "LGPro's Table 6, with K* from the silhouette and from image features (App. H)."
method: lgpro
published: lgpro-k
params: {data: mit-states}
compare:
  baseline: k=adaptive
  arms:
    k=3: {k: 3}
    k=5: {k: 5}
    k=7: {k: 7}
    k=10: {k: 10}
    k=adaptive: {k: adaptive}
    k=silhouette: {k: silhouette}
    k=visual: {k: visual}
