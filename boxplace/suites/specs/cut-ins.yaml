# One car ahead that starts in the next lane, 3.5 m to the side. Metres that it has come over.
factor: cut-in
levels: [0, 1, 2, 3]
speed_m_s: 7
range_m: [10, 30]
