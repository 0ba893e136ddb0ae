#pragma once

#include <algorithm>
#include <boost/asio/buffer.hpp>
#include <boost/beast/http/message.hpp>
#include <string>

#include "core/memory/memory_budget.h"

namespace moesaic {

// A request body for Beast's parser. Beast's string_body allocates whatever length the headers announce. This
// one allocates, and is charged for, only what arrives, so that a client holds no memory by promising much.
struct BudgetedBody {
  struct value_type {
    // Parsing and tokenizing take many times a body's size. It is refused while that would not fit, or else
    // waiting bodies would leave too little memory to serve any of them.
    void check_room(std::size_t bytes) const { account->check_room(kRoomPerByte * bytes); }

    std::shared_ptr<MemoryAccount> account;
    std::size_t limit = 0;  // in bytes: the announced length, or else the maximum
    MemoryLease memory;
    std::string text;
  };

  class reader {
   public:
    template <typename Header>
    reader(Header& /*header*/, value_type& body) : body_(body) {}

    void init(const boost::optional<std::uint64_t>& /*length*/, boost::system::error_code& /*fault*/) {}
    void finish(boost::system::error_code& /*fault*/) {}

    std::size_t put(boost::asio::const_buffer bytes, boost::system::error_code& /*fault*/) {
      const std::size_t size = body_.text.size() + bytes.size();
      if (size > body_.text.capacity()) grow(std::min(2 * size, body_.limit));
      body_.text.append(static_cast<const char*>(bytes.data()), bytes.size());
      return bytes.size();
    }

   private:
    // A new string is used, since reserve() on the old one would at least double it.
    void grow(std::size_t capacity) {
      body_.check_room(capacity);
      body_.memory.resize(capacity);
      std::string larger;
      larger.reserve(capacity);
      body_.text.swap(larger.append(body_.text));
    }

    value_type& body_;
  };

  static constexpr std::size_t kRoomPerByte = 16;
};

}  // namespace moesaic
