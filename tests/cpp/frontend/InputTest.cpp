// Sources that are unusual, wrong or too large, and how they are refused.
#include <fmt/core.h>

#include <filesystem>
#include <fstream>

#include "frontend/Lowered.h"

namespace unweave::frontend {
namespace {

using ir::ErrorKind;
using testing::AllOf;
using testing::HasSubstr;

template <class Action>
std::string errorOf(ErrorKind kind, Action action) {
  try {
    action();
  } catch (const ir::Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    return error.what();
  }
  return "no error";
}

std::string refusalOf(const std::string& text) {
  return errorOf(ErrorKind::Compile, [&] { Lowered{text}; });
}

std::string repeat(const std::string& text, size_t count) {
  std::string repeated;
  while (count-- > 0) repeated += text;
  return repeated;
}

TEST(Refusals, AreInClangsWordsForErrorsOfTheLanguage) {
  EXPECT_THAT(refusalOf("__global__ void k(float* x) {\n  x[0] = y;\n}"),
              AllOf(HasSubstr("test.cu:2:10: error: use of undeclared identifier 'y'"), HasSubstr("x[0] = y;")));
  EXPECT_THAT(refusalOf("#include <missing.h>\n__global__ void k(missing_t x) {}"),
              HasSubstr("test.cu:1:1: error: 'missing.h' was not found"));
  EXPECT_THAT(refusalOf("typedef flaot real; __global__ void k(real* x) {}"), HasSubstr("unknown type name 'flaot'"));
}

TEST(Refusals, NameTheThingAndItsLineOnlyWhereItIsReached) {
  struct Case {
    const char *statement, *cause;
  };
  const std::vector<Case> cases = {
      {R"(asm("cvt.rna.tf32.f32 %0, %0;" : "+f"(*x));)", "inline PTX is not supported: cvt.rna.tf32.f32"},
      {"*x = tex2D<float>(n, 0.f, 0.f);", "a texture fetch is not supported"},
      {"*x = factorial(n);", "recursion is not supported: this calls 'factorial'"},
      {"*x = ns::missing(n);", "'ns::missing' is called, but is undefined"},
      {"*x = elsewhere;", "'elsewhere' is declared but not defined"},
      {"*x = *(float*)malloc(n);", "malloc or new in device code"},
      {"*(float**)x = new float[n];", "malloc or new in device code"},
      {"*x = *(__int128*)x;", "an integer of 128 bits is not supported"},
      {"float big[1 << 20]; big[n] = 1; *x = big[n + 1];", "local variables take more than"},
      {"(*(void (**)(double))x)(1);", "reaches no function that it could hold"},
      {R"(printf("%d", *x);)", "argument 2 has the wrong type for '%d'"},
      {R"(printf("%d");)", "more conversions than there are arguments"},
      {R"(printf("%n", x);)", "'%n' is not supported"},
      {R"(printf("%s", (char*)x);)", "%s is supported only for a string literal"},
      {"printf((char*)x);", "the format must be a string literal"},
      {"__atomic_fetch_add((int*)x, 1, 0);", "use CUDA's, such as atomicAdd"},
  };
  std::string text = R"(#include <cooperative_groups.h>
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    namespace ns { __device__ float missing(int); }
    extern __device__ float elsewhere;
    __global__ void fine(float* x) { if (sizeof(float) == 8) *x = ns::missing(1); }
    __device__ int factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); })";
  for (size_t i = 0; i < cases.size(); ++i)
    text += "\n__global__ void k" + std::to_string(i) + "(float* x, int n) { " + cases[i].statement + " }";

  TranslationUnit unit({"test.cu", text});
  EXPECT_NO_THROW(unit.lower("fine"));
  for (size_t i = 0; i < cases.size(); ++i) {
    size_t line = std::string_view(cases[i].cause).starts_with("recursion") ? 7 : 8 + i;
    EXPECT_THAT(
        errorOf(ErrorKind::Compile, [&] { unit.lower("k" + std::to_string(i)); }),
        AllOf(HasSubstr("test.cu:" + std::to_string(line) + ":"), HasSubstr(cases[i].cause), HasSubstr("help: ")));
  }
}

TEST(Refusals, RecursionThroughPointers) {
  EXPECT_THAT(refusalOf(R"(
    struct Node { Node* next; __device__ virtual int depth() { return next ? 1 + next->depth() : 0; } };
    __global__ void k(int* x) { Node nodes[2]; nodes[0].next = nodes + *x; *x = nodes[x[1]].depth(); })"),
              HasSubstr("recursion is not supported: this may call 'Node::depth'"));
  EXPECT_THAT(refusalOf(R"(
    __device__ int f(void* self, int n) { return n ? ((int (*)(void*, int))self)(self, n - 1) + 1 : 0; }
    __global__ void k(int* x) { *x = f((void*)f, *x); })"),
              HasSubstr("recursion is not supported"));
}

TEST(Names, FindKernelsAsCppDoes) {
  TranslationUnit unit({"test.cu", R"(
    namespace ns { struct Tag {}; template <class T, int N = 2> __global__ void scale(T* x, const float* __restrict__ y) {} }
    namespace { __global__ void hidden() {} }
    extern "C" __global__ void plain() {}
    static __global__ void __launch_bounds__(64, 2) both(int) {}
    template <class T> __global__ void both(T, T) {}
    __global__ void twice(int) {}
    __global__ void twice(float) {}
    __device__ void helper() {}
    void host() { both<<<1, 1>>>(1, 2); })"});
  for (const char* name : {"ns::scale<float, 4>", "ns::scale<Tag>", "::ns::scale<unsigned char, (3 > 2)>", "hidden",
                           "plain", "both", "both<int*>", "host"})
    EXPECT_NO_THROW(unit.lower(name)) << name;
  ASSERT_EQ(unit.kernels().size(), 8u);
  EXPECT_EQ(unit.kernels()[0].signature, "template <class T, int N = 2> ns::scale(T* x, const float* y)");
  EXPECT_TRUE(unit.kernels()[0].isTemplate);
  EXPECT_EQ(unit.kernels()[1].location.line, 3u);

  auto rejection = [&](const char* name) { return errorOf(ErrorKind::Argument, [&] { unit.lower(name); }); };
  EXPECT_THAT(rejection("scale"),
              HasSubstr("its entries are: ns::scale<...>, hidden, plain, both, both<...>, twice, host"));
  EXPECT_THAT(rejection("ns::scale"), HasSubstr("give its template arguments"));
  EXPECT_THAT(rejection("plain<int>"), HasSubstr("'plain' is not a template"));
  EXPECT_THAT(rejection("twice"),
              AllOf(HasSubstr("overloaded"), HasSubstr("test.cu:8:21: note: it could be twice(float)")));
  for (const char* name : {"", "a b", "both<int>; int x", "both<int>, *y = &both<char>", "both<int> + both<int>",
                           "both<int\n>", "both<(>", "both</*>"})
    EXPECT_THAT(rejection(name), HasSubstr("is not the name of a kernel")) << name;

  auto refusal = [&](const char* name) { return errorOf(ErrorKind::Compile, [&] { unit.lower(name); }); };
  EXPECT_THAT(refusal("helper"), HasSubstr("'helper' is a __device__ function"));
  EXPECT_THAT(refusal("ns::scale<nothing>"), HasSubstr("undeclared identifier 'nothing'"));
  EXPECT_THAT(refusal("ns::scale<1, 2, 3>"), HasSubstr("these template arguments do not fit"));
}

TEST(Names, FindVariables) {
  TranslationUnit unit(
      {"test.cu", "namespace ns { static __constant__ short gain[2] = {1, 2}; } __device__ int* p; int host;"});
  EXPECT_THAT(unit.variable("ns::gain").initial,
              testing::ElementsAre(std::byte{1}, std::byte{0}, std::byte{2}, std::byte{0}));
  EXPECT_THAT(errorOf(ErrorKind::Compile, [&] { unit.variable("p"); }), HasSubstr("'p' holds addresses"));
  EXPECT_THAT(errorOf(ErrorKind::Argument, [&] { unit.variable("host"); }),
              HasSubstr("its variables are: ns::gain, p"));
}

TEST(Files, EncodingsAndPathsChangeNothing) {
  std::string clean = Lowered("// cafe\n__global__ void k(float* x) {\n*x += 1;\n}").text();
  for (const char* path : {"/no such/caf\xc3\xa9 \"1\".cu", "-o.cu", "<string>", "-", "", "/tmp"}) {
    Lowered odd(Source{path, "\xef\xbb\xbf// caf\xe9\r\n__global__ void k(float* x) {\r\n*x += 1;\r\n}"});
    EXPECT_EQ(odd.text(), clean) << path;
    EXPECT_EQ(odd.only(ir::Opcode::FAdd).location.line, 3u);
  }
}

TEST(Files, IncludesAreFoundBesideTheSourceAndOnThePath) {
  std::filesystem::path root = testing::TempDir() + "unweave frontend " + std::to_string(getpid());
  std::filesystem::create_directories(root / "include");
  std::ofstream(root / "beside.cuh") << "#define A 1";
  std::ofstream(root / "include/far.h") << "__device__ int far(int v) {\n return v * 3; }";
  Lowered kernel(
      Source{root / "k.cu",
             "#include \"beside.cuh\"\n#include <far.h>\n__global__ void k(int* x) { *x = far(*x) + A + B(2); }",
             {root / "include"},
             {{"B(v)", "v"}}});
  EXPECT_EQ(kernel.only(ir::Opcode::Mul).location.file, (root / "include/far.h").string());
  std::filesystem::remove_all(root);
}

TEST(Files, HostCodeAndItsHeadersParse) {
  EXPECT_NO_THROW(Lowered(R"(
    #include <algorithm>
    #include <cfloat>
    #include <chrono>
    #include <complex>
    #include <cstdint>
    #include <cuda.h>
    #include <device_launch_parameters.h>
    #include <iostream>
    #include <random>
    #include <vector>
    __constant__ float gain;
    __global__ void k(float* x) { *x = std::clamp(*x, FLT_MIN, gain); }
    int main() {
      std::vector<float> a(8), b;
      std::mt19937 random;
      for (float& v : a) v = std::normal_distribution<float>()(random);
      std::swap(a, b);
      std::sort(b.begin(), b.end());
      float* x;
      if (cudaError_t error = cudaMalloc(&x, 32)) std::cerr << cudaGetErrorString(error);
      cudaMemcpyToSymbol(gain, b.data(), 4);
      k<<<dim3(1, 2), 32, 0, nullptr>>>(x);
      printf("%f", std::abs(std::complex<float>(1, 2)));
      memset(malloc(4), 0, 4);
      assert(cudaDeviceSynchronize() == cudaSuccess);
    })"));
}

TEST(Limits, StopSourcesThatAreTooLargeOrTooDeep) {
  auto inKernel = [](const std::string& body) {
    return refusalOf("__global__ void k(int* x, int n) { " + body + " }");
  };
  EXPECT_THAT(refusalOf(std::string(5 << 20, ' ')), HasSubstr("past the limit"));
  EXPECT_THAT(inKernel("*x = " + repeat("(", 5000) + "n" + repeat(")", 5000) + ";"), HasSubstr("nest"));
  EXPECT_THAT(inKernel("*x = " + repeat("!", 1'000'000) + "n;"), HasSubstr("nested too deeply"));
  EXPECT_THAT(inKernel("*x = n" + repeat("+n", 1'000'000) + ";"), HasSubstr("expression is too long"));
  EXPECT_THAT(inKernel("n" + repeat(",n", 1'000'000) + ";"), HasSubstr("expression is too long"));
  EXPECT_THAT(inKernel(repeat("if (n) ; else ", 100'000) + ";"), HasSubstr("nested too deeply"));
  EXPECT_THAT(inKernel(repeat("if (*x) return; *++x = n; ++x;", 1100)), HasSubstr("nested more than 1000 deep"));
  EXPECT_THAT(refusalOf("struct P { float v[100000]; }; __global__ void k(P p) {}"), HasSubstr("the parameters take"));
  EXPECT_THAT(inKernel(repeat("++*(volatile int*)x;", 70'000)), HasSubstr("more than 200000 operations"));
  EXPECT_THAT(refusalOf("__device__ char all[1u << 31]; __global__ void k(int n) { all[n] = 1; }"),
              HasSubstr("'all' has 2147483648 bytes"));
}

TEST(Limits, StopWhatGrowsExponentially) {
  std::string calls = "__device__ float f0(float v) { return v * v; }\n", macros = "#define M0 ;\n";
  for (int i = 1; i <= 60; ++i) {
    std::string last = std::to_string(i - 1), next = std::to_string(i);
    calls.append("__device__ float f")
        .append(next)
        .append("(float v) { return f")
        .append(last)
        .append("(f")
        .append(last)
        .append("(v)); }\n");
    macros.append("#define M").append(next).append(" M").append(last).append(" M").append(last).append("\n");
  }
  EXPECT_THAT(refusalOf(calls + "__global__ void k(float* x) { *x = f60(*x); }"),
              HasSubstr("inlined, the kernel has more than"));
  std::string types = "struct S0 { float v; };\n";
  for (int i = 1; i <= 24; ++i) types += fmt::format("struct S{} {{ S{} a, b; }};\n", i, i - 1);
  EXPECT_THAT(refusalOf(types + "__global__ void k(S24* x) {}"), HasSubstr("too many fields"));
  EXPECT_THAT(refusalOf(macros + "__global__ void k() { M60 }"), HasSubstr("too many tokens"));
}

TEST(Toolchain, IsFound) {
  ToolchainReport report = describeToolchain();
  EXPECT_THAT(report.clangVersion, HasSubstr("22."));
  EXPECT_TRUE(std::filesystem::exists(report.builtinHeaders + "/stddef.h"));
  EXPECT_TRUE(std::filesystem::exists(report.hostHeaders + "/vector"));
}

}  // namespace
}  // namespace unweave::frontend
