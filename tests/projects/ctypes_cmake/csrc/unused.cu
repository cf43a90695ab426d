// No link takes this member of the static library.
__device__ int unused(int x) { return x + 3; }
