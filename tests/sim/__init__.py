"""A simulated machine, for tests only: gpumicro's host-side C++ on a simulated CUDA runtime."""
