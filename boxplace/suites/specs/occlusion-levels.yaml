# One standing car, and a second one that slides in front of it. Percent hidden.
factor: occlusion
levels: [0, 25, 50, 75]
range_m: [16, 32]
