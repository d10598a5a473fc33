// A program for NVIDIA's tools to look at. Its kernel stores through a header's function, on line 3 of
// store.cuh. Usage: debugging_subject embedded|FILE right|wrong
#include <cstdio>
#include <cukiln/gpu_resources.hpp>
#include <cukiln/runtime.hpp>

int main(int argc, char** argv) {
  using namespace cukiln;
  if (argc != 3) return 2;
  if (!has_gpu()) return 77;
  const SourceFiles embedded{
      {"kernels/store.cuh",
       "template <class T>\n__device__ void store(T* values, int index) {\n  values[index] = T(42);\n}\n"},
      {"kernels/fill.cu",
       "#include \"store.cuh\"\ntemplate <class T>\n__global__ void fill(T* values, int offset) {\n"
       "  store(values, threadIdx.x + offset);\n}\n"}};
  try {
    Runtime runtime;
    const Template source = std::string_view(argv[1]) == "embedded"
                                ? Template::from_embedded(embedded, "kernels/fill.cu")
                                : Template::from_file(argv[1]);
    const DeviceBuffer values(32 * sizeof(float));
    const int offset = std::string_view(argv[2]) == "wrong" ? 1 : 0;
    runtime.kernel(source.specialize("fill", DType::f32)).launch({.block = 32}, values.data(), offset);
    synchronize(nullptr);
  } catch (const Error& error) {
    std::puts(error.what());
    return 1;
  }
}
