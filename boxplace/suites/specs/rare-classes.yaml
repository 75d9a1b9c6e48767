# One standing place, taken by each class that there are meshes for.
factor: class
levels: [car, truck, bus, trailer, construction_vehicle, motorcycle, bicycle]
range_m: [12, 38]
