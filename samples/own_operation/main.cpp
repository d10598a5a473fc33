// Calls the function that was generated from the description.
#include <cmath>
#include <cstdio>
#include <cukiln/cukiln.hpp>
#include <engine/engine.hpp>

int main() try {
  cukiln::Runtime runtime;
  const cukiln::DeviceBuffer x(std::vector<float>(128, 100.0F)), out(x.size());
  engine::soft_cap(runtime, nullptr, {x.data(), cukiln::DType::f32, {2, 64}}, {.cap = 50},
                   {out.data(), cukiln::DType::f32, {2, 64}});

  const float last = out.to_vector<float>().back();
  std::printf("50 * tanh(100 / 50) = %g\n", last);
  return std::abs(last - 50 * std::tanh(2.0F)) < 1e-4F ? 0 : 1;
} catch (const cukiln::Error& error) {
  std::fprintf(stderr, "%s\n%s", error.what(), error.log().c_str());
  return 1;
}
