// What the IR looks like. tests/python/language/test_language.py tests what it computes.
#include <cstring>
#include <set>

#include "frontend/Lowered.h"

namespace unweave::frontend {
namespace {

using enum ir::Opcode;
using ir::Type;
using testing::ElementsAre;
using testing::IsEmpty;

std::set<Type> accessedTypes(const Lowered& kernel) {
  std::set<Type> types;
  for (const ir::Op* load : kernel.all(Load)) types.insert(load->result()->type());
  for (const ir::Op* store : kernel.all(Store)) types.insert(store->operand(1)->type());
  return types;
}

TEST(Shape, AnEarlyReturnIsOneIf) {
  Lowered kernel("__global__ void k(float* x, int n) { int i = threadIdx.x; if (i >= n) return; x[i] = 1; }");
  ir::Op& branch = kernel.only(If);
  EXPECT_TRUE(branch.operand(0)->definedBy(SLt));
  EXPECT_EQ(branch.numResults(), 0u);
  EXPECT_TRUE(branch.region(1).isEmpty());
  EXPECT_EQ(kernel.count(Exit), 0u);
}

TEST(Shape, ACountedLoopStepsAndTestsAtTheTopOfItsBody) {
  Lowered kernel(R"(__global__ void k(float* x, int n) {
    for (int i = threadIdx.x; i < n; ++i) { if (x[i] < 0) continue; x[i] = 1; } })");
  ir::Op& loop = kernel.only(Loop);
  ASSERT_EQ(loop.numResults(), 1u);
  ir::Carried i{loop, 0};
  EXPECT_EQ(i.argument()->name, "i");
  ir::Op* step = i.next()->definedBy(Add);
  ASSERT_TRUE(step);
  EXPECT_EQ(step->operand(0), i.argument());
  EXPECT_TRUE(step->hasFlag(ir::flag::NoSignedWrap));
  ir::Op* test = loop.region().yield().operand(0)->definedBy(SLt);
  ASSERT_TRUE(test);
  EXPECT_EQ(test->operand(0), i.next());
}

TEST(Shape, WhatOutlivesABreakHasASlotOfItsOwn) {
  Lowered kernel(R"(__global__ void k(const float* x, int* found, int n) {
    int i = 0;
    for (; i < n; ++i) { if (x[i] < 0) break; found[i + 1] = 0; }
    *found = i; })");
  ir::Op& loop = kernel.only(Loop);
  ASSERT_EQ(loop.numResults(), 2u);
  ir::Carried counter{loop, 0}, last{loop, 1};
  EXPECT_TRUE(counter.result()->isUnused());
  auto yieldsUndefined = [&](const auto& arm) { return arm->yield().operand(counter.next()->index())->isUndefined(); };
  EXPECT_TRUE(std::ranges::any_of(counter.next()->op()->regions(), yieldsUndefined));
  EXPECT_TRUE(last.initial()->isUndefined());
  EXPECT_TRUE(last.argument()->isUnused());
}

TEST(Shape, AMaximumIsASelectOnItsComparison) {
  for (const char* maximum : {"a < b ? b : a", "std::max(a, b)", "std::max(x[0], x[1])", "std::max(x[0], b + 1)",
                              "x[0] < x[1] ? x[1] : x[0]"}) {
    Lowered kernel(std::string("__global__ void k(float* x, float a, float b) { x[2] = ") + maximum + "; }");
    ir::Op& choice = kernel.only(Select);
    EXPECT_THAT(kernel.only(FLt).operands(), ElementsAre(choice.operand(2), choice.operand(1))) << maximum;
    EXPECT_EQ(choice.operand(0), kernel.only(FLt).result());
    EXPECT_EQ(kernel.count(If), 0u) << maximum;
  }
}

TEST(Shape, UnrollingTurnsALocalArrayIntoValues) {
  Lowered kernel(R"(__global__ void k(float* x, int n) {
    float sum[4][6] = {};
    for (int t = 0; t < n; ++t)
      for (int i = 0; i < 4; ++i)
        for (int j = i; j < 6; ++j) sum[i][j] += x[t + i] * x[j];
    for (auto& row : sum)
      for (float v : row) *x++ = v; })");
  EXPECT_EQ(kernel.count(Local), 0u);
  EXPECT_EQ(kernel.count(Loop), 1u);
}

TEST(Shape, PragmasDecideUnrolling) {
  auto loops = [](const std::string& pragma, int trips) {
    return Lowered("__global__ void k(float* x) {\n" + pragma + "\nfor (int i = 0; i < " + std::to_string(trips) +
                   "; ++i) x[i] += 1; }")
        .count(Loop);
  };
  EXPECT_EQ(loops("", 3), 0u);
  EXPECT_EQ(loops("#pragma unroll 1", 3), 1u);
  EXPECT_EQ(loops("", 40), 1u);
  EXPECT_EQ(loops("#pragma unroll", 40), 0u);
  EXPECT_EQ(loops("#pragma unroll", 100000), 1u);
}

TEST(Shape, OnlyTheSourcesArithmeticMayContract) {
  Lowered kernel("__global__ void k(float* x) { x[0] = __fadd_rn(__expf(x[1]) * x[2], __builtin_logf(x[3])); }");
  EXPECT_TRUE(kernel.only(FMul).hasFlag(ir::flag::Contract));
  EXPECT_FALSE(kernel.only(FAdd).hasFlag(ir::flag::Contract));
  EXPECT_TRUE(kernel.only(Exp).hasFlag(ir::flag::Approximate));
  EXPECT_FALSE(kernel.only(Log).hasFlag(ir::flag::Approximate));
}

TEST(Shape, AnArrayInAStructBoundsItsIndex) {
  auto bound = [](const std::string& statement) {
    Lowered kernel("struct S { int n; float v[5]; }; __global__ void k(S* s, float* x, int i) { " + statement + " }");
    int64_t largest = 0;
    for (const ir::Op* address : kernel.all(PtrAdd)) largest = std::max(largest, address->attributes.bound);
    EXPECT_EQ(kernel.count(SExt), 0u);
    return largest;
  };
  EXPECT_EQ(bound("*x = s->v[i];"), 5);
  EXPECT_EQ(bound("*x = (&s->v[i])[-1];"), 0);
  EXPECT_EQ(bound("*(double*)x = *(double*)&s->v[i];"), 0);
}

TEST(Shape, StorageHasItsNameAndElement) {
  Lowered kernel(R"(__global__ void k(double* x, int i) {
    __shared__ double2 tile[4][8];
    extern __shared__ float a[];
    extern __shared__ int b[];
    short mine[7];
    mine[i] = 1;
    *x = tile[i][i].y + a[i] + b[i] + mine[i + 1]; })");
  ir::Op& local = kernel.only(Local);
  EXPECT_EQ(local.result()->name, "mine");
  EXPECT_EQ(local.attributes.stride, 2);
  std::vector<ir::Op*> shared = kernel.all(Shared);
  ASSERT_EQ(shared.size(), 2u);
  EXPECT_EQ(shared[0]->result()->name, "tile");
  EXPECT_TRUE(shared[0]->operand(0)->is(512));
  EXPECT_EQ(shared[0]->attributes.stride, 16);
  EXPECT_EQ(shared[1]->operand(0), kernel.function->parameter(ir::launch_operand::SharedBytes));
}

TEST(Shape, DynamicSharedArraysAlias) {
  Lowered kernel(R"(extern __shared__ int a[], b[];
    __global__ void k(int* x) { a[0] = 1; b[0] = 2; *x = a[0]; })");
  EXPECT_TRUE(kernel.all(Store).back()->operand(1)->is(2));
}

TEST(Shape, AConditionalLoadStaysConditional) {
  Lowered kernel("__global__ void k(int* x) { __shared__ int s; *x = threadIdx.x == 0 ? s : 0; }");
  EXPECT_TRUE(kernel.only(Load).parentOp()->is(If));
}

TEST(Shape, AVariableThatTheHostMaySetIsNotFolded) {
  Lowered kernel(R"(static __constant__ int a = 1; static __device__ int b = 2; constexpr int c[] = {3, 4};
    __global__ void k(int* x) { *x = a + b + c[1]; })");
  EXPECT_EQ(kernel.count(Load), 2u);
}

TEST(Shape, OperationsAreLocatedInTheUsersInnermostFunction) {
  Lowered kernel(R"(#include <algorithm>
    __device__ float f(float v) {
      return std::max(expf(v), v);
    }
    __global__ void k(float* x) {
      atomicAdd(x, f(x[1]));
    })");
  EXPECT_EQ(kernel.only(Exp).location.line, 3u);
  EXPECT_EQ(kernel.only(FLt).location.line, 3u);
  EXPECT_EQ(kernel.only(AtomicAdd).location.line, 6u);
  EXPECT_EQ(kernel.only(AtomicAdd).location.file, "test.cu");
}

TEST(Copies, FloatsStayFloatsAndPointersStayPointers) {
  TranslationUnit unit({"test.cu", R"(
    #include <array>
    #include <utility>
    struct Base { float a; };
    struct Derived : Base { float b[3]; float* p; };
    struct Nested { float2 v[2]; float* p[2]; };
    struct Large { float v[1000]; float* p; };
    template <class T> __device__ T pass(T value) { return value; }
    template <class T> __global__ void exercise(T* x, T** y, T given, int i) {
      T local[2] = {};
      local[i] = pass(x[i]);
      std::swap(local[0], given);
      new (x) T(given);
      [&] { new (y[i]) T(local[i]); }();
    }
    __global__ void sized(float3* x, const float* y, int n) {
      memcpy(x, y, n * sizeof(float3));
      memset(x + 1, 0, n * sizeof(float));
      memmove(x, x + 1, 24);
    })"});
  for (const char* type :
       {"float2", "float4", "Derived", "Nested", "Large", "std::array<float, 3>", "std::array<Derived, 40>"}) {
    Entry entry = unit.lower(std::string("exercise<") + type + ">");
    ir::verify(*entry.function);
    EXPECT_THAT(ir::print(*entry.function), testing::Not(testing::ContainsRegex("bitcast|ptr_to_int|load [^\n]*: i")))
        << type;
  }
  Entry sized = unit.lower("sized");
  EXPECT_THAT(ir::print(*sized.function), testing::Not(testing::ContainsRegex("load [^\n]*: i|store [^\n]*:i")));
}

TEST(Copies, PaddingIsLeftAlone) {
  Lowered kernel("struct S { char c; double d; }; __global__ void k(S* s) { s[0] = s[1]; }");
  EXPECT_THAT(accessedTypes(kernel), ElementsAre(Type::I8, Type::F64));
  EXPECT_EQ(kernel.count(Store), 2u);
}

TEST(Copies, AVectorKeepsItsAlignment) {
  Lowered kernel("__global__ void k(float4* x, volatile float* y) { x[0] = x[1]; *y = 0; }");
  std::vector<int64_t> alignments;
  for (const ir::Op* load : kernel.all(Load)) alignments.push_back(load->attributes.align);
  EXPECT_THAT(alignments, ElementsAre(16, 0, 8, 0));
  EXPECT_TRUE(kernel.all(Store).back()->hasFlag(ir::flag::Volatile));
}

std::string synchronisation(const std::string& body, const std::string& functions = "") {
  return Lowered(functions + "__global__ void k(int* x, int n) { int t = threadIdx.x; " + body + " }")
      .sequence({Exit, Barrier, Store});
}

TEST(Exits, AreMarkedOnlyAheadOfABarrier) {
  EXPECT_EQ(synchronisation("if (t >= n) return; __syncthreads();"), "exit barrier");
  EXPECT_EQ(synchronisation("if (t < n) __syncthreads();"), "barrier");
  EXPECT_EQ(synchronisation("if (t < n) __syncthreads(); return;"), "barrier");
  EXPECT_EQ(synchronisation("__syncthreads(); if (t >= n) return; *x = 1;"), "barrier store");
}

TEST(Exits, AreMarkedInAFunctionThatEndsTheKernel) {
  std::string body = "__device__ void body(int t, int n) { if (t >= n) return; __syncthreads(); }";
  EXPECT_EQ(synchronisation("body(t, n);", body), "exit barrier");
  EXPECT_EQ(synchronisation("body(t, n); *x = 1;", body), "barrier store");
}

TEST(Exits, ComeBeforeTheBarrierWithAllThatLeadsToThem) {
  EXPECT_EQ(synchronisation("if (t < n) __syncthreads(); else { *x = 1; return; }"), "store exit barrier");
  EXPECT_EQ(synchronisation("if (t > n || x[t]) { *x = 1; return; } __syncthreads();"),
            "store exit store exit barrier");
  EXPECT_EQ(synchronisation("for (int i = 0; i < n; ++i) { if (x[i] == t) { *x = 1; return; } __syncthreads(); }"),
            "store exit barrier");
  EXPECT_EQ(synchronisation("for (int i = 0; i < 2; ++i) { if (x[i] == t) return; __syncthreads(); }"),
            "exit barrier exit barrier");
}

TEST(Exits, SurvivorsMeetAgainAtTheJoin) {
  Lowered kernel(R"(__global__ void k(int* x, int n) {
    int t = threadIdx.x;
    if (t < n) { if (x[t]) return; x[t] = 1; }
    __syncthreads(); })");
  EXPECT_EQ(kernel.sequence({Exit, Store, Barrier}), "exit store barrier");
  EXPECT_TRUE(kernel.only(Barrier).parentOp()->parentOp()->is(Launch));
}

TEST(Entries, ParametersBecomeLeaves) {
  Lowered kernel(R"(struct Base { bool on; }; struct P : Base { float w[2]; const double2* v; };
                    __global__ void k(P p, unsigned char) { if (p.on) printf("%f", p.w[1] + p.v->y); })");
  std::vector<std::string> names;
  for (const ir::Value* parameter : kernel.function->body().arguments()) names.push_back(parameter->name);
  EXPECT_THAT(std::vector(names.begin() + ir::launch_operand::Count, names.end()),
              ElementsAre("p.on", "p.w[0]", "p.w[1]", "p.v", "arg1"));
  EXPECT_EQ(kernel.function->parameter(7)->type(), Type::I8);
  EXPECT_EQ(kernel.function->buffer(10).layout, (ir::Layout{16, {{0, Type::F64}, {8, Type::F64}}}));
  EXPECT_TRUE(kernel.parameters[0].members[2].members[0].isConst);
  EXPECT_THAT(kernel.globals, IsEmpty());
}

TEST(Entries, GlobalsComeWithWhatTheyPointTo) {
  Lowered kernel(R"(namespace ns { __constant__ float table[3] = {1, 2, 3}; }
                    __device__ float unused;
                    __device__ const float* cursor = ns::table + 2;
                    __global__ void k(float* x) { *x = *cursor; })");
  ASSERT_EQ(kernel.globals.size(), 2u);
  const Global &cursor = kernel.globals[0], &table = kernel.globals[1];
  ASSERT_EQ(cursor.relocations.size(), 1u);
  EXPECT_EQ(cursor.relocations[0].target, 1u);
  EXPECT_EQ(cursor.relocations[0].addend, 8);
  EXPECT_FALSE(cursor.isReadOnly);
  EXPECT_THAT(kernel.function->buffer(8).pointsInto, ElementsAre(9));
  EXPECT_EQ(table.type.name, "ns::table");
  EXPECT_TRUE(table.isReadOnly);
  std::array<float, 3> values{};
  ASSERT_EQ(table.initial.size(), sizeof values);
  std::memcpy(values.data(), table.initial.data(), sizeof values);
  EXPECT_THAT(values, ElementsAre(1, 2, 3));
}

TEST(Entries, AgreeOnTheAddressesOfFunctions) {
  TranslationUnit unit({"test.cu", R"(
    __device__ int f() { return 1; } __device__ int g() { return 2; } __device__ int h() { return 3; }
    __device__ int (*table[])() = {f, g};
    __global__ void a(int* x) { *x = table[*x](); }
    __global__ void b(int* x) { *x = (*x ? h : g)() + table[*x](); })"});
  EXPECT_EQ(unit.lower("b").globals[0].initial, unit.lower("a").globals[0].initial);
}

TEST(Printing, WritesStringsAndWidthsIntoTheFormat) {
  Lowered kernel(
      R"(__global__ void k(int* x, size_t n) { *x = printf("%-5s|%*d %d %.2f%%\n", "5%", 3, *x, n, 0.5f); })");
  EXPECT_EQ(kernel.only(Print).attributes.text, "5%%   |%3d %lld %.2f%%\n");
  EXPECT_EQ(kernel.only(Print).operands().size(), 3u);
  EXPECT_TRUE(kernel.only(Store).operand(1)->is(5));
}

TEST(Printing, AnAssertionFailsWithItsTextAndLine) {
  Lowered kernel("#include <cassert>\n__global__ void k(int n) {\n  assert(n < 3);\n}");
  EXPECT_EQ(kernel.only(Fail).attributes.text, "assertion failed: n < 3");
  EXPECT_EQ(kernel.only(Fail).location.line, 3u);
}

}  // namespace
}  // namespace unweave::frontend
