# One car ahead that starts a lane, 3.5 m, beside the ego vehicle's path. Metres that it has come over.
factor: cut-in
levels: [0, 1, 2]
speed_m_s: 7
range_m: [10, 34]
