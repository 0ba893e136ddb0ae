#include <atomic>
#include <csignal>
#include <memory>
#include <optional>

#include "checkpoint/writer/writer.h"
#include "cli/command.h"
#include "core/error.h"
#include "core/machine.h"
#include "core/suggestion.h"
#include "flags/parser/flag_values.h"
#include "flags/tables/model_source.h"
#include "models/registry.h"

namespace moesaic {
namespace {

constexpr int kMaxGroupSize = 1 << 20;

std::atomic<int> caught_signal = 0;

// While this lives, a signal that would end the process is only noted, so that the output can be removed. It
// then takes its course, since a shell stops its script only if the command died of the signal.
class DeferredSignals {
 public:
  DeferredSignals() {
    for (const int number : {SIGHUP, SIGINT, SIGTERM}) {
      if (std::signal(number, [](int caught) { caught_signal = caught; }) == SIG_IGN)
        std::signal(number, SIG_IGN);  // as under nohup
    }
  }

  ~DeferredSignals() {
    if (caught_signal == 0) return;
    std::signal(caught_signal, SIG_DFL);
    std::raise(caught_signal);
  }
};

Scheme parse_scheme(const std::string& text) {
  const std::optional<Scheme> scheme = find_scheme(text);
  if (!scheme)
    fail("expected one of {}, not '{}'{}", scheme_names(), text, did_you_mean(text, scheme_names()));
  return *scheme;
}

int parse_group(const std::string& text) {
  const int group = parse_integer(text, 0, kMaxGroupSize);
  if (group % kInt8RowPadding != 0) fail("expected a multiple of {}, not {}", kInt8RowPadding, group);
  return group;
}

std::vector<TakenMatrix> take_matrices(const std::filesystem::path& model, Evidence evidence) {
  std::vector<TakenMatrix> matrices;
  open_model(model, Config::read(model / "config.json"),
             {.every_matrix = true, .evidence = evidence, .matrices = &matrices});
  return matrices;
}

class QuantizeCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;

 private:
  Scheme chosen_scheme() const;

  ModelSource source_;
  std::string out_;
  std::optional<Scheme> scheme_;
  int group_ = 0;
  bool int4_dense_ = false;
  WriteOptions options_;
};

std::vector<FlagGroup> QuantizeCommand::flags() {
  options_.threads = this_machine().cores;
  FlagGroup output{
      "Output",
      {
          {"OUT", "PATH", "A new or empty folder", [this](FlagText text) { out_ = text; }},
          {"--scheme", "NAME", "One of " + scheme_names(),
           [this](FlagText text) { scheme_ = parse_scheme(text); }},
          {.names = "--skip",
           .value_name = "PATTERN",
           .help = "Keep these layers float, as in '*.layers.0.*'; may be repeated",
           .apply = [this](FlagText text) { options_.recipe.skip.push_back(text); },
           .form = Flag::Form::Repeated},
          {"--group-size", "N", "With w4a8: the inputs that share a scale (default: 0, a whole row)",
           [this](FlagText text) { group_ = parse_group(text); }},
          {"--4bit-dense", "", "With w4a8: give attention and MLP weights 4 bits, not only the experts",
           [this](FlagText) { int4_dense_ = true; }},
          {"--shard-size", "SIZE", "Maximum number of tensor bytes in one file (default: 4g)",
           [this](FlagText text) { options_.shard_bytes = parse_size(text); }},
          {"--threads", "N", "Threads (default: the cores this process may use)",
           [this](FlagText text) { options_.threads = parse_integer(text, 1, kMaxThreads); }},
      }};
  return {source_.location_flags(), std::move(output)};
}

Scheme QuantizeCommand::chosen_scheme() const {
  if (!scheme_) fail("--scheme is required: one of {}", scheme_names());
  Scheme scheme = *scheme_;
  if (scheme.experts != Encoding::Int4 && (group_ != 0 || int4_dense_))
    fail("{}: --scheme {} has no 4-bit weights", int4_dense_ ? "--4bit-dense" : "--group-size", scheme.name);
  if (int4_dense_) scheme.dense = Encoding::Int4;
  scheme.int4_group = group_;
  return scheme;
}

void QuantizeCommand::run() {
  if (out_.empty()) fail("OUT is required, as in `moesaic quantize MODEL OUT --scheme w8a8`");
  options_.recipe.scheme = chosen_scheme();
  const std::filesystem::path model =
      source_.download(std::nullopt, [&](const std::filesystem::path& preview) {
        check_quantizable(preview, take_matrices(preview, Evidence::Headers), out_, options_.recipe);
      });
  const std::vector<TakenMatrix> matrices = take_matrices(model, Evidence::Files);

  const DeferredSignals signals;
  options_.interrupted = [] { return caught_signal != 0; };
  write_quantized(model, matrices, out_, options_);
}

}  // namespace

std::unique_ptr<Command> make_quantize_command() { return std::make_unique<QuantizeCommand>(); }

}  // namespace moesaic
