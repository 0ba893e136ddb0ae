// codec_filter decode|encode|encode-away TYPE: turns one-byte codes into float32 values or back, from
// standard input to standard output.

#include <cstdio>
#include <map>
#include <string_view>

#include "quant/minifloat.h"

namespace moesaic {
namespace {

template <typename From, typename Convert>
void filter(Convert convert) {
  for (From from{}; std::fread(&from, sizeof from, 1, stdin) == 1;) {
    const auto to = convert(from);
    std::fwrite(&to, sizeof to, 1, stdout);
  }
}

void run(std::string_view action, std::string_view name) {
  if (name == "e8m0") return filter<std::uint8_t>(decode_e8m0);
  const std::map<std::string_view, Minifloat> types{{"e4m3", kE4M3}, {"e5m2", kE5M2}, {"e2m1", kE2M1}};
  const Minifloat& type = types.at(name);
  if (action == "decode") return filter<std::uint8_t>([&](std::uint8_t code) { return type.decode(code); });
  const auto ties = action == "encode-away" ? Minifloat::Ties::AwayFromZero : Minifloat::Ties::ToEven;
  filter<float>([&](float value) { return type.encode(value, ties); });
}

}  // namespace
}  // namespace moesaic

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  moesaic::run(argv[1], argv[2]);
}
