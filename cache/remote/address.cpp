#include "cache/remote/address.hpp"

#include <llvm/ADT/StringExtras.h>

#include <cukiln/error.hpp>

namespace cukiln::cache {
namespace {

Error bad_address(const char* problem) {
  return {
      ErrorCode::invalid_argument,
      std::string("CUKILN_REMOTE ") + problem +
          "; expected redis://[[user]:password@]host[:port][/database][?option=value], or rediss:// for TLS"};
}

std::string percent_decoded(llvm::StringRef text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    bool escape = text[i] == '%' && i + 2 < text.size() && llvm::isHexDigit(text[i + 1]) &&
                  llvm::isHexDigit(text[i + 2]);
    decoded += escape ? static_cast<char>(llvm::hexFromNibbles(text[i + 1], text[i + 2])) : text[i];
    if (escape) i += 2;
  }
  return decoded;
}

std::chrono::milliseconds option_seconds(llvm::StringRef text) {
  double seconds = 0;
  if (text.getAsDouble(seconds) || !(seconds >= 0.001 && seconds <= 86400)) {
    throw bad_address("has a timeout, pause or lease that is not from 0.001 to 86400 seconds");
  }
  return std::chrono::round<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

void take_option(llvm::StringRef option, RemoteAddress& address) {
  auto [name, value] = option.split('=');
  if (name == "timeout" || name == "pause" || name == "lease") {
    (name == "timeout" ? address.timeout
     : name == "pause" ? address.pause
                       : address.lease) = option_seconds(value);
  } else if (name == "cacert" || name == "cert" || name == "key") {
    if (!address.tls) throw bad_address("names a certificate but does not ask for TLS");
    (name == "cacert" ? address.ca_file
     : name == "cert" ? address.certificate_file
                      : address.key_file) = percent_decoded(value);
  } else {
    throw bad_address("has an option other than timeout, pause, lease, cacert, cert and key");
  }
}

void take_host_and_port(llvm::StringRef text, RemoteAddress& address) {
  bool bracketed = text.consume_front("[");
  llvm::StringRef host = text.take_until([&](char c) { return c == (bracketed ? ']' : ':'); });
  text = text.drop_front(host.size());
  auto is_host_character = [](char c) { return llvm::isAlnum(c) || llvm::StringRef(".-_:%").contains(c); };
  if (host.empty() || !llvm::all_of(host, is_host_character) || (bracketed && !text.consume_front("]"))) {
    throw bad_address("has no valid host");
  }
  address.host = host.str();
  if (text.empty()) return;
  if (!text.consume_front(":") || text.getAsInteger(10, address.port) || address.port == 0 ||
      address.port > 65535) {
    throw bad_address("has a port that is not from 1 to 65535");
  }
}

}  // namespace

RemoteAddress RemoteAddress::parse(std::string_view url) {
  RemoteAddress address;
  llvm::StringRef rest = llvm::StringRef(url).trim();
  address.tls = rest.consume_front("rediss://");
  if (!address.tls && !rest.consume_front("redis://")) throw bad_address("has another scheme");

  // The last "@", so that a password may hold any character but "%" as it is.
  if (std::size_t at = rest.rfind('@'); at != llvm::StringRef::npos) {
    llvm::StringRef credentials = rest.take_front(at);
    auto [user, password] = credentials.split(':');
    if (!credentials.contains(':')) std::swap(user, password);
    address.user = percent_decoded(user);
    address.password = percent_decoded(password);
    rest = rest.drop_front(at + 1);
  }

  auto [place, query] = rest.split('?');
  auto [host_and_port, database] = place.split('/');
  take_host_and_port(host_and_port, address);
  if (!database.empty() && database.getAsInteger(10, address.database)) {
    throw bad_address("has a database that is not a number");
  }
  llvm::SmallVector<llvm::StringRef> options;
  query.split(options, '&', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  for (llvm::StringRef option : options) take_option(option, address);
  return address;
}

std::string RemoteAddress::name() const {
  return (host.find(':') == std::string::npos ? host : "[" + host + "]") + ":" + std::to_string(port);
}

}  // namespace cukiln::cache
