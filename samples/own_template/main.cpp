// Specialises a template of your own and launches it:  own_template_sample samples/own_template/scale.cu
#include <cstdio>
#include <cukiln/cukiln.hpp>
#include <vector>

int main(int argc, char** argv) try {
  constexpr int rows = 16;
  constexpr int width = 7168;

  cukiln::Runtime runtime;
  const auto source = cukiln::Template::from_file(argc > 1 ? argv[1] : "scale.cu");
  const auto scale = runtime.kernel(source.specialize("scale", cukiln::DType::f32, width));

  const cukiln::DeviceBuffer x(std::vector<float>(std::size_t{rows} * width, 3.0F));
  const cukiln::DeviceBuffer y(x.size());
  scale.launch({.grid = rows, .block = 256}, x.data(), y.data(), 0.5F);

  const float last = y.to_vector<float>().back();
  std::printf("%s (%s): 3 * 0.5 = %g\n", scale.binary().instantiation.c_str(), name_of(scale.binary().origin),
              last);
  return last == 1.5F ? 0 : 1;
} catch (const cukiln::Error& error) {
  std::fprintf(stderr, "%s\n%s", error.what(), error.log().c_str());
  return 1;
}
