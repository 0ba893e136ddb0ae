#include "tools/client/url.h"

#include <string_view>

namespace moesaic {
namespace {

bool has_bad_port(std::string_view authority) {
  const std::size_t colon = authority.find_last_of(":@]");
  if (colon == authority.npos || authority[colon] != ':') return false;
  return authority.ends_with(':') || authority.find_first_not_of("0123456789", colon + 1) != authority.npos;
}

}  // namespace

std::string without_secrets(const std::string& place) {
  constexpr std::string_view kAfterScheme = "://";
  const std::size_t scheme_end = place.find(kAfterScheme);
  if (scheme_end == place.npos) return place;
  const std::size_t start = scheme_end + kAfterScheme.size();
  std::string_view rest = std::string_view(place).substr(start);
  const std::string_view authority = rest.substr(0, rest.find_first_of("/?#"));
  // A password with an unescaped "/", "?" or "#" ends the authority early, and looks like a bad port.
  const std::size_t at = (has_bad_port(authority) ? rest : authority).rfind('@');
  if (at != rest.npos) rest.remove_prefix(at + 1);
  return place.substr(0, start).append(rest.substr(0, rest.find('?')));
}

}  // namespace moesaic
