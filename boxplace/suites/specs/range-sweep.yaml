# One standing car, moved along a line of sight, so that it shows the same side. Metres.
factor: range
levels: [10, 20, 30, 40]
