// Prints what a checkpoint's draft layer makes of a text, which no reply shows, for test_drafts.py.
//
//   draft_filter FOLDER [float32] < token ids
//
// Each line has two logprobs. On line i, the first is that of token i + 2, from the backbone's state i. The
// second is that of token i + 3 as a second draft, from the state that gave the first.

#include <fmt/core.h>

#include <exception>
#include <iostream>
#include <iterator>

#include "models/registry.h"
#include "support/draft_driver.h"

int main(int count, char** arguments) try {
  using namespace moesaic;
  if (count < 2) return 2;
  const std::filesystem::path folder = arguments[1];
  const test::Integers text(std::istream_iterator<int>(std::cin), {});
  LoadOptions options{.draft_layer = true};
  if (count > 2) options.dtype = FloatType::F32;
  test::DraftDriver driver(open_model(folder, Config::of_model(folder, {}), options));
  const DraftIo& draft = driver.draft();
  const int rows = static_cast<int>(text.size()) - 3;
  driver.run_backbone(text, 0, rows);
  for (int row = 0; row < rows; ++row) {
    const float first = driver.run_draft(text, row, draft.take_backbone_states, {row}, {0}).front();
    const float second = driver.run_draft(text, row + 1, draft.take_draft_states, {0}, {0}).front();
    fmt::print("{} {}\n", first, second);
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
