# One standing car, turned on the spot. Degrees anticlockwise from the ego vehicle's heading.
factor: heading
levels: [0, 45, 90, 135, 180, 225, 270, 315]
range_m: [10, 40]
