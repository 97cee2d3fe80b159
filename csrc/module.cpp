// The Python module. It takes addresses and does not link libtorch, so it works beside any torch.
// It is built once for each instruction set, under the name MODULE_NAME.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "neighbour_pipeline.h"
#include "passes/smooth_max_pool.h"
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

// The place of `name` in a list that is separated by ", ".
std::size_t place_in(const std::string& list, const std::string& name) {
  const std::size_t found = (", " + list + ",").find(", " + name + ",");
  if (found == std::string::npos) throw py::value_error(name + " is not one of " + list);
  return std::count(list.begin(), list.begin() + found, ',');
}

template <class Enum>
Enum parse(py::handle value) {
  const std::string name = py::str(value);
  return Enum(place_in(member_names(Enum{}), name.empty() ? "none" : name));
}

Dtype parse_dtype(py::handle dtype) {
  const char* names = "torch.float16, torch.bfloat16, torch.float32, torch.float64";
  return Dtype(place_in(names, py::str(dtype)));
}

void read_op(py::handle op, Call& call) {
  call.pool = parse<Pool>(op.attr("pool"));
  call.excite = parse<Excite>(op.attr("excite"));
  call.fusion = parse<Fusion>(op.attr("fusion"));
  call.act = parse<Nonlinearity>(op.attr("act"));
  call.gate = parse<Nonlinearity>(op.attr("gate"));
  call.scale = py::bool_(op.attr("scale"));
  call.shuffle = py::bool_(op.attr("shuffle"));
  call.tau = op.attr("tau").cast<double>();
  call.dropout = op.attr("dropout").cast<double>();
  call.blend = op.attr("blend").cast<double>();
  call.norm = parse<Norm>(op.attr("norm"));
  call.eps = op.attr("eps").cast<double>();
  call.momentum = op.attr("momentum").cast<double>();
  call.is_cumulative = py::bool_(op.attr("is_cumulative"));
  call.pre_act = parse<Nonlinearity>(op.attr("pre_act"));
  call.post_act = parse<Nonlinearity>(op.attr("post_act"));
  if (call.pool != Pool::window) return;
  const auto window = op.attr("window").cast<std::array<Index, 6>>();
  call.down = {window[0], window[2], window[4]};
  call.across = {window[1], window[3], window[5]};
}

void read_sizes(const py::dict& sizes, Call& call) {
  const auto size = [&](const char* name) -> Index {
    return sizes.contains(name) ? sizes[name].cast<Index>() : 0;
  };
  call.samples = size("N");
  call.shape.channels = size("C");
  call.groups = size("G");
  call.group_outputs = size("out");
  call.hidden_width = size("R");
  call.filters = size("F");
  call.filter_taps = size("k");
  call.windows_down = size("P");
  call.windows_across = size("Q");
}

// The kernels for one `chanattn_kernels.call.Call`, whose names are looked up here, once.
class Kernels {
 public:
  Kernels(py::handle described, const py::tuple& dct_tables) : dct_tables_(dct_tables) {
    const py::dict inputs = described.attr("inputs"), regions = described.attr("regions");
    read_op(described.attr("op"), call_);
    read_sizes(described.attr("sizes"), call_);
    if (inputs.contains("x")) {
      const auto plane = described.attr("plane").cast<std::array<Index, 2>>();
      call_.shape.height = plane[0];
      call_.shape.width = plane[1];
    }
    const bool has_stages = call_.pool != Pool::none || call_.excite != Excite::none || call_.scale;
    call_.has_neighbours = !has_stages || call_.norm != Norm::none ||
                           call_.pre_act != Nonlinearity::none ||
                           call_.post_act != Nonlinearity::none || inputs.contains("shortcut") ||
                           inputs.contains("branch_scale");
    // Alone, the neighbours see a batch of vectors as one sample, which has far less overhead.
    joins_samples_ =
        !has_stages && call_.shape.positions() == 1 && !inputs.contains("branch_scale");
    if (joins_samples_) call_.shape.width = std::exchange(call_.samples, 1);
    call_.shape.channels_last = py::bool_(described.attr("channels_last"));
    call_.hard_max = py::bool_(described.attr("hard_max"));
    call_.dtype = parse_dtype(described.attr("dtype"));
    call_.result_dtype = parse_dtype(described.attr("result").attr("dtype"));
    for (const auto& [name, spec] : inputs) {
      input_order_.push_back(parse<Input>(name));
      if (input_order_.back() == Input::norm_batches) continue;  // Always int64.
      call_.input_dtypes[input_order_.back()] = parse_dtype(spec.attr("dtype"));
    }
    for (const auto& [name, slice] : regions) {
      const Index start = slice.attr("start").cast<Index>();
      call_.regions[parse<Saved>(name)] = {start, slice.attr("stop").cast<Index>() - start};
    }
    if (call_.pool != Pool::dct) return;
    call_.dct_rows = address(dct_tables[0]);
    call_.dct_columns = address(dct_tables[1]);
  }

  void forward(int threads, const py::sequence& inputs, py::handle saved, py::handle result) const {
    Arguments arguments{false, threads, by_name(inputs), {}, address(saved), address(result)};
    run(arguments);
  }

  void backward(int threads, const py::sequence& inputs, py::handle saved,
                const py::sequence& gradients, py::handle dvector, py::handle dy,
                std::optional<std::array<Index, 3>> dy_strides, py::handle outer_gate,
                py::handle result, py::handle dsum) const {
    Arguments arguments{true, threads, by_name(inputs), by_name(gradients), address(saved)};
    arguments.dvector = address(dvector);
    arguments.dy = address(dy);
    if (dy_strides) arguments.dy_strides = {(*dy_strides)[0], (*dy_strides)[1], (*dy_strides)[2]};
    if (joins_samples_) arguments.dy_strides.position = arguments.dy_strides.sample;
    arguments.outer_gate = address(outer_gate);
    arguments.result = address(result);
    arguments.dsum = address(dsum);
    run(arguments);
  }

 private:
  // A backward gets only the first inputs, which are kept.
  ByName<Input, void*> by_name(const py::sequence& tensors) const {
    ByName<Input, void*> addresses;
    for (std::size_t i = 0, count = std::min(input_order_.size(), tensors.size()); i < count; ++i) {
      addresses[input_order_[i]] = address(tensors[i]);
    }
    return addresses;
  }

  // Scratch is allocated before any thread starts, so std::bad_alloc gets out as a MemoryError.
  void run(const Arguments& arguments) const {
    const py::gil_scoped_release release;
    switch (call_.dtype) {
      case Dtype::float16: return run_typed<Half>(arguments);
      case Dtype::bfloat16: return run_typed<BFloat16>(arguments);
      case Dtype::float32: return run_typed<float>(arguments);
      case Dtype::float64: return run_typed<double>(arguments);
    }
  }

  template <class T>
  void run_typed(const Arguments& arguments) const {
    const auto run = [&](auto&& op) { arguments.is_backward ? op.backward() : op.forward(); };
    if (call_.pool == Pool::window) return run(SmoothMaxPool<T>(call_, arguments));
    if (call_.has_neighbours) return run(NeighbourPipeline<T>(call_, arguments));
    run(Pipeline<T>(call_, arguments));
  }

  Call call_{};
  bool joins_samples_;
  std::vector<Input> input_order_;
  py::tuple dct_tables_;  // Keeps their memory alive.
};

}  // namespace
}  // namespace chanattn

PYBIND11_MODULE(MODULE_NAME, module) {
  using chanattn::Kernels;
  py::class_<Kernels>(module, "Kernels", py::module_local())
      .def(py::init<py::handle, const py::tuple&>())
      .def("forward", &Kernels::forward)
      .def("backward", &Kernels::backward);
}
