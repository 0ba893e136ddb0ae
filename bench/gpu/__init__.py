"""The GPU benchmark: single layers of true shapes, beside the memory's bandwidth and PyTorch."""
