#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "core/error.h"
#include "library/python_llm.h"

namespace {

namespace nb = nanobind;
using moesaic::python::ChoiceResult;
using moesaic::python::Llm;
using moesaic::python::RequestResult;

// Other Python threads run during the batch, and Ctrl-C ends it.
template <auto kMethod>
std::vector<RequestResult> run(const Llm& llm, const std::vector<std::string>& bodies,
                               const nb::callable& progress) {
  const nb::gil_scoped_release released;
  return (llm.*kMethod)(bodies, [&](std::size_t finished) {
    const nb::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    progress(finished);
  });
}

}  // namespace

NB_MODULE(_native, native) {
  const nb::exception<moesaic::Error> error(native, "LlmError", PyExc_ValueError);
  nb::class_<ChoiceResult>(native, "ChoiceResult")
      .def_ro("text", &ChoiceResult::text)
      .def_ro("reasoning", &ChoiceResult::reasoning)
      .def_ro("content", &ChoiceResult::content)
      .def_ro("tool_calls", &ChoiceResult::tool_calls)
      .def_ro("token_ids", &ChoiceResult::token_ids)
      .def_ro("logprobs", &ChoiceResult::logprobs)
      .def_ro("finish_reason", &ChoiceResult::finish_reason)
      .def_ro("stop_reason", &ChoiceResult::stop_reason);
  nb::class_<RequestResult>(native, "RequestResult")
      .def_ro("id", &RequestResult::id)
      .def_ro("prompt", &RequestResult::prompt)
      .def_ro("prompt_token_ids", &RequestResult::prompt_token_ids)
      .def_ro("prompt_logprobs", &RequestResult::prompt_logprobs)
      .def_ro("choices", &RequestResult::choices);
  nb::class_<Llm>(native, "Llm")
      .def(nb::init<const std::string&, const std::vector<std::string>&>(),
           nb::call_guard<nb::gil_scoped_release>())
      .def_prop_ro("max_model_len", &Llm::max_model_len)
      .def("reset_prefix_cache", &Llm::reset_prefix_cache, nb::call_guard<nb::gil_scoped_release>())
      .def("generate", &run<&Llm::generate>)
      .def("chat", &run<&Llm::chat>);
}
