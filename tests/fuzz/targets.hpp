// What each reader of outside bytes must uphold on any input. libFuzzer and the seeded property tests run the
// same functions, which throw std::logic_error when a property breaks. Each returns whether its reader found
// anything to accept.
#pragma once

#include <string_view>

namespace cukiln::fuzz {

bool entry(std::string_view bytes);
bool bundle(std::string_view bytes);
bool includes(std::string_view bytes);
bool cubin(std::string_view bytes);

}  // namespace cukiln::fuzz
