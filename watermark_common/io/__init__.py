"""Reading and writing files, images and tables."""
