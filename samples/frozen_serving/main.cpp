// Serves from a bundle, with compiles and late loads forbidden:  frozen_serving_sample [BUNDLE]
// With --jit it compiles on demand instead, which is how CUKILN_RECORD learns what it needs.
#include <cstdio>
#include <cukiln/cukiln.hpp>
#include <cukiln/deploy.hpp>
#include <cukiln/ops/quant.hpp>

namespace engine {
const cukiln::Template& activation_template();  // made by cukiln_embed_template
}

namespace {

constexpr std::int64_t hidden = 4096;

cukiln::Specialization activation() { return engine::activation_template().specialize("activate", hidden); }

bool serve(cukiln::Runtime& runtime, std::int64_t tokens) {
  using cukiln::DType;
  const cukiln::DeviceBuffer x(std::vector<float>(tokens * hidden, -1792.0F));
  const cukiln::DeviceBuffer codes(tokens * hidden);
  const cukiln::DeviceBuffer scales(tokens * hidden / 128 * sizeof(float));
  runtime.kernel(activation()).launch({.grid = tokens, .block = 256}, x.data());
  cukiln::quant::per_token_cast(runtime, nullptr, {x.data(), DType::f32, {tokens, hidden}}, {},
                                {codes.data(), DType::e4m3, {tokens, hidden}},
                                {scales.data(), DType::f32, {tokens, hidden / 128}});
  // A quarter of 1792 is the largest e4m3 value.
  return scales.to_vector<float>().back() == 1.0F;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string bundle = argc > 1 ? argv[1] : std::string(argv[0]) + ".bundle";
  const bool jit = bundle == "--jit";
  cukiln::Runtime runtime({.bundles = jit ? std::vector<std::string>() : std::vector{bundle}});
  if (!jit) cukiln::freeze(runtime, {.forbid_loads = true});

  if (!cukiln::has_gpu()) {
    const cukiln::BinaryPtr binary = runtime.compile(activation(), cukiln::Target::parse("sm_90a"));
    std::printf("no GPU, so nothing was launched; %s: %s\n", binary->instantiation.c_str(),
                name_of(binary->origin));
    return 0;
  }
  if (!jit) cukiln::preload(runtime, bundle, {.catalogue = &cukiln::ops::catalogue()});

  // A recording of one token count covers all the others.
  const bool right = serve(runtime, 1) && (jit || (serve(runtime, 129) && serve(runtime, 4001)));
  std::printf("%s results; %lu compiles, %lu kernels from the bundle\n", right ? "right" : "WRONG",
              runtime.counters().compiles, runtime.counters().bundle_hits);
  return right ? 0 : 1;
} catch (const cukiln::Error& error) {
  std::fprintf(stderr, "%s\n%s", error.what(), error.log().c_str());
  return 1;
}
