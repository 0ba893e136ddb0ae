#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/token.h"

namespace moesaic {

// Follows one reply token by token, and says which tokens may come next, as a grammar does.
class TokenConstraint {
 public:
  // A discouraged token loses this much of its logit.
  static constexpr float kDiscouragement = 20;

  virtual ~TokenConstraint() = default;

  // Sets bit t % 32 of word t / 32 if token t is allowed, and clears it if not. Returns false, perhaps having
  // written nothing, if every token is.
  virtual bool fill_mask(std::span<std::uint32_t> mask) = 0;
  // Returns the tokens of the last mask that the reply should take only if the model insists. They have the
  // mask's layout, in any number of words.
  virtual std::span<const std::uint32_t> discouraged() const { return {}; }
  // Returns false, and stays as it was, if the token is not allowed.
  virtual bool accept(TokenId token) = 0;
  // Undoes the last `count` tokens that were accepted.
  virtual void take_back(int count) = 0;
  // Makes the constraint usable again after an exception, with the tokens that it had accepted.
  virtual void recover() {}
};

// Follows one reply token by token, and now and then dictates the next one, as a thinking budget does. Unlike
// a constraint, it is quick enough for the engine's own thread, and it never sees a draft.
class TokenForcer {
 public:
  virtual ~TokenForcer() = default;

  // Takes the reply's next token, which is the forced one unless the reply's constraint has banned that.
  virtual void accept(TokenId token) = 0;
  virtual std::optional<TokenId> forced() const = 0;
};

}  // namespace moesaic
