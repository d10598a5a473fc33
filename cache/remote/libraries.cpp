#include "cache/remote/libraries.hpp"

#include <cukiln/error.hpp>

// The layout of a hiredis reply changes between versions, so only the version compiled against will do.
#define CUKILN_QUOTE(text) #text
#define CUKILN_SONAME(library, version) library ".so." CUKILN_QUOTE(version)

namespace cukiln::cache {

RequiredLibrary::RequiredLibrary(const char* name) : library_(name) {
  if (!library_) throw Error(ErrorCode::io, "a library is missing: " + library_.failure());
}

void* RequiredLibrary::symbol(const char* name) const {
  void* address = library_.symbol(name);
  if (address == nullptr) throw Error(ErrorCode::io, std::string("a library is too old: it lacks ") + name);
  return address;
}

const Hiredis& Hiredis::get() {
  static const Hiredis library(CUKILN_SONAME("libhiredis", HIREDIS_SONAME));
  return library;
}

const Crypto& Crypto::get() {
  static const Crypto library(CUKILN_SONAME("libcrypto", OPENSSL_SHLIB_VERSION));
  // A Runtime in a static closes its connections after OpenSSL's own exit handler would have run.
  library.OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  return library;
}

const Ssl& Ssl::get() {
  Crypto::get();
  static const Ssl library(CUKILN_SONAME("libssl", OPENSSL_SHLIB_VERSION));
  return library;
}

}  // namespace cukiln::cache
