"""Times moesaic on a synthetic model, beside the roofline and a llama.cpp peer. Run by `make bench`."""
