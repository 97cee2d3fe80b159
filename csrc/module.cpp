// The Python module. It takes addresses and does not link libtorch, so it works beside any torch.
// It is built once for each instruction set, under the name MODULE_NAME.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "passes/window_pool.h"
#include "pipeline.h"

namespace py = pybind11;

namespace chanattn {
namespace {

// The address that a tensor's data_ptr() gives, or null for None.
void* address(py::handle tensor) {
  if (tensor.is_none()) return nullptr;
  static const py::handle method = py::str("data_ptr").release();
  const auto number =
      py::reinterpret_steal<py::object>(PyObject_CallMethodNoArgs(tensor.ptr(), method.ptr()));
  if (!number) throw py::error_already_set();
  void* pointer = PyLong_AsVoidPtr(number.ptr());
  if (!pointer) throw py::value_error("a tensor must have memory; got one whose storage was freed");
  return pointer;
}

Pointers addresses(const py::sequence& tensors) {
  Pointers pointers{};
  std::size_t next = 0;
  for (const py::handle tensor : tensors) pointers.at(next++) = address(tensor);
  return pointers;
}

template <class T>
void run_typed(const Settings& settings, const Call& call, bool is_backward) {
  const auto run = [=](auto&& kernel) { is_backward ? kernel.backward() : kernel.forward(); };
  settings.pool == Pool::window ? run(WindowPool<T>(settings, call))
                                : run(Pipeline<T>(settings, call));
}

void run(const Settings& settings, const Call& call, bool is_backward) {
  const py::gil_scoped_release release;
  switch (settings.dtypes[call.inputs[kX] ? kX : kZ]) {
    case Dtype::float16: return run_typed<Half>(settings, call, is_backward);
    case Dtype::bfloat16: return run_typed<BFloat16>(settings, call, is_backward);
    case Dtype::float32: return run_typed<float>(settings, call, is_backward);
    case Dtype::float64: return run_typed<double>(settings, call, is_backward);
  }
}

Call make_call(int threads, const py::sequence& inputs, py::handle noise, py::handle dct_weights,
               py::handle state) {
  Call call;
  call.threads = threads;
  call.inputs = addresses(inputs);
  call.noise = (const float*)address(noise);
  call.dct_weights = address(dct_weights);
  call.state = address(state);
  return call;
}

void forward(const Settings& settings, int threads, const py::sequence& inputs, py::handle noise,
             py::handle dct_weights, py::handle state, py::handle result) {
  Call call = make_call(threads, inputs, noise, dct_weights, state);
  call.result = address(result);
  run(settings, call, false);
}

void backward(const Settings& settings, int threads, const py::sequence& inputs, py::handle noise,
              py::handle dct_weights, py::handle state, const py::sequence& gradients,
              py::handle dvector, py::handle dy, std::array<Index, 3> dy_strides,
              py::handle outer_gate) {
  Call call = make_call(threads, inputs, noise, dct_weights, state);
  call.gradients = addresses(gradients);
  call.dvector = address(dvector);
  call.dy = address(dy);
  call.dy_strides = {dy_strides[0], dy_strides[1], dy_strides[2]};
  call.outer_gate = address(outer_gate);
  run(settings, call, true);
}

// How many values the forward keeps for each sample.
Index state_width(const Settings& settings) {
  const Call call;
  return make_excitation<float>(settings, call)->state.used();
}

// The value of an enum whose members are named, in order, by `names`.
template <class Enum>
Enum parse(py::handle value, std::initializer_list<const char*> names) {
  const std::string name = py::str(value);
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw py::value_error("unknown setting: " + name);
  return Enum(found - names.begin());
}

Dtype parse_dtype(py::handle dtype) {
  return parse<Dtype>(dtype, {"torch.float16", "torch.bfloat16", "torch.float32", "torch.float64"});
}

Nonlinearity parse_nonlinearity(py::handle name) {
  return parse<Nonlinearity>(
      name, {"relu", "silu", "gelu", "hardswish", "leaky_relu", "sigmoid", "hardsigmoid"});
}

Settings make_settings(const py::kwargs& given) {
  Settings s;
  const auto read = [&](const char* name, auto& field) {
    if (given.contains(name)) field = given[name].cast<std::decay_t<decltype(field)>>();
  };
  s.pool = parse<Pool>(given["pool"],
                       {"", "avg", "max", "ghp", "avg_max", "moments", "energy", "dct", "window"});
  s.excite =
      parse<Excite>(given["excite"], {"", "grouped", "gsamlp", "mixed", "se", "eca", "clocal"});
  s.fusion = parse<Fusion>(given["fusion"], {"fixed", "random", "mul", "tensor", "adaptive"});
  s.act = parse_nonlinearity(given["act"]);
  s.gate = parse_nonlinearity(given["gate"]);
  if (given.contains("dtypes")) {  // The width of the state can be asked for without them.
    s.result_dtype = parse_dtype(given["result_dtype"]);
    std::size_t next = 0;
    for (const py::handle dtype : given["dtypes"]) s.dtypes.at(next++) = parse_dtype(dtype);
  }
  read("scale", s.scale);
  read("shuffle", s.shuffle);
  read("batch", s.batch);
  read("channels", s.shape.channels);
  read("height", s.shape.height);
  read("width", s.shape.width);
  read("channels_last", s.shape.channels_last);
  read("groups", s.groups);
  read("hidden", s.hidden);
  read("tau", s.tau);
  read("hard_max", s.hard_max);
  read("dropout", s.dropout);
  read("blend", s.blend);
  if (s.pool == Pool::window) {
    const auto window = given["window"].cast<std::array<Index, 6>>();
    s.down = {window[0], window[2], window[4]};
    s.across = {window[1], window[3], window[5]};
  }
  return s;
}

}  // namespace
}  // namespace chanattn

PYBIND11_MODULE(MODULE_NAME, module) {
  using namespace chanattn;
  py::class_<Settings>(module, "Kernel", py::module_local())
      .def(py::init(&make_settings))
      .def("forward", &forward)
      .def("backward", &backward)
      .def("state_width", &state_width);
}
