#pragma once

#include <array>
#include <optional>

#include "unweave/Finding.h"
#include "unweave/Plan.h"
#include "unweave/Value.h"

namespace unweave {

namespace driver {
class CompiledEntry;
}
namespace tools {
struct SourceText;
}
namespace detail {
struct Operation;
}

struct GradcheckOptions;
struct GradcheckReport;

/// What stands in <<<...>>>.
struct LaunchShape {
  std::array<int64_t, 3> grid = {1, 1, 1};
  std::array<int64_t, 3> block = {1, 1, 1};
  int64_t sharedBytes = 0;
};

/// Parameters, or members of them such as "p.scale".
using Names = std::vector<std::string>;

struct VjpOptions {
  /// By default, every parameter that holds floats, apart from buffers that are written and never read.
  std::optional<Names> wrt;
  /// False promises that no argument and no global variable changes before the last pullback.
  bool copy = true;
  /// The most bytes that a host loop may store.
  std::optional<int64_t> memoryBudget;
};

struct CheckOptions {
  /// If the entry itself is clean, check its derivatives by these too.
  std::optional<Names> wrt;
  /// Also name the first operation that makes a NaN or an infinity which reaches global memory.
  bool nonFinite = false;
  /// Draw a progress bar on stderr, if that is a terminal.
  bool showsProgress = false;
};

struct ListingOptions {
  enum class Mode : uint8_t { Primal, Forward, Reverse };
  /// Host and the stages after it show the derivative that the mode asks for.
  enum class Stage : uint8_t { Lowered, Simplified, Host, Kernel, Llvm, Assembly };

  Mode mode = Mode::Primal;
  Stage stage = Stage::Host;
  std::optional<Names> wrt;
};

struct EmitOptions {
  ListingOptions::Mode mode = ListingOptions::Mode::Reverse;
  /// As in VjpOptions.
  std::optional<Names> wrt;
  /// Store the gradients of inputs, instead of adding to them.
  bool overwrite = false;
  /// The one shape of block that the file must serve.
  std::optional<std::array<int64_t, 3>> block;
  /// Pointers that will be given the same buffer.
  std::vector<std::pair<std::string, std::string>> aliases;
  /// The most states of each loop that a thread keeps, from 2 to 255. By default it follows from their size.
  std::optional<int64_t> checkpoints;
  /// As in VjpOptions. By default the launcher asks how much memory is free.
  std::optional<int64_t> memoryBudget;
  /// The outputs that have a cotangent. By default all do, and a null one is zero.
  std::optional<Names> outputs;
};

/// Turns the cotangents of one run's outputs into gradients, any number of times.
class Pullback {
 public:
  /// A missing cotangent is zero. The result has a gradient for each name in `wrt`.
  Record operator()(const Record& cotangents) const;

 private:
  friend class Entry;
  struct State;
  explicit Pullback(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// A kernel or a host function, taken as a function from its scalars and the initial contents of its buffers to the
/// final contents of the buffers that it writes. It is cheap to copy, and may be used from several threads.
class Entry {
 public:
  struct Parameter {
    std::string name;
    std::string type;
    std::optional<DataType> pointee;  ///< If it points to scalars that are all of one type.
  };

  const std::string& name() const;
  std::vector<Parameter> parameters() const;
  /// A kernel needs a launch shape, and a host function takes none.
  bool isKernel() const;

  /// The same kernel, ready to be called. The shape is checked at the call.
  Entry withShape(const LaunchShape& shape) const;

  /// Runs it, writing its buffers in place.
  void operator()(const Arguments& arguments) const;
  /// Runs it, and returns the tangent of every written buffer that holds floats. A missing tangent is zero.
  Record jvp(const Arguments& arguments, const Record& tangents) const;
  /// Runs it, and keeps what its gradients need.
  Pullback vjp(const Arguments& arguments, const VjpOptions& options = {}) const;
  /// Runs it, and returns the tangent of each gradient that these cotangents give: a Hessian-vector product. Here `wrt`
  /// is by default the names of the tangents, and nothing is copied.
  Record hvp(const Arguments& arguments, const Record& cotangents, const Record& tangents,
             const VjpOptions& options = {}) const;

  /// Its races and other faults. No buffer is changed.
  std::vector<Finding> check(const Arguments& arguments, const CheckOptions& options = {}) const;
  /// Compares its derivatives with central differences; see unweave/Gradcheck.h. No buffer is changed.
  GradcheckReport gradcheck(const Arguments& arguments, const GradcheckOptions& options) const;
  /// How it would run, or with `wrt` how its gradient would. Nothing is run.
  Plan explain(const Arguments& arguments, const std::optional<Names>& wrt = {}) const;
  /// The program at one stage of its compilation, for people to read. Without arguments, buffers are distinct.
  std::string listing(const std::optional<Arguments>& arguments, const ListingOptions& options = {}) const;
  /// A self-contained CUDA source file with the kernel or its derivative, and host functions that launch it.
  std::string emitCuda(const EmitOptions& options = {}) const;

 private:
  friend class Module;
  friend struct detail::Operation;
  Entry(std::shared_ptr<const driver::CompiledEntry> compiled, std::shared_ptr<const tools::SourceText> source)
      : compiled_(std::move(compiled)), source_(std::move(source)) {}

  std::shared_ptr<const driver::CompiledEntry> compiled_;
  std::shared_ptr<const tools::SourceText> source_;
  std::optional<LaunchShape> shape_;
};

}  // namespace unweave
