"""Finding a tiled mark in an image that was moved, turned, mirrored, stretched or cropped.

The decoder's front turns an image into an *evidence map* (H / 2, W / 2, 3), in cells of 2 x 2 pixels. All else here
works on that map, on the host. A *placement* is a 3 x 3 matrix from (x, y, 1) in the mark to the map.
"""
