#include "cache/remote/redis_client.hpp"

#include <llvm/ADT/StringExtras.h>
#include <unistd.h>

#include <cukiln/error.hpp>
#include <utility>

#include "cache/entry.hpp"
#include "cache/remote/libraries.hpp"

namespace cukiln::cache {
namespace {

constexpr std::size_t max_reply_bytes = max_entry_bytes + 1024;

using Reply = std::unique_ptr<redisReply, void (*)(void*)>;

void send_command(ByteStream& stream, const std::vector<std::string_view>& command, Deadline deadline) {
  const Hiredis& hiredis = Hiredis::get();
  std::vector<const char*> words;
  std::vector<std::size_t> sizes;
  for (std::string_view word : command) {
    words.push_back(word.data());
    sizes.push_back(word.size());
  }
  char* formatted = nullptr;
  auto size =
      hiredis.redisFormatCommandArgv(&formatted, static_cast<int>(words.size()), words.data(), sizes.data());
  if (size < 0) throw Error(ErrorCode::io, "no memory for a command");
  std::unique_ptr<char, void (*)(char*)> owned(formatted, hiredis.redisFreeCommand);
  stream.send({formatted, static_cast<std::size_t>(size)}, deadline);
}

Reply receive_reply(ByteStream& stream, Deadline deadline) {
  const Hiredis& hiredis = Hiredis::get();
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader(hiredis.redisReaderCreate(),
                                                              hiredis.redisReaderFree);
  if (!reader) throw Error(ErrorCode::io, "no memory for a reply");
  std::vector<char> buffer(std::size_t{1} << 16);
  void* reply = nullptr;
  for (std::size_t total = 0; reply == nullptr;) {
    std::size_t count = stream.receive(buffer, deadline);
    // hiredis would allocate whatever an array's header asks for.
    bool scalar = total != 0 || std::string_view("+-:$").find(buffer[0]) != std::string_view::npos;
    total += count;
    if (total > max_reply_bytes)
      throw Error(ErrorCode::io, "its reply is past the limit of 256 MiB on an entry");
    if (!scalar || hiredis.redisReaderFeed(reader.get(), buffer.data(), count) != REDIS_OK ||
        hiredis.redisReaderGetReply(reader.get(), &reply) != REDIS_OK) {
      throw Error(ErrorCode::io, "its reply is not what a Redis server would send");
    }
  }
  return {static_cast<redisReply*>(reply), hiredis.freeReplyObject};
}

Reply round_trip(ByteStream& stream, const std::vector<std::string_view>& command, Deadline deadline) {
  send_command(stream, command, deadline);
  return receive_reply(stream, deadline);
}

Error refusal(std::string_view command, std::string_view reply) {
  constexpr std::pair<std::string_view, const char*> causes[] = {
      {"NOAUTH", "it needs a password"},
      {"WRONGPASS", "the user or password is wrong"},
      {"NOPERM", "the user may not"},
      {"OOM", "it is out of memory"},
      {"READONLY", "it is a read-only replica"},
      {"LOADING", "it is still starting"},
      {"MOVED", "its cluster's redirections lead nowhere"},
      {"ASK", "its cluster's redirections lead nowhere"},
      {"CLUSTERDOWN", "its cluster is down"},
      {"DENIED", "it is in protected mode"}};
  std::string message = "it refused " + std::string(command);
  for (auto [code, cause] : causes) {
    if (reply.starts_with(code)) message.append(": ").append(cause);
  }
  return {ErrorCode::io, message};
}

std::optional<std::string> value_of(const Reply& reply, std::string_view command) {
  if (reply->type == REDIS_REPLY_NIL) return std::nullopt;
  if (reply->type == REDIS_REPLY_INTEGER) return std::to_string(reply->integer);
  if (reply->type == REDIS_REPLY_ERROR) throw refusal(command, {reply->str, reply->len});
  return std::string(reply->str, reply->len);
}

struct Redirection {
  RemoteAddress node;
  /// The key is on its way to that node, which must be told so first.
  bool is_asking;
};

/// From "MOVED slot host:port" or "ASK slot host:port". No host means that of the node which says so.
std::optional<Redirection> redirection_in(const Reply& reply, RemoteAddress node) {
  if (reply->type != REDIS_REPLY_ERROR) return std::nullopt;
  const auto [code, rest] = llvm::StringRef(reply->str, reply->len).split(' ');
  const auto [host, port] = rest.split(' ').second.rsplit(':');
  const auto is_in_a_host = [](char c) { return llvm::isAlnum(c) || llvm::StringRef(".-_:").contains(c); };
  if ((code != "MOVED" && code != "ASK") || !llvm::all_of(host, is_in_a_host) ||
      port.getAsInteger(10, node.port) || node.port > 65535)
    return std::nullopt;
  if (!host.empty()) node.host = host.str();
  return Redirection{std::move(node), code == "ASK"};
}

bool is_numeric_host(const std::string& host) {
  return host.find(':') != std::string::npos || host.find_first_not_of("0123456789.") == std::string::npos;
}

}  // namespace

std::unique_ptr<ByteStream> RedisClient::take_idle(const RemoteAddress& node) {
  std::lock_guard lock(mutex_);
  if (std::exchange(owner_, ::getpid()) != ::getpid()) idle_.clear();
  auto idle = idle_.extract(node.name());
  return idle ? std::move(idle.mapped()) : nullptr;
}

void RedisClient::keep_idle(const RemoteAddress& node, std::unique_ptr<ByteStream> stream) {
  std::lock_guard lock(mutex_);
  idle_.emplace(node.name(), std::move(stream));
}

std::unique_ptr<ByteStream> RedisClient::connect(const RemoteAddress& node, Deadline deadline) const {
  std::unique_ptr<ByteStream> stream = connect_tcp(node, deadline);
  // Nodes that go by number carry the certificate of their cluster's name.
  if (address_.tls)
    stream = start_tls(std::move(stream), is_numeric_host(node.host) ? address_ : node, deadline);
  if (!address_.user.empty()) {
    value_of(round_trip(*stream, {"AUTH", address_.user, address_.password}, deadline), "AUTH");
  } else if (!address_.password.empty()) {
    value_of(round_trip(*stream, {"AUTH", address_.password}, deadline), "AUTH");
  }
  if (address_.database != 0) {
    value_of(round_trip(*stream, {"SELECT", std::to_string(address_.database)}, deadline), "SELECT");
  }
  return stream;
}

std::optional<std::string> RedisClient::call(const std::vector<std::string_view>& command) {
  // Reading the libraries from a cold disk is not the server's time.
  Hiredis::get();
  if (address_.tls) Ssl::get();
  Deadline deadline = std::chrono::steady_clock::now() + address_.timeout;

  constexpr int max_redirections = 5;
  Redirection route{address_, false};
  for (int redirections = 0;; ++redirections) {
    const auto exchange = [&](ByteStream& stream) {
      if (route.is_asking) value_of(round_trip(stream, {"ASKING"}, deadline), "ASKING");
      return round_trip(stream, command, deadline);
    };
    Reply reply(nullptr, nullptr);
    std::unique_ptr<ByteStream> stream = take_idle(route.node);
    try {
      if (stream) reply = exchange(*stream);
    } catch (const Error& error) {
      // Servers and proxies close idle connections, which is no fault of theirs.
      if (error.code() == ErrorCode::timeout) throw;
    }
    if (!reply) {
      stream = connect(route.node, deadline);
      reply = exchange(*stream);
    }
    std::optional<Redirection> next =
        redirections < max_redirections ? redirection_in(reply, route.node) : std::nullopt;
    std::optional<std::string> value = next ? std::nullopt : value_of(reply, command.front());
    keep_idle(route.node, std::move(stream));
    if (!next) return value;
    route = std::move(*next);
  }
}

}  // namespace cukiln::cache
