#include "cuda/launchers/SourceFile.h"

#include <fmt/core.h>

#include <algorithm>

#include "cuda/launchers/Convention.h"
#include "cuda/launchers/HostStatements.h"
#include "cuda/print/Halves.h"

namespace unweave::cuda {
namespace {

using Strings = std::vector<std::string>;

/// The buffers whose sizes a program asks for, itself or through their derivatives.
Indices measuredBy(const Program& program) {
  Indices measured;
  if (!program.host) return measured;
  for (const ir::Op* extent : ir::collect(program.host->body(), ir::Opcode::Extent)) {
    unsigned index = extent->operand(0)->index();
    ir::Role role = program.host->role(index);
    if (role.kind != ir::Role::Residual) measured.insert(role.isOfPrimal() ? role.of : index);
  }
  return measured;
}

std::string noteOnWaiting(const Program& program) {
  return waitsForStream(*program.host) ? " It waits for the stream, to read values back." : "";
}

class File {
 public:
  File(const Subject& subject, Derivatives kind, const Indices& counted)
      : parts{.kernels = Writer(subject.entry.location.file)},
        out(subject.entry.location.file),
        convention(subject, kind, counted, parts.names, types),
        subject_(subject) {}

  std::string nameFor(std::string_view suffix) const {
    return fmt::format("{}_{}", identifier(subject_.entry.name), suffix);
  }

  /// Opens a function, which the comment at the top of the file describes.
  void open(const std::string& name, const Strings& parameters, const std::string& description) {
    std::string head = fmt::format("cudaError_t {}({})", name, joined(parameters));
    descriptions_.push_back(name + " " + description);
    out.blankLine();
    out.open(head);
  }

  void close() {
    out.line("return cudaSuccess;");
    out.close();
  }

  /// A launcher that does nothing but run its program.
  void writeLauncher(const std::string& name, Program& program, bool withDerivatives, const std::string& description) {
    open(name, convention.parameters(withDerivatives), description + noteOnWaiting(program));
    convention.writeChecks(withDerivatives, parts.helpers, out);
    convention.writeReturnIfEmpty(out);
    writeProgram(program, convention.launcher(name, program), parts, out);
    close();
  }

  std::string text(std::string_view title) const {
    Writer file;
    writeHeader(title, file);
    file.verbatim("#include <assert.h>\n" + includesForHalves(types.text() + parts.kernels.text() + out.text()) +
                  "#include <cuda_runtime.h>\n#include <math.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include "
                  "<string.h>\n\n#include "
                  "<initializer_list>\n");
    for (const std::string& part : {types.text(), "namespace {\n" + parts.helpers.definitions(), parts.kernels.text(),
                                    std::string("}  // namespace\n"), out.text()}) {
      file.blankLine();
      file.verbatim(part);
    }
    return file.text();
  }

  FileParts parts;
  Writer types, out;
  Convention convention;

 private:
  void writeHeader(std::string_view title, Writer& file) const {
    std::string_view path = subject_.entry.location.file;
    file.comment(fmt::format("{} {}, written by unweave from {}, whose lines the comments cite.", title,
                             subject_.entry.name, path.substr(path.rfind('/') + 1)));
    file.comment("");
    for (const std::string& description : descriptions_) file.comment(description, "  ");
    file.comment("");
    Strings explanations = convention.explanations();
    file.comment(
        fmt::format("After {} come the {}'s own arguments{} Every pointer is to device "
                    "memory, and the "
                    "work is queued on the stream.",
                    subject_.isKernel ? "what would stand in <<<...>>>" : "the stream", subject_.noun(),
                    explanations.empty() ? "." : ", and then those below."));
    for (const std::string& explanation : explanations) file.comment("  " + explanation, "    ");
    file.comment("");
    file.comment(assumptions());
  }

  std::string assumptions() const {
    Strings same;
    for (unsigned index = 0; index < subject_.bufferOf.size(); ++index)
      if (subject_.bufferOf[index] != index)
        same.push_back(convention.binding(index).code.text + " must be " +
                       convention.binding(subject_.bufferOf[index]).code.text);
    const auto& block = subject_.block;
    std::string shape = block ? fmt::format("The block must be {} x {} x {}. ", (*block)[0], (*block)[1], (*block)[2])
                              : "The block may have any shape that the source allows. ";
    return fmt::format("{}No buffer that is written may overlap another{}.", subject_.isKernel ? shape : "",
                       same.empty() ? "" : ", but " + joined(same, " and "));
  }

  const Subject& subject_;
  Strings descriptions_;
};

class ReverseFile {
 public:
  ReverseFile(const Subject& subject, ReversePrograms programs)
      : subject_(subject),
        programs_(std::move(programs)),
        file_(subject, Derivatives::Gradients, counted()),
        convention_(file_.convention),
        out_(file_.out),
        type_(file_.nameFor("residuals")),
        residuals_(convention_.names().claim("residuals")) {
    Names members;
    for (unsigned index : programs_.snapshots)
      members_[index] = members.claimMember(subject.entry.parameter(index)->name);
    for (const auto& residual : programs_.computed)
      computed_.push_back(members.claimMember(residual.name.empty() ? "buffer" : residual.name));
  }

  std::string print() {
    writeResiduals();
    writeForward();
    writeBackward();
    writeRelease();
    return file_.text("The gradient of");
  }

 private:
  const Indices& saved() const { return programs_.mayOverflow ? subject_.written : programs_.snapshots; }
  std::string helper(std::string_view name) { return file_.parts.helpers.use(name); }

  Indices counted() const {
    Indices buffers = measuredBy(programs_.backward);
    for (const Program* program : {&programs_.sizes, &programs_.forward}) buffers.merge(measuredBy(*program));
    buffers.insert(saved().begin(), saved().end());
    std::ranges::copy_if(programs_.toClear, std::inserter(buffers, buffers.end()),
                         [&](unsigned index) { return subject_.entry.parameter(index)->type() == ir::Type::Ptr; });
    return buffers;
  }

  Strings members() const {
    Strings names;
    for (const auto& [index, name] : members_) names.push_back(name);
    names.insert(names.end(), computed_.begin(), computed_.end());
    return names;
  }

  void writeResiduals() {
    Writer& out = file_.types;
    out.blankLine();
    if (members().empty()) return out.line("struct " + type_ + " {};");
    out.open("struct " + type_);
    for (const auto& [index, name] : members_)
      out.line(fmt::format("void* {} = nullptr;  // as it was before the {} ran", name, subject_.noun()));
    for (size_t i = 0; i < computed_.size(); ++i)
      out.line(fmt::format("void* {} = nullptr;  // {}", computed_[i], programs_.computed[i].description));
    out.close(";");
  }

  std::string allocate(const std::string& wish, const std::string& bytes,
                       const CType& type = CType::of(ir::Type::Ptr)) {
    std::string name = convention_.names().claim(wish);
    out_.line(fmt::format("{} {};", type.spelling(), name));
    out_.line(checked(fmt::format("{}.allocate(&{}, {})", scratch_, name, bytes)));
    return name;
  }

  void copy(const std::string& to, const std::string& from, const std::string& bytes) {
    out_.line(checked(fmt::format("{}({}, {}, {}, {})", helper("copy_async"), to, from, bytes, convention_.stream())));
  }

  void zero(const std::string& pointer, const std::string& bytes) {
    out_.line(checked(fmt::format("{}({}, 0, {}, {})", helper("fill_async"), pointer, bytes, convention_.stream())));
  }

  void handOver(const std::string& member, const std::string& memory) {
    out_.line(fmt::format("{}->{} = {}.keep({});", residuals_, member, scratch_, memory));
  }

  void writeWithScratch(const std::string& name, Program& program, const std::vector<Binding>& residuals) {
    Launcher launcher = convention_.launcher(name, program, residuals);
    launcher.scratch = scratch_;
    writeProgram(program, launcher, file_.parts, out_);
  }

  /// The type that a program takes a residual to have.
  static CType typeOf(const Program& program, unsigned number) {
    const ir::Value* parameter = program.host->parameterWith({ir::Role::Residual, number});
    if (!parameter) return CType::of(ir::Type::Ptr);
    const ir::Layout& layout = program.host->buffer(parameter->index()).layout;
    return layout.fields.size() == 1 ? CType::pointer(Element::of(CType::of(layout.fields[0].type)))
                                     : CType::of(ir::Type::Ptr);
  }

  struct Snapshot {
    std::string buffer, scratch, bytes;
  };

  void writeForward() {
    std::string name = file_.nameFor("forward");
    Strings parameters = convention_.parameters(false);
    parameters.push_back(fmt::format("{}* {}", type_, residuals_));
    file_.open(
        name, parameters,
        fmt::format("runs the {}, and fills the residuals.{}", subject_.noun(),
                    programs_.mayOverflow ? " It waits for the stream, and starts again if its log was too short."
                                          : noteOnWaiting(programs_.forward)));
    out_.line(fmt::format("*{} = {}();", residuals_, type_));
    convention_.writeChecks(false, file_.parts.helpers, out_);
    convention_.writeReturnIfEmpty(out_);
    convention_.names().openScope();
    if (!members().empty())
      scratch_ = declareScratch(convention_.stream(), convention_.names(), file_.parts.helpers, out_);
    std::map<unsigned, Snapshot> snapshots;
    for (unsigned index : saved()) {
      const Binding& buffer = convention_.binding(index);
      std::string address =
          (buffer.isGlobal ? addressOnHost(buffer.code, convention_.names(), out_) : buffer.code).text;
      const Snapshot& snapshot =
          snapshots[index] = {address, allocate(buffer.code.text + "_before", buffer.bytes), buffer.bytes};
      copy(snapshot.scratch, address, buffer.bytes);
    }
    writeRun(name, snapshots);
    for (const auto& [index, member] : members_) handOver(member, snapshots.at(index).scratch);
    convention_.names().closeScope();
    file_.close();
  }

  /// Returns the name of an array with the bytes of each residual that is computed.
  std::string writeSizes(const std::string& name) {
    std::string sizes = convention_.names().claim("residual_bytes");
    CType size = CType::of(ir::Type::I64);
    out_.line(fmt::format("{} {}[{}] = {{}};", size.spelling(), sizes, computed_.size()));
    out_.open("");
    writeWithScratch(name, programs_.sizes, {{{sizes, CType::pointer(Element::of(size))}}});
    out_.close();
    return sizes;
  }

  void writeRun(const std::string& name, const std::map<unsigned, Snapshot>& snapshots) {
    std::string sizes = computed_.empty() ? "" : writeSizes(name);
    if (programs_.mayOverflow) out_.open("while (true)");
    Strings memory;
    std::vector<Binding> bindings;
    for (unsigned i = 0; i < computed_.size(); ++i) {
      std::string bytes = fmt::format("{}[{}]", sizes, i);
      bool isLog = programs_.computed[i].startsAsZeros;
      CType type = typeOf(programs_.forward, i);
      memory.push_back(allocate(computed_[i] + "_kept", bytes, type));
      if (isLog) zero(memory[i], bytes);
      bindings.push_back({{memory[i], type}, isLog ? bytes : ""});
    }
    std::string needed = programs_.mayOverflow ? convention_.names().claim("needed") : "";
    writeWithScratch(name, programs_.forward, bindings);
    if (programs_.mayOverflow) return writeRetry(bindings[0], needed, snapshots);
    for (size_t i = 0; i < computed_.size(); ++i) handOver(computed_[i], memory[i]);
  }

  void writeRetry(const Binding& log, const std::string& needed, const std::map<unsigned, Snapshot>& snapshots) {
    const std::string& memory = log.code.text;
    out_.line(fmt::format("{} {};", CType::of(ir::Type::I64).spelling(), needed));
    out_.line(checked(fmt::format("{}(&{}, {}, 8, {})", helper("read_back"), needed, memory, convention_.stream())));
    out_.open(fmt::format("if ({} <= {})", needed, log.bytes));
    handOver(computed_[0], memory);
    out_.line("break;");
    out_.close();
    out_.line(fmt::format("{}.release({});", scratch_, memory));
    out_.comment("The next run is scheduled anew, and may need more.");
    out_.line(fmt::format("{} = 2 * {};", log.bytes, needed));
    for (const auto& [index, snapshot] : snapshots) copy(snapshot.buffer, snapshot.scratch, snapshot.bytes);
    out_.close();
  }

  void writeBackward() {
    std::string name = file_.nameFor("backward");
    Strings parameters = convention_.parameters(true);
    parameters.push_back(fmt::format("const {}&{}", type_, members().empty() ? "" : " " + residuals_));
    file_.open(name, parameters,
               fmt::format("computes gradients, any number of times. It takes the same arguments, and needs the "
                           "buffers that the {} only reads to be as they were.{}",
                           subject_.noun(), noteOnWaiting(programs_.backward)));
    convention_.writeChecks(true, file_.parts.helpers, out_);
    if (subject_.soleCotangent)
      out_.line(
          fmt::format("if (!{}) return cudaSuccess;", convention_.derivativeOf(*subject_.soleCotangent).code.text));
    std::set<std::string> cleared;
    for (unsigned index : programs_.toClear)
      if (const Binding& gradient = convention_.derivativeOf(index); cleared.insert(gradient.code.text).second)
        zero(gradient.code.text, gradient.bytes);
    // The program overwrites these, but does not run on an empty grid.
    std::vector<Binding> counted;
    for (unsigned index : subject_.overwrites ? subject_.inputs : Indices{})
      if (!subject_.outputs.contains(index) && !programs_.toClear.contains(index) &&
          !convention_.derivativeOf(index).bytes.empty())
        counted.push_back(convention_.derivativeOf(index));
    std::function<void()> zeroCounted = [&] {
      for (const Binding& gradient : counted) zero(gradient.code.text, gradient.bytes);
    };
    convention_.writeReturnIfEmpty(out_, counted.empty() ? nullptr : zeroCounted);

    auto kept = [&](const std::string& member) {
      return CExpression{residuals_ + "." + member, CType::of(ir::Type::Ptr)};
    };
    std::vector<Binding> computed;
    computed.reserve(computed_.size());
    for (unsigned i = 0; i < computed_.size(); ++i)
      computed.push_back({cast(kept(computed_[i]), typeOf(programs_.backward, i))});
    Launcher launcher = convention_.launcher(name, programs_.backward, computed);
    for (const auto& [index, member] : members_) {
      Binding& buffer = launcher.bindings[index];
      buffer = {cast(kept(member), buffer.code.type), buffer.bytes};
    }
    writeProgram(programs_.backward, launcher, file_.parts, out_);
    file_.close();
  }

  void writeRelease() {
    std::string name = file_.nameFor("release");
    if (members().empty()) {
      file_.open(name, {"cudaStream_t", type_ + "*"}, "frees the residuals, of which there are none.");
      return file_.close();
    }
    file_.open(name, {"cudaStream_t stream", type_ + "* residuals"}, "frees the residuals.");
    for (const std::string& member : members()) {
      out_.open(fmt::format("if (residuals->{})", member));
      out_.line(checked(fmt::format("cudaFreeAsync(residuals->{}, stream)", member)));
      out_.line(fmt::format("residuals->{} = nullptr;", member));
      out_.close();
    }
    file_.close();
  }

  const Subject& subject_;
  ReversePrograms programs_;
  File file_;
  Convention& convention_;
  Writer& out_;
  std::string type_, residuals_, scratch_;
  std::map<unsigned, std::string> members_;  ///< For the snapshots, by buffer.
  Strings computed_;                         ///< For the others, by number.
};

}  // namespace

std::string printPrimal(const Subject& subject, Program program) {
  File file(subject, Derivatives::None, {});
  file.writeLauncher(file.nameFor("primal"), program, false, fmt::format("runs the {}.", subject.noun()));
  return file.text(fmt::format("The {}", subject.noun()));
}

std::string printForwardMode(const Subject& subject, Program program) {
  File file(subject, Derivatives::Tangents, measuredBy(program));
  file.writeLauncher(
      file.nameFor("jvp"), program, true,
      fmt::format("runs the {}, and computes the tangents of the buffers that it writes.", subject.noun()));
  return file.text("Forward mode of");
}

std::string printReverseMode(const Subject& subject, ReversePrograms programs) {
  return ReverseFile(subject, std::move(programs)).print();
}

}  // namespace unweave::cuda
