#include "text/tokenizer/normalizer.h"

#include "core/utf8.h"
#include "text/tokenizer/normal_form.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/tokenizer_file.h"

namespace moesaic {
namespace {

using NormalizingStep = std::function<std::string(std::string_view)>;

NormalizingStep normal_form(NormalForm form) {
  return [form](std::string_view text) { return to_normal_form(text, form); };
}

NormalizingStep prepend(const JsonView& setting) {
  return [prefix = setting["prepend"].required_string()](std::string_view text) {
    return text.empty() ? std::string() : std::string(prefix).append(text);
  };
}

NormalizingStep read_replace(const JsonView& setting) {
  return [pattern = Pattern::read(setting["pattern"]), content = setting["content"].required_string()](
             std::string_view text) { return pattern.replace(text, content); };
}

NormalizingStep read_strip(const JsonView& setting) {
  const bool left = setting["strip_left"].boolean().value_or(true);
  const bool right = setting["strip_right"].boolean().value_or(true);
  return [left, right](std::string_view text) {
    if (left) text.remove_prefix(utf8::leading_space(text));
    if (right) text.remove_suffix(utf8::trailing_space(text));
    return std::string(text);
  };
}

NormalizingStep read_step(const JsonView& setting) {
  const std::string& type = setting["type"].required_string();
  if (type == "NFC") return normal_form(NormalForm::Nfc);
  if (type == "NFD") return normal_form(NormalForm::Nfd);
  if (type == "NFKC") return normal_form(NormalForm::Nfkc);
  if (type == "NFKD") return normal_form(NormalForm::Nfkd);
  if (type == "Lowercase") return to_lowercase;
  if (type == "Prepend") return prepend(setting);
  if (type == "Replace") return read_replace(setting);
  if (type == "Strip") return read_strip(setting);
  setting["type"].reject("not supported");
}

}  // namespace

Normalizer::Normalizer(const JsonView& setting) {
  for (const JsonView& step : pipeline_steps(setting, "normalizers")) steps_.push_back(read_step(step));
}

std::string Normalizer::operator()(std::string_view text) const {
  std::string normal(text);
  for (const NormalizingStep& step : steps_) normal = step(normal);
  return normal;
}

}  // namespace moesaic
