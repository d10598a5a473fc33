// Compiles a template for Hopper, which needs no GPU, and launches it if there is one.
#include <cstdio>
#include <cukiln/cukiln.hpp>
#include <cukiln/ops.hpp>

int main() try {
  cukiln::Runtime runtime;
  const auto answer = cukiln::Template::from_string(
                          "template <int kValue> __global__ void answer(int* out) { *out = kValue; }")
                          .specialize("answer", 42);
  const cukiln::BinaryPtr binary = runtime.compile(answer, cukiln::Target::parse("sm_90a"));
  std::printf("cuKiln %s, with %zu operations, gave a cubin of %zu bytes\n", CUKILN_VERSION,
              cukiln::ops::catalogue().operation_names().size(), binary->cubin.size());
  if (!cukiln::has_gpu()) return 0;

  const cukiln::DeviceBuffer out(sizeof(int));
  runtime.kernel(answer).launch({}, out.data());
  return out.to_vector<int>()[0] == 42 ? 0 : 1;
} catch (const cukiln::Error& error) {
  std::fprintf(stderr, "%s\n%s", error.what(), error.log().c_str());
  return 1;
}
