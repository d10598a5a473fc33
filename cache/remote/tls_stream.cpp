// TLS through OpenSSL's memory buffers, so that all waiting and all socket calls stay in the stream below.
#include <array>
#include <cukiln/error.hpp>

#include "cache/remote/libraries.hpp"
#include "cache/remote/stream.hpp"

namespace cukiln::cache {
namespace {

class TlsStream final : public ByteStream {
 public:
  TlsStream(std::unique_ptr<ByteStream> wire, const RemoteAddress& address, Deadline deadline)
      : wire_(std::move(wire)) {
    crypto_.ERR_clear_error();
    std::unique_ptr<SSL_CTX, decltype(ssl_.SSL_CTX_free)> context(ssl_.SSL_CTX_new(ssl_.TLS_client_method()),
                                                                  ssl_.SSL_CTX_free);
    require(context != nullptr, "cannot start TLS");
    configure(context.get(), address);
    session_.reset(ssl_.SSL_new(context.get()));
    require(session_ != nullptr, "cannot start TLS");
    incoming_ = crypto_.BIO_new(crypto_.BIO_s_mem());
    outgoing_ = crypto_.BIO_new(crypto_.BIO_s_mem());
    ssl_.SSL_set_bio(session_.get(), incoming_, outgoing_);

    std::string host = address.host;
    require(ssl_.SSL_set1_host(session_.get(), host.c_str()) == 1, "cannot start TLS");
    bool numeric =
        host.find(':') != std::string::npos || host.find_first_not_of("0123456789.") == std::string::npos;
    if (!numeric)
      ssl_.SSL_ctrl(session_.get(), SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name, host.data());
    drive([&] { return ssl_.SSL_connect(session_.get()); }, deadline);
  }

  void send(std::string_view bytes, Deadline deadline) override {
    drive([&] { return ssl_.SSL_write(session_.get(), bytes.data(), static_cast<int>(bytes.size())); },
          deadline);
  }

  std::size_t receive(std::span<char> buffer, Deadline deadline) override {
    return drive(
        [&] { return ssl_.SSL_read(session_.get(), buffer.data(), static_cast<int>(buffer.size())); },
        deadline);
  }

 private:
  void configure(SSL_CTX* context, const RemoteAddress& address) const {
    ssl_.SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_2_VERSION, nullptr);
    ssl_.SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    // OpenSSL would ask for an encrypted key's pass phrase on the terminal.
    ssl_.SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
    int trusted = address.ca_file.empty()
                      ? ssl_.SSL_CTX_set_default_verify_paths(context)
                      : ssl_.SSL_CTX_load_verify_locations(context, address.ca_file.c_str(), nullptr);
    require(trusted == 1, "cannot read the cacert file");
    if (address.certificate_file.empty()) return;
    const std::string& key_file = address.key_file.empty() ? address.certificate_file : address.key_file;
    require(ssl_.SSL_CTX_use_certificate_chain_file(context, address.certificate_file.c_str()) == 1,
            "cannot read the cert file");
    require(ssl_.SSL_CTX_use_PrivateKey_file(context, key_file.c_str(), SSL_FILETYPE_PEM) == 1,
            "cannot read the key file");
  }

  void require(bool succeeded, std::string problem) const {
    if (succeeded) return;
    long verdict = session_ ? ssl_.SSL_get_verify_result(session_.get()) : X509_V_OK;
    const char* reason = verdict != X509_V_OK ? crypto_.X509_verify_cert_error_string(verdict)
                                              : crypto_.ERR_reason_error_string(crypto_.ERR_get_error());
    if (reason != nullptr) problem.append(": ").append(reason);
    // The error queue is the thread's, and the host may use OpenSSL too.
    crypto_.ERR_clear_error();
    throw Error(ErrorCode::io, problem);
  }

  /// Repeats an OpenSSL call, carrying bytes to and from the wire, until it succeeds.
  template <class Call>
  int drive(const Call& call, Deadline deadline) {
    while (true) {
      crypto_.ERR_clear_error();
      int result = call();
      require(result > 0 || ssl_.SSL_get_error(session_.get(), result) == SSL_ERROR_WANT_READ, "TLS failed");
      for (int count = 0; (count = crypto_.BIO_read(outgoing_, buffer_.data(), buffer_bytes)) > 0;) {
        wire_->send({buffer_.data(), static_cast<std::size_t>(count)}, deadline);
      }
      if (result > 0) return result;
      crypto_.BIO_write(incoming_, buffer_.data(), static_cast<int>(wire_->receive(buffer_, deadline)));
    }
  }

  static constexpr int buffer_bytes = 1 << 16;

  const Crypto& crypto_ = Crypto::get();
  const Ssl& ssl_ = Ssl::get();
  std::unique_ptr<ByteStream> wire_;
  std::unique_ptr<SSL, decltype(ssl_.SSL_free)> session_{nullptr, ssl_.SSL_free};
  /// The session owns both.
  BIO* incoming_ = nullptr;
  BIO* outgoing_ = nullptr;
  std::array<char, buffer_bytes> buffer_{};
};

}  // namespace

std::unique_ptr<ByteStream> start_tls(std::unique_ptr<ByteStream> wire, const RemoteAddress& address,
                                      Deadline deadline) {
  return std::make_unique<TlsStream>(std::move(wire), address, deadline);
}

}  // namespace cukiln::cache
