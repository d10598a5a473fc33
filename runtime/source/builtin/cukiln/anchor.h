// NVRTC names anonymous namespaces after the first external definition, or without one after its process id,
// which would make each cubin differ. The function is unused, so the optimiser drops it. Objects would all
// define it.
#ifndef __CUDACC_RDC__
__device__ void cukiln_module_anchor() {}
#endif
