// hiredis and OpenSSL, opened when a fleet tier first needs them. Each `get` throws io if its library is
// absent.
#pragma once

#include <hiredis/hiredis.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>
#include "support/shared_library.hpp"

namespace cukiln::cache {

/// Throws where a library or a function is missing.
class RequiredLibrary {
 public:
  explicit RequiredLibrary(const char* name);

 protected:
  void* symbol(const char* name) const;

 private:
  SharedLibrary library_;
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member
#define CUKILN_IMPORT(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(symbol(#name))

/// Only its protocol code is used: its own sockets can raise SIGPIPE, have no deadline for a whole reply, and
/// in Debian 12 have no TLS.
struct Hiredis : RequiredLibrary {
  using RequiredLibrary::RequiredLibrary;
  static const Hiredis& get();

  CUKILN_IMPORT(redisFormatCommandArgv);
  CUKILN_IMPORT(redisFreeCommand);
  CUKILN_IMPORT(redisReaderCreate);
  CUKILN_IMPORT(redisReaderFree);
  CUKILN_IMPORT(redisReaderFeed);
  CUKILN_IMPORT(redisReaderGetReply);
  CUKILN_IMPORT(freeReplyObject);
};

struct Crypto : RequiredLibrary {
  using RequiredLibrary::RequiredLibrary;
  static const Crypto& get();

  CUKILN_IMPORT(OPENSSL_init_crypto);
  CUKILN_IMPORT(HMAC);
  CUKILN_IMPORT(EVP_sha256);
  CUKILN_IMPORT(CRYPTO_memcmp);
  CUKILN_IMPORT(BIO_new);
  CUKILN_IMPORT(BIO_s_mem);
  CUKILN_IMPORT(BIO_read);
  CUKILN_IMPORT(BIO_write);
  CUKILN_IMPORT(ERR_get_error);
  CUKILN_IMPORT(ERR_clear_error);
  CUKILN_IMPORT(ERR_reason_error_string);
  CUKILN_IMPORT(X509_verify_cert_error_string);
};

struct Ssl : RequiredLibrary {
  using RequiredLibrary::RequiredLibrary;
  static const Ssl& get();

  CUKILN_IMPORT(TLS_client_method);
  CUKILN_IMPORT(SSL_CTX_new);
  CUKILN_IMPORT(SSL_CTX_free);
  CUKILN_IMPORT(SSL_CTX_ctrl);
  CUKILN_IMPORT(SSL_CTX_set_verify);
  CUKILN_IMPORT(SSL_CTX_set_default_passwd_cb);
  CUKILN_IMPORT(SSL_CTX_set_default_verify_paths);
  CUKILN_IMPORT(SSL_CTX_load_verify_locations);
  CUKILN_IMPORT(SSL_CTX_use_certificate_chain_file);
  CUKILN_IMPORT(SSL_CTX_use_PrivateKey_file);
  CUKILN_IMPORT(SSL_new);
  CUKILN_IMPORT(SSL_free);
  CUKILN_IMPORT(SSL_ctrl);
  CUKILN_IMPORT(SSL_set_bio);
  CUKILN_IMPORT(SSL_set1_host);
  CUKILN_IMPORT(SSL_connect);
  CUKILN_IMPORT(SSL_read);
  CUKILN_IMPORT(SSL_write);
  CUKILN_IMPORT(SSL_get_error);
  CUKILN_IMPORT(SSL_get_verify_result);
};

#undef CUKILN_IMPORT

}  // namespace cukiln::cache
