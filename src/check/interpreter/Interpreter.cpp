#include "check/interpreter/Interpreter.h"

#include "check/interpreter/Machine.h"

namespace unweave::check {
namespace {

class Interpreted final : public runtime::Executable {
 public:
  explicit Interpreted(std::unique_ptr<ir::Function> kernel) : kernel_(std::move(kernel)), bytecode_(*kernel_) {}

  void launch(const runtime::LaunchRecord& record) const override { run(bytecode_, record, nullptr); }

 private:
  std::unique_ptr<ir::Function> kernel_;
  Bytecode bytecode_;
};

}  // namespace

std::unique_ptr<runtime::Executable> interpret(std::unique_ptr<ir::Function> kernel) {
  return std::make_unique<Interpreted>(std::move(kernel));
}

}  // namespace unweave::check
