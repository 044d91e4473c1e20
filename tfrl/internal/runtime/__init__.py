"""How tfrl uses TensorFlow: compiling, placement, random streams, named state, acting in NumPy, and workers."""
