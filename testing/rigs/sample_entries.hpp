// Made-up entries, each a pure function of its number, so that any process can tell a right one from a wrong
// one.
#pragma once

#include <random>
#include <string>

#include "cache/entry.hpp"

namespace cukiln::test {

inline cache::Digest sample_key(std::uint64_t number) {
  return cache::Hasher().add("key").add(number).finish();
}
inline cache::Digest sample_request_key(std::uint64_t number) {
  return cache::Hasher().add("request").add(number).finish();
}

inline std::string random_bytes(std::uint64_t seed, std::size_t size) {
  std::minstd_rand random(seed + 1);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random() >> 8);
  return bytes;
}

/// `writer` makes rival entries for one key, which differ in both metadata and cubin. The fixtures hold what
/// this returns, so it must not change.
inline cache::Entry sample_entry(std::uint64_t number, std::size_t cubin_bytes = 256, int writer = 0) {
  std::string argument = std::to_string(number);
  return {.key = sample_key(number),
          .request_key = sample_request_key(number),
          .inputs = {.instantiation = "scale<float," + argument + ">",
                     .target = "sm_90a",
                     .compiler = "NVRTC 13.0 (build 0123abcd)",
                     .toolkit = "13.0",
                     .options = {"-DTILE=64", "--use_fast_math"},
                     .parts = {{"scale.cu", cache::Digest::of("source")},
                               {"tile.cuh", cache::Digest::of("header")}}},
          .symbol = "_Z5scaleIfLi" + argument + "EEvPT_f",
          .resources = {writer, 1024, 16, 8, 4, 256, {8, 4}},
          .cuda_version = 13000,
          .manifest_entry = R"({"source":"scale.cu"})",
          .log = "ptxas info: 16 registers\n",
          .cubin = random_bytes(number * 64 + writer, cubin_bytes)};
}

inline bool same_entry(const cache::Entry& a, const cache::Entry& b) {
  return cache::encode(a) == cache::encode(b);
}

}  // namespace cukiln::test
