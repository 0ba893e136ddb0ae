#include <moesaic/llm.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace {

namespace nb = nanobind;

// So that Ctrl-C ends a batch.
void check_signals() {
  const nb::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

std::vector<std::string> post(const moesaic::Llm& llm, const std::string& route,
                              const std::vector<std::string>& bodies) {
  return llm.post(route, bodies, check_signals);
}

}  // namespace

NB_MODULE(_native, native) {
  using Released = nb::call_guard<nb::gil_scoped_release>;
  const nb::exception<moesaic::LlmError> error(native, "LlmError", PyExc_ValueError);
  nb::class_<moesaic::Llm>(native, "Llm")
      .def(nb::init<const std::string&, const std::vector<std::string>&>(), Released())
      .def("post", &post, Released());
}
