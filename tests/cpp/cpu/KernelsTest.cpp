// Kernels without races, which must do on the CPU exactly what they do on the interpreter.
#include <random>

#include "cpu/Kernels.h"

namespace unweave::cpu {
namespace {

using test::butterfly;

struct Case {
  std::string name;
  std::string body;
};

/// Each also sees %v, the thread's element of %x, which is from 0 to 99. %n is ten less than the number of threads.
std::vector<Case> threadCases() {
  return {
      {"NestedBranches", R"(
        %inside = slt %i, %n : bool
        if %inside {
          %small = slt %v, 50:i32 : bool
          %r, %onlyIfSmall = if %small : i32, i32 {
            %twice = mul %v, 2:i32 : i32
            yield %twice, %n
          } else {
            %odd = trunc %v : bool
            %q = if %odd : i32 {
              yield %i
            } else {
              yield %n
            }
            yield %q, undef:i32
          }
          %extra = select %small, %onlyIfSmall, 0:i32 : i32
          %sum = add %r, %extra : i32
          store %mine, %sum
        })"},
      {"LoopsKeepTheLastValueOfEachLane", R"(
        %go = slt 20:i32, %v : bool
        %count, %place, %a, %b = loop %go, 0:i32, %i, %v, 1:i32 : i32, i32, i32, i32 (%k, %p, %u, %w) {
          %next = add %k, 7:i32 : i32
          %further = add %p, 64:i32 : i32
          %mixed = add %u, %p : i32
          %again = slt %next, %v : bool
          yield %again, %next, %further, %w, %mixed
        }
        %c = mul %count, %place : i32
        %d = sub %a, %b : i32
        %e = xor %c, %d : i32
        store %mine, %e)"},
      {"InactiveLanesTouchNothing", R"(
        %valid = slt %v, 30:i32 : bool
        %far = mul %v, 20000000:i32 : i32
        %index = select %valid, %i, %far : i32
        %from = ptr_add %x, %index scale=4 : ptr
        %to = ptr_add %y, %index scale=4 : ptr
        %maybe = select %valid, %from, 0:ptr : ptr
        if %valid {
          %a = load %maybe : i32
          %b = load %from : i8
          store %to, %b
          %old = atomic_add %to, %a : i32
        }
        %never = slt %v, 0:i32 : bool
        if %never {
          %wild = load 0:ptr : i32
          store %mine, %wild
          fail "unreachable"
        })"},
      {"IndicesThatAreUsuallyConsecutive", R"(
        %before = sub %i, 1:i32 : i32
        %clamped = smax %before, 0:i32 : i32
        %wrapped = srem %i, %n : i32
        %line = sdiv %i, %n : i32
        %pa = ptr_add %x, %clamped scale=4 : ptr
        %pb = ptr_add %x, %wrapped scale=4 : ptr
        %pc = ptr_add %x, %line scale=4 : ptr
        %py = ptr_add %y, %wrapped scale=4 : ptr
        %pz = ptr_add %y, %line scale=4 : ptr
        %some = slt 5:i32, %v : bool
        if %some {
          %a = load %pa : i32
          %b = load %pb : i32
          %c = load %pc : i32
          %ab = mul %a, %b : i32
          %0 = atomic_add %py, %ab : i32
          %1 = atomic_add %pz, %c : i32
        })"},
      {"IndicesThatWrap", R"(
        %long = mul %i, 48:i32 : i32
        %byte = trunc %long : i8
        %signed = sext %byte : i64
        %centred = add %signed, 128:i64 : i64
        %pa = ptr_add %x, %centred scale=4 : ptr
        %near = add %i, 2147483643:i32 : i32
        %wide = zext %near : i64
        %back = sub %wide, 2147483643:i64 : i64
        %pb = ptr_add %x, %back scale=4 : ptr
        %flipped = sext %near : i64
        %isNegative = slt %flipped, 0:i64 : bool
        %a = load %pa : i32
        %b = load %pb : i32
        %r = select %isNegative, %a, %b : i32
        store %mine, %r)"},
      {"WideCountersMeetTheirLimits", R"(
        %w = zext %i : i64
        %limit = sext %n : i64
        %below = sub %w, 64:i64 : i64
        %c0 = slt %w, %limit : bool
        %c1 = ule %limit, %w : bool
        %c2 = eq %w, %limit : bool
        %c3 = ult %below, -50:i64 : bool
        %c4 = sle %below, 5000000000:i64 : bool
        %c5 = slt -61:i64, %below : bool
        %r0 = select %c0, 1:i32, 0:i32 : i32
        %r1 = select %c1, 2:i32, %r0 : i32
        %r2 = select %c2, 3:i32, %r1 : i32
        %r3 = select %c3, 4:i32, %r2 : i32
        %r4 = select %c4, %r3, 5:i32 : i32
        %r5 = select %c5, %r4, 6:i32 : i32
        store %mine, %r5)"},
      {"FieldsAndSmallElements", R"(
        %inside = slt %i, %n : bool
        if %inside {
          %struct = ptr_add %x, %i scale=12 : ptr
          %field = ptr_add %struct, 2:i32 scale=4 : ptr
          %a = load %field : i32
          %half = ptr_add %x, %i scale=2 : ptr
          %b = load %half : i16
          %pair = ptr_add %x, %i scale=16 : ptr
          %c = load %pair : i64
          %out = ptr_add %y, %i scale=12 : ptr
          store %out, %a
          %bytes = ptr_add %y, 2000:i32 scale=4 : ptr
          %small = ptr_add %bytes, %i scale=2 : ptr
          store %small, %b
          %longs = ptr_add %y, 2400:i32 scale=4 : ptr
          %large = ptr_add %longs, %i scale=8 : ptr
          store %large, %c
        })"},
      {"WholeStructs", R"(
        %some = slt 3:i32, %v : bool
        if %some {
          %a0 = ptr_add %x, %i scale=12 : ptr
          %a1 = ptr_add %a0, 1:i32 scale=4 : ptr
          %a2 = ptr_add %a0, 2:i32 scale=4 : ptr
          %c = load %a2 : i32
          %b = load %a1 : i32
          %a = load %a0 : i32
          %b0 = ptr_add %x, %v scale=4 : ptr
          %b1 = ptr_add %b0, 1:i32 scale=4 : ptr
          %d = load %b0 : i32
          %e = load %b1 : i32
          %c0 = ptr_add %y, %i scale=12 : ptr
          %c1 = ptr_add %c0, 1:i32 scale=4 : ptr
          %c2 = ptr_add %c0, 2:i32 scale=4 : ptr
          store %c1, %a
          store %c0, %b
          store %c2, %n
          %0 = atomic_add %c0, %c : i32
          %1 = atomic_add %c1, %d : i32
          %2 = atomic_add %c2, %e : i32
          %d0 = ptr_add %y, 1000:i32 scale=4 : ptr
          %d1 = ptr_add %y, 1001:i32 scale=4 : ptr
          %d2 = ptr_add %y, 1002:i32 scale=4 : ptr
          %3 = atomic_add %d2, %a : i32
          %4 = atomic_add %d0, %n : i32
          %5 = atomic_add %d1, %e : i32
          %e0 = ptr_add %d0, %v scale=4 : ptr
          %e1 = ptr_add %d1, %v scale=4 : ptr
          %6 = atomic_add %e0, %b : i32
          %7 = atomic_add %e1, %c : i32
        })"},
      {"FieldsThatAreWrittenAndReadInTurn", R"(
        %p0 = ptr_add %y, %i scale=16 : ptr
        %p1 = ptr_add %p0, 1:i32 scale=4 : ptr
        %p2 = ptr_add %p0, 2:i32 scale=4 : ptr
        store %p0, %v
        %a = load %p1 : i32
        store %p1, %i
        %b = load %p0 : i32
        %c = load %p1 : i32
        %ab = add %a, %b : i32
        %r = mul %ab, %c : i32
        store %p2, %r)"},
      {"PointersInLoopsAndBranches", R"(
        %start = ptr_add %x, %t scale=4 : ptr
        %end = ptr_add %start, %v scale=4 : ptr
        %stop, %sum = loop true, %start, 0:i32 : ptr, i32 (%p, %s) {
          %e = load %p : i32
          %odd = trunc %e : bool
          %q = if %odd : ptr {
            %skip = ptr_add %p, 9:i64 scale=4 : ptr
            yield %skip
          } else {
            %step = ptr_add %p, 5:i32 scale=4 : ptr
            yield %step
          }
          %total = add %s, %e : i32
          %again = ult %q, %end : bool
          yield %again, %q, %total
        }
        %last = load %stop : i32
        %r = mul %sum, %last : i32
        store %mine, %r)"},
      {"InterleavedLocal", R"(
        %array = local 400:i64 zeroed : ptr
        %own = ptr_add %array, %v scale=4 : ptr
        store %own, %i
        %fixed = ptr_add %array, 17:i32 scale=4 : ptr
        %old = atomic_add %fixed, %v : i32
        %count, %sum = loop true, 0:i32, %old : i32, i32 (%k, %s) {
          %at = ptr_add %array, %k scale=4 : ptr
          %e = load %at : i32
          %term = mul %e, %k : i32
          %total = add %s, %term : i32
          %next = add %k, 1:i32 : i32
          %again = slt %next, 100:i32 : bool
          yield %again, %next, %total
        }
        store %mine, %sum)"},
      {"LocalsThatEscape", R"(
        %large = local 100000:i64 : ptr
        %holder = local 8:i64 : ptr
        %deep = ptr_add %large, %v scale=1000 : ptr
        store %deep, %i
        store %deep, 3:i8
        %odd = trunc %v : bool
        %either = select %odd, %deep, %own.x : ptr
        store %holder, %either
        %found = load %holder : ptr
        %r = load %found : i32
        store %mine, %r)"},
      {"Atomics", R"(
        %bin = ptr_add %y, %v scale=4 : ptr
        %p1 = ptr_add %bin, 100:i32 scale=4 : ptr
        %p2 = ptr_add %bin, 200:i32 scale=4 : ptr
        %p3 = ptr_add %bin, 300:i32 scale=4 : ptr
        %p4 = ptr_add %bin, 400:i32 scale=4 : ptr
        %p5 = ptr_add %bin, 500:i32 scale=4 : ptr
        %p6 = ptr_add %bin, 600:i32 scale=4 : ptr
        %p7 = ptr_add %bin, 700:i32 scale=4 : ptr
        %p8 = ptr_add %y, 800:i32 scale=4 : ptr
        %p9 = ptr_add %mine, 1000:i32 scale=4 : ptr
        %minus = sub 0:i32, %i : i32
        %f = stof %v : f32
        %0 = atomic_add %bin, %f : f32
        %1 = atomic_smin %p1, %minus : i32
        %2 = atomic_umax %p2, %minus : i32
        %3 = atomic_xor %p3, %i : i32
        %4 = atomic_or %p4, %i : i32
        %5 = atomic_inc %p5, 2:i32 : i32
        %6 = atomic_dec %p6, 5:i32 : i32
        %7 = atomic_cas %p7, 0:i32, %v : i32
        %odd = trunc %v : bool
        if %odd {
          %8 = atomic_add %p8, %f : f32
          %9 = atomic_exchange %p9, %v : i32
          %10 = atomic_add %p9, %9 : i32
        })"},
      {"OneOfTheLanesThatCollideTakesTheValue", R"(
        %few = urem %v, 3:i32 : i32
        %at = ptr_add %x, %few scale=4 : ptr
        %cell = ptr_add %at, 3000:i32 scale=4 : ptr
        %taken = atomic_exchange %cell, 0.0:f32 : f32
        %bits = bitcast %taken : i32
        %0 = atomic_add %y, %bits : i32)"},
      {"AWalkDownColumnsThatLanesLeaveApart", R"(
        %inside = slt %i, %n : bool
        if %inside {
          %rows = urem %v, 9:i32 : i32
          %count, %r = loop true, 0:i32, %v : i32, i32 (%k, %s) {
            %line = mul %k, %n : i32
            %index = add %line, %i : i32
            %from = ptr_add %x, %index scale=4 : ptr
            %to = ptr_add %y, %index scale=4 : ptr
            %e = load %from : i32
            %quotient = sdiv %s, 3:i32 : i32
            %total = add %quotient, %e : i32
            store %to, %total
            %next = add %k, 1:i32 : i32
            %again = slt %next, %rows : bool
            yield %again, %next, %total
          }
          %both = mul %count, %r : i32
          store %mine, %both
        })"},
      {"TapesOfUnevenLength", R"(
        %tape = tape : tape
        %length = mul %v, 9:i32 : i32
        %go = slt 0:i32, %length : bool
        %count, %end = loop %go, 0:i32, %i : i32, i32 (%k, %h) {
          %odd = trunc %h : bool
          %place = add %i, %k : i32
          %long = sext %h : i64
          push %tape, %k, %odd, %place, %long, %go
          %product = mul %h, 31:i32 : i32
          %hash = lshr %product, 1:i32 : i32
          %next = add %k, 1:i32 : i32
          %again = slt %next, %length : bool
          yield %again, %next, %hash
        }
        %most = in_step_max %count : i32
        %any = slt 0:i32, %most : bool
        %zero, %r = loop %any, %most, 0:i32 : i32, i32 (%left, %s) {
          %j = sub %left, 1:i32 : i32
          %ran = slt %j, %count : bool
          %total = if %ran : i32 {
            %k2, %odd2, %place2, %long2, %go2 = pop %tape : i32, bool, i32, i64, bool
            %h2 = trunc %long2 : i32
            %both = and %odd2, %go2 : bool
            %a = select %both, %k2, %place2 : i32
            %b = mul %s, %a : i32
            %c = add %b, %h2 : i32
            yield %c
          } else {
            yield %s
          }
          %more = slt 0:i32, %j : bool
          yield %more, %j, %total
        }
        store %mine, %r)"},
  };
}

/// Each also sees %cell, the thread's element of the shared array %s, which holds its %v.
std::vector<Case> blockCases() {
  return {
      {"ValuesLiveAcrossBarriers", R"(
        %array = local 8:i64 : ptr
        %tape = tape : tape
        store %array, %i
        push %tape, %v, %block
        %odd = trunc %v : bool
        %first = load %s : i32
        %count = barrier_count %odd : i32
        %other = urem %v, 7:i32 : i32
        %there = ptr_add %s, %other scale=4 : ptr
        %0 = atomic_add %there, %count : i32
        barrier
        %a = load %cell : i32
        %b = load %array : i32
        %c, %d = pop %tape : i32, i32
        %e = select %odd, %first, %d : i32
        %ab = mul %a, %b : i32
        %ce = mul %c, %e : i32
        %r = add %ab, %ce : i32
        store %mine, %r)"},
      {"BarriersInLoopsAndBranches", R"(
        %rounds = load %s : i32
        %left, %p, %q = loop true, %rounds, %v, %t : i32, i32, i32 (%k, %a, %b) {
          %odd = trunc %k : bool
          %c = if %odd : i32 {
            barrier
            store %cell, %a
            barrier
            %other = urem %b, 7:i32 : i32
            %there = ptr_add %s, %other scale=4 : ptr
            %e = load %there : i32
            %sum = add %e, %a : i32
            yield %sum
          } else {
            yield %a
          }
          %next = sub %k, 13:i32 : i32
          %wants = slt %t, %next : bool
          %wanting = barrier_count %wants : i32
          %again = ne %wanting, 0:i32 : bool
          yield %again, %next, %b, %c
        }
        %pq = mul %p, %q : i32
        %r = add %pq, %left : i32
        store %mine, %r)"},
      {"WorkThatIsTheSameInEveryGang", R"(
        %strides = tape : tape
        %halfCommon = tape : tape
        %lane = and %tx, 3:i32 : i32
        %ofLane = ptr_add %s, %lane scale=4 : ptr
        %first = load %ofLane : i32
        barrier
        %rounds, %last, %own = loop true, 0:i32, 16:i32, %first : i32, i32, i32 (%round, %k, %sum) {
          %low = slt %t, %k : bool
          %beyond = add %t, %k : i32
          %partner = urem %beyond, 7:i32 : i32
          %there = ptr_add %s, %partner scale=4 : ptr
          %other = if %low : i32 {
            %found = load %there : i32
            yield %found
          } else {
            yield %k
          }
          barrier
          if %low {
            store %cell, %other
          }
          barrier
          push %strides, %k, %first
          push %halfCommon, %k
          %grown = add %sum, %other : i32
          %next = ashr %k, 1:i32 : i32
          %later = add %round, 1:i32 : i32
          %again = slt 1:i32, %next : bool
          yield %again, %later, %next, %grown
        }
        %left, %total = loop true, %rounds, %own : i32, i32 (%count, %u) {
          %stride, %kept = pop %strides : i32, i32
          %isOdd = trunc %block : bool
          %w = if %isOdd : i32 {
            barrier
            %head = load %s : i32
            yield %head
          } else {
            yield %u
          }
          %scaled = mul %u, %stride : i32
          %shifted = add %scaled, %kept : i32
          %mixed = xor %shifted, %w : i32
          %fewer = sub %count, 1:i32 : i32
          %more = slt 0:i32, %fewer : bool
          yield %more, %fewer, %mixed
        }
        %any = slt -1:i32, %v : bool
        if %any {
          %top = pop %halfCommon : i32
          %a = mul %top, %last : i32
          %r = add %a, %total : i32
          store %mine, %r
        })"},
      {"ButterflySums", butterfly("v", "a") + R"(
        store %mine, %a
        %some = slt 30:i32, %v : bool
        if %some {)" + butterfly("a", "b") +
                            R"(
          store %mine, %b
        })"},
      {"Votes", R"(
        %some = slt 20:i32, %v : bool
        if %some {
          %active = active_mask : i32
          %odd = trunc %v : bool
          %all = ballot %active, %odd : i32
          %half = and %t, 16:i32 : i32
          %tile = shl 65535:i32, %half : i32
          %near = ballot %tile, %odd : i32
          warp_barrier %active
          %a = mul %all, %near : i32
          %r = add %a, %active : i32
          store %mine, %r
        })"},
  };
}

/// Every form of one shuffle, each storing to its own part of %y.
Case shuffleCase(std::string_view kind, bool isTransposed) {
  std::string body = R"(
    %f = stof %v : f32
    %half = and %t, 16:i32 : i32
    %tile = shl 65535:i32, %half : i32
    %uniform = and %n, 7:i32 : i32
    %some = slt 10:i32, %v : bool
  )";
  int count = 0;
  auto add = [&](std::string_view mask, std::string_view selector, std::string_view width) {
    body += fmt::format(R"(%r{0} = shuffle_{1} {2}, %f, {3}, {4} {5} : f32
                           %p{0} = ptr_add %mine, {0}:i32 scale=1200 : ptr
                           store %p{0}, %r{0}
                        )",
                        count++, kind, mask, selector, width, isTransposed ? "transposed" : "");
  };
  add("-1:i32", "1:i32", "32:i32");
  add("-1:i32", "11:i32", "8:i32");
  add("-1:i32", "%uniform", "32:i32");
  add("-1:i32", "%uniform", "8:i32");
  body += "if %some {\n";
  add("-1:i32", "16:i32", "32:i32");
  add("%tile", "5:i32", "32:i32");
  add("%tile", "%v", "16:i32");
  add("1048575:i32", "%uniform", "32:i32");
  return {fmt::format("Shuffle_{}{}", kind, isTransposed ? "_transposed" : ""), body + "}"};
}

std::vector<Case> allCases() {
  std::vector<Case> cases = threadCases();
  for (const auto& [name, body] : blockCases()) {
    cases.push_back({name, R"(%s = shared 512:i64, 64:i64 : ptr
                              %cell = ptr_add %s, %t scale=4 : ptr
                              store %cell, %v
                              barrier)" +
                               body});
  }
  for (std::string_view kind : {"index", "up", "down", "xor"})
    for (bool isTransposed : {false, true}) cases.push_back(shuffleCase(kind, isTransposed));
  return cases;
}

class Kernels : public testing::TestWithParam<Case> {};

TEST_P(Kernels, AgreeWithTheInterpreter) {
  std::string body = "%own.x = ptr_add %x, %i scale=4 : ptr\n %v = load %own.x : i32\n" + GetParam().body;
  std::vector<int> input(4000);
  std::seed_seq seed = {1};
  std::mt19937 random(seed);
  for (int& element : input) element = static_cast<int>(random() % 100);

  const std::pair<test::BlockShape, bool> variants[] = {{{64, 1, 1}, false}, {{64, 1, 1}, true},  {{37, 1, 1}, false},
                                                        {{8, 3, 2}, false},  {{19, 2, 2}, false}, {{1, 7, 1}, true}};
  for (auto [block, isWide] : variants) {
    auto run = [&, block = block, isWide = isWide](const runtime::Executable& kernel) {
      std::vector<int> x = input, y(x.size());
      int threads = static_cast<int>(3 * block[0] * block[1] * block[2]);
      test::runKernel(kernel, {{3, 1, 1}, block, 576}, x, y, threads - 10, test::selecting(isWide));
      y.insert(y.end(), x.begin(), x.end());
      return y;
    };
    std::vector<int> expected = run(*check::interpret(test::kernelOf(body, block)));
    std::vector<int> actual = run(*compile(test::kernelOf(body, block)));
    auto [wrong, right] = std::ranges::mismatch(actual, expected);
    ASSERT_EQ(wrong, actual.end()) << "element " << wrong - actual.begin() << " is " << *wrong << ", not " << *right
                                   << ", with a block of " << testing::PrintToString(block);
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, Kernels, testing::ValuesIn(allCases()), [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace unweave::cpu
