"""Autograd for the kernels: cheap Functions for eager calls, registered operators for tracers."""
