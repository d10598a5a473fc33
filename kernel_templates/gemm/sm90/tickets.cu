// Zeroes the counter from which the next kernel's blocks draw their tiles.
#include <cukiln/device/basics.cuh>

__global__ void zero_tickets(unsigned* tickets) {
  cukiln::let_next_kernel_start();
  cukiln::wait_for_earlier_kernels();
  *tickets = 0;
}
