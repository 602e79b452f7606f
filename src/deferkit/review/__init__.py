"""A real person in the loop: their answers, and the files through which they are asked."""
