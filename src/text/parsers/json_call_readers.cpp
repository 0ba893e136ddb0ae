// This file has the readers of calls whose arguments are JSON.

#include <nlohmann/json.hpp>
#include <utility>

#include "core/json.h"
#include "core/text.h"
#include "core/utf8.h"
#include "text/parsers/argument_stream.h"
#include "text/parsers/call_reader.h"
#include "text/parsers/json_copier.h"

namespace moesaic {
namespace {

using namespace scanning;

std::optional<std::string> string_of(const std::string& json) {
  if (!json.starts_with('"')) return std::nullopt;
  const Json value = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

enum class Progress { Going, Waiting, Over };

Progress wait_or_end(Match match) { return match == Match::Maybe ? Progress::Waiting : Progress::Over; }

// A JsonCallReader reads objects like {"name": N, "arguments": {...}}. It takes them alone, in a row or in an
// array, whatever the format calls for, since models mix these up.
class JsonCallReader final : public CallReader {
 public:
  explicit JsonCallReader(const Block& block)
      : format_(block.format),
        input_(block.input),
        output_(block.output),
        is_marked_(!block.opener.empty()) {}

  bool read() override {
    Progress progress = Progress::Going;
    while (progress == Progress::Going && !input_.exhausted()) progress = step();
    if (progress == Progress::Over) return true;
    if (input_.ending && place_ == Place::AfterMember && call_.has_arguments) complete_call();
    return input_.ending.has_value();
  }

 private:
  enum class Place { BetweenCalls, BeforeKey, Key, Colon, BeforeValue, Value, Arguments, AfterMember };

  struct Call {
    std::string name;
    ArgumentStream arguments;
    bool has_arguments = false;
    bool has_other_members = false;
    std::string key;  // This is the key of the member that is being read.
  };

  Progress step() {
    if (place_ == Place::Key || place_ == Place::Value) return read_key_or_value();
    if (place_ == Place::Arguments) return read_arguments();
    const char next = input_.next();
    if (is_space(next)) return take(place_);
    switch (place_) {
      case Place::BetweenCalls: return read_between_calls(next);
      case Place::BeforeKey: return next == '"' || next == '\'' ? enter(Place::Key) : end_call(next);
      case Place::Colon: return next == ':' ? take(Place::BeforeValue) : Progress::Over;
      case Place::BeforeValue: return begin_value(next);
      default: return next == ',' ? take(Place::BeforeKey) : end_call(next);
    }
  }

  Progress enter(Place place) {
    place_ = place;
    return Progress::Going;
  }

  Progress take(Place place) {
    ++input_.at;
    return enter(place);
  }

  Progress read_between_calls(char next) {
    if (const Match opener = input_.sees(format_.openers()); opener != Match::No) return wait_or_end(opener);
    if (next == '{') {
      call_ = {};
      return take(Place::BeforeKey);
    }
    if (next == '`' && is_marked_ && (is_fenced_ || !has_calls_)) return read_fence();

    const bool opens_array = next == '[' && !in_array_ && !has_calls_;
    const bool closes_array = next == ']' && in_array_;
    const bool follows_call = has_calls_ && (next == ',' || next == ';' || next == '}');
    if (!opens_array && !closes_array && !follows_call) return Progress::Over;
    in_array_ = opens_array || (in_array_ && !closes_array);
    ++input_.at;
    if (has_calls_) input_.claim();
    return closes_array && !is_fenced_ ? Progress::Over : Progress::Going;
  }

  Progress read_fence() {
    const std::string_view fence = is_fenced_ ? "```" : "```json";
    if (const Match match = input_.sees(fence); match != Match::Yes) return wait_or_end(match);
    input_.at += fence.size();
    if (has_calls_) input_.claim();
    return std::exchange(is_fenced_, true) ? Progress::Over : Progress::Going;
  }

  bool is_at_arguments() const { return call_.key == "arguments" || call_.key == "parameters"; }

  Progress begin_value(char next) {
    // A second name or second arguments belong to another call, which must not be merged with this one.
    if (call_.key == "name" && !call_.name.empty()) return Progress::Over;
    if (is_at_arguments() && call_.has_arguments) return Progress::Over;
    return enter(is_at_arguments() && next == '{' ? Place::Arguments : Place::Value);
  }

  Progress read_arguments() {
    const bool is_sound = call_.arguments.read(input_);
    if (!call_.name.empty()) call_.arguments.pass_on(call_.name, {}, output_);
    if (!is_sound) return Progress::Over;
    call_.has_arguments = call_.arguments.done();
    return enter(call_.has_arguments ? Place::AfterMember : Place::Arguments);
  }

  Progress read_key_or_value() {
    const bool is_taken = copier_.push(input_.next(), copied_);
    if (is_taken) ++input_.at;
    if (!copier_.done()) return is_taken ? Progress::Going : Progress::Over;

    copier_ = {};
    const std::string json = std::exchange(copied_, {});
    if (place_ == Place::Value) return take_member(json) ? enter(Place::AfterMember) : Progress::Over;
    call_.key = string_of(json).value_or("");
    // A JSON answer has no marker either, and should not be held back.
    const bool may_be_call = is_marked_ || call_.key == "name" || is_at_arguments() || is_label();
    return may_be_call ? enter(Place::Colon) : Progress::Over;
  }

  bool is_label() const { return call_.key == "id" || call_.key == "type"; }

  bool take_member(const std::string& json) {
    if (call_.key == "name") {
      call_.name = string_of(json).value_or("");
      return is_marked_ ? output_.may_be_name(call_.name) : output_.knows(call_.name);
    }
    if (!is_at_arguments()) {
      call_.has_other_members |= !is_label();
      return true;
    }
    const bool is_empty = json == "null" || json == R"("")";
    return call_.has_arguments = call_.arguments.read_whole(is_empty ? "{}" : string_of(json).value_or(""));
  }

  // Where the call's own brace is missing, what comes next must show that the call is over.
  Progress end_call(char next) {
    if (next == '}') {
      // Other members may be arguments that were written without their object.
      const bool takes_none = is_marked_ && !call_.has_arguments && !call_.has_other_members;
      if (takes_none) call_.has_arguments = call_.arguments.read_whole("{}");
      ++input_.at;
    } else if (next != '{' && next != ']') {
      const Match marker = std::max(input_.sees(format_.close), input_.sees(format_.openers()));
      if (marker != Match::Yes) return wait_or_end(marker);
    }
    return call_.has_arguments && complete_call() ? enter(Place::BetweenCalls) : Progress::Over;
  }

  bool complete_call() {
    if (call_.name.empty()) return false;
    call_.arguments.complete(call_.name, {}, output_);
    input_.claim();
    return has_calls_ = true;
  }

  const CallFormat& format_;
  CallInput& input_;
  CallOutput& output_;
  const bool is_marked_;  // Without a marker, only a listed tool with its arguments makes a call.
  Place place_ = Place::BetweenCalls;
  bool has_calls_ = false;
  bool in_array_ = false;
  bool is_fenced_ = false;
  Call call_;
  JsonCopier copier_;  // This copies keys, and values other than the arguments.
  std::string copied_;
};

// A HeadedCallReader reads one call whose name stands in a header before its arguments.
class HeadedCallReader final : public CallReader {
 public:
  explicit HeadedCallReader(const Block& block)
      : format_(block.format),
        input_(block.input),
        output_(block.output),
        place_(block.opener == format_.section_open ? Place::Section : Place::Header),
        header_start_(input_.at) {}

  bool read() override {
    Progress progress = Progress::Going;
    while (progress == Progress::Going && !input_.exhausted()) progress = step();
    if (progress == Progress::Over) return true;
    if (input_.ending && place_ == Place::AfterArguments) complete_call();
    return input_.ending.has_value();
  }

 private:
  enum class Place { Section, Header, Arguments, AfterArguments };

  // A marker that is only quoted holds back at most this much of the text after it.
  static constexpr std::size_t kMaxHeaderBytes = 512;

  Progress step() {
    if (place_ == Place::Arguments) return read_arguments();
    const Match marker =
        input_.sees(std::array{format_.open, format_.close, format_.section_open, format_.section_close});
    if (marker == Match::Maybe) return Progress::Waiting;
    if (marker == Match::Yes) return read_marker();

    const char next = input_.next();
    if (place_ == Place::AfterArguments) {
      if (!is_space(next) && next != '`') return Progress::Over;
    } else if (place_ == Place::Header && next == '{') {
      place_ = Place::Arguments;
      return read_header() ? Progress::Going : Progress::Over;
    } else if (input_.at - header_start_ > kMaxHeaderBytes && !utf8::is_continuation(next)) {
      return Progress::Over;
    }
    ++input_.at;
    return Progress::Going;
  }

  Progress read_marker() {
    if (place_ == Place::Section && input_.sees(format_.open) == Match::Yes) {
      header_start_ = input_.at += format_.open.size();
      place_ = Place::Header;
      return Progress::Going;
    }
    const bool takes_none = place_ == Place::Header && input_.sees(format_.close) == Match::Yes &&
                            read_header() && output_.knows(name_) && arguments_.read_whole("{}");
    if (takes_none || place_ == Place::AfterArguments) complete_call();
    return Progress::Over;
  }

  bool read_header() {
    std::string_view header =
        trim(std::string_view(input_.text).substr(header_start_, input_.at - header_start_));
    if (!take_suffix(header, "```json")) take_suffix(header, "```");
    const std::size_t separator = header.find(format_.separator);
    bool is_well_formed = separator != std::string_view::npos;
    std::string_view name = trim(header.substr(0, separator));
    if (const auto after = is_well_formed ? trim(header.substr(separator + format_.separator.size())) : "";
        !after.empty()) {
      if (name != "function") return false;
      name = after;
    }
    if (format_.syntax == CallSyntax::IdThenJson) {
      const std::size_t colon = name.find_last_not_of("0123456789");
      const bool is_numbered = colon != std::string_view::npos && name[colon] == ':' && !name.ends_with(':');
      if (is_numbered) id_ = std::exchange(name, name.substr(0, colon));
      is_well_formed &= is_numbered;
      take_prefix(name, kCallIdPrefix);
    }
    name_ = name;
    return is_well_formed ? output_.may_be_name(name) : output_.knows(name);
  }

  Progress read_arguments() {
    const bool is_sound = arguments_.read(input_);
    arguments_.pass_on(name_, id_, output_);
    if (output_.is_sent()) input_.claimed = header_start_;
    if (!arguments_.done()) return is_sound ? Progress::Going : Progress::Over;
    place_ = Place::AfterArguments;
    if (!format_.close.empty()) return Progress::Going;
    complete_call();
    return Progress::Over;
  }

  void complete_call() {
    arguments_.complete(name_, id_, output_);
    input_.claim();
  }

  const CallFormat& format_;
  CallInput& input_;
  CallOutput& output_;
  Place place_;
  std::size_t header_start_;
  std::string name_;
  std::string id_;
  ArgumentStream arguments_;
};

}  // namespace

std::unique_ptr<CallReader> json_call_reader(const CallReader::Block& block) {
  return std::make_unique<JsonCallReader>(block);
}

std::unique_ptr<CallReader> headed_call_reader(const CallReader::Block& block) {
  return std::make_unique<HeadedCallReader>(block);
}

}  // namespace moesaic
