#include "cache/remote/redis_client.hpp"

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
      {"MOVED", "it is a cluster node"},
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

}  // namespace

std::unique_ptr<ByteStream> RedisClient::take_idle() {
  std::lock_guard lock(mutex_);
  if (std::exchange(owner_, ::getpid()) != ::getpid()) idle_.clear();
  if (idle_.empty()) return nullptr;
  std::unique_ptr<ByteStream> stream = std::move(idle_.back());
  idle_.pop_back();
  return stream;
}

std::unique_ptr<ByteStream> RedisClient::connect(Deadline deadline) const {
  std::unique_ptr<ByteStream> stream = connect_tcp(address_, deadline);
  if (address_.tls) stream = start_tls(std::move(stream), address_, deadline);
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

  Reply reply(nullptr, nullptr);
  std::unique_ptr<ByteStream> stream = take_idle();
  try {
    if (stream) reply = round_trip(*stream, command, deadline);
  } catch (const Error& error) {
    // Servers and proxies close idle connections, which is no fault of theirs.
    if (error.code() == ErrorCode::timeout) throw;
  }
  if (!reply) {
    stream = connect(deadline);
    reply = round_trip(*stream, command, deadline);
  }
  std::optional<std::string> value = value_of(reply, command.front());
  std::lock_guard lock(mutex_);
  idle_.push_back(std::move(stream));
  return value;
}

}  // namespace cukiln::cache
