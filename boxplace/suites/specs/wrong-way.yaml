# One car at one place in a lane, which it reaches by driving with the traffic or against it.
factor: direction
levels: [with, against]
speed_m_s: 6
range_m: [10, 40]
