"""Errors matter to the entries that reach them, and to no others."""

import re

import pytest
from kernels import module, raises, zeros

import unweave as uw

# Each case is some declarations that have an error, and a statement that reaches it. An identifier that starts with
# `absent` is declared nowhere.
REACHED = {
    "typedef": ("typedef absent_t real;", "real y = 0.5f; *x = y;"),
    "alias_chain": ("using a = absent_t; using b = a;", "*x = b(0.5f);"),
    "alias_template": ("template <class T> using a = absent_t;", "*x = a<float>(0.5f);"),
    "macro": ("#define REAL absent_t\n", "REAL y = 0.5f; *x = y;"),
    "template_argument": (
        "typedef absent_t real; template <class T> __device__ float f(float v) { return T(v); }",
        "*x = f<real>(0.5f);",
    ),
    "default_template_argument": (
        "typedef absent_t real; template <class T = real> __device__ float f(float v) { return T(v); }",
        "*x = f(0.5f);",
    ),
    "default_class_argument": ("typedef absent_t real; template <class T = real> struct S { T v; };", "*x = S<>{1}.v;"),
    "field": ("struct S { absent_t a; float b; };", "*x = ((S*)x)->b;"),
    "field_typedef": ("typedef absent_t real; struct S { real a; float b; };", "*x = ((S*)x)->b;"),
    "field_initializer": ("struct S { float a = absent; };", "S s; *x = s.a;"),
    "field_skipped": ("struct S { ABSENT(absent, 3) ; float b; };", "*x = ((S*)x)->b;"),
    "fields_macro": ("struct S { ABSENT_FIELDS void f(); float b; };", "*x = ((S*)x)->b;"),
    "partial_specializations_body": (
        """template <class T> struct S { static const int v = 1; };
        template <class T> struct S<T*> { absent_t a; static const int v = 2; };""",
        "*x = S<float*>::v;",
    ),
    "bit_field": ("struct S { int a : absent; int b : 4; };", "*x = ((S*)x)->b;"),
    "base": ("struct S : absent_t { float b; };", "*x = ((S*)x)->b;"),
    "base_typedef": ("typedef absent_t B; struct S : B { float b; };", "*x = ((S*)x)->b;"),
    "alignment": ("constexpr int A = absent; struct alignas(A) S { float b; };", "*x = sizeof(S);"),
    "attribute_macro": ("ABSENT_PACKED struct S { char a; float b; };", "*x = sizeof(S);"),
    "constant": ("constexpr int N = absent;", "*x = N;"),
    "constant_type": ("constexpr absent_t N = 0.5;", "*x = N;"),
    "constant_chain": ("const int M = absent; const int N = M + 1;", "*x = N;"),
    "array_bound": ("constexpr int N = absent; typedef float A[N];", "*x = sizeof(A);"),
    "enumerator": ("enum E { A = absent, B };", "*x = B;"),
    "enumerator_chain": ("constexpr absent_t N = 4; enum E { A = N, B };", "*x = B;"),
    "enum_base": ("enum E : absent_t { A };", "*x = sizeof(E);"),
    "variable": ("__device__ float table[2] = {1, absent};", "*x = table[0];"),
    "static_member": ("struct S { static constexpr float v = absent; };", "*x = S::v;"),
    "member_typedef": ("struct S { typedef absent_t T; };", "*x = S::T(0.5f);"),
    "default_argument": ("__device__ float f(float v = absent) { return v; }", "*x = f();"),
    "default_argument_of_prototype": (
        "__device__ float f(float v = absent); __device__ float f(float v) { return v; }",
        "*x = f();",
    ),
    "callee": ("__device__ void g(float* x) { absent(x); } __device__ void f(float* x) { g(x); }", "f(x);"),
    "function_pointer": ("__device__ void g(float* x) { absent(x); } __device__ auto p = g;", "p(x);"),
    "dropped_call": ("__device__ void f(float* x, absent_t = 0) { *x = 1; }", "f(x);"),
    "dropped_static_call": ("struct S { absent_t a; static __device__ void f(float* x) { *x = 1; } };", "S::f(x);"),
    "dropped_by_typedef": ("typedef absent_t S;", "S::f(x);"),
    "dropped_loop": ("absent_t items;", "for (float item : items) *x += item;"),
    "dropped_case": ("constexpr absent_t N = 0;", "switch (int(*x)) { case N: *x = 1; }"),
    "dropped_initializer": (
        "constexpr absent_t N = 1; struct S { float a = 0; __device__ S() : a(N) {} };",
        "*x = S().a;",
    ),
    "overload": (
        "__device__ float f(absent_t) { return 1; } __device__ float f(double) { return 2; }",
        "*x = f(1.f);",
    ),
    "overload_by_typedef": (
        "typedef absent_t real; __device__ float f(real*) { return 1; } __device__ float f(void*) { return 2; }",
        "*x = f(x);",
    ),
    "overload_by_result": (
        "__device__ absent_t f(float) { return 1; } __device__ float f(double) { return 2; }",
        "*x = f(1.f);",
    ),
    "overload_by_macro": (
        "ABSENT_DEVICE float f(float) { return 1; } __device__ float f(double) { return 2; }",
        "*x = f(1.f);",
    ),
    "overload_skipped": (
        "typedef float real; __device__ float f(double) { return 2; } ABSENT_DEVICE real f(real) { return 1; }",
        "*x = f(1.f);",
    ),
    "overload_after_macro": (
        "ABSENT_BEGIN(a) __device__ float f(float) { return 1; } __device__ float f(double) { return 2; }",
        "*x = f(1.f);",
    ),
    "overload_of_library": ("__device__ absent_t exp(absent_t v) { return 1; }", "*x = exp(*x);"),
    "overload_by_using": ("using absent::sin;", "*x = sin(*x);"),
    "overload_by_condition": (
        """constexpr bool On = absent; template <bool> struct If {}; template <> struct If<true> { using T = float; };
        template <class U> __device__ typename If<On && sizeof(U)>::T f(U) { return 1; }
        __device__ float f(double) { return 2; }""",
        "*x = f(1.f);",
    ),
    "overload_of_method": (
        "struct S { __device__ float f(absent_t) { return 1; } __device__ float f(double) { return 2; } };",
        "*x = S().f(1.f);",
    ),
    "overload_of_constructor": (
        "struct S { float v; __device__ S(absent_t) : v(1) {} __device__ S(double) : v(2) {} };",
        "*x = S(1.f).v;",
    ),
    "specialization": (
        "template <class T> struct S { static const int v = 1; }; template <> struct S<absent_t> { enum { v = 2 }; };",
        "*x = S<float>::v;",
    ),
    "specialization_by_typedef": (
        """typedef absent_t real; template <class T> struct S { static const int v = 1; };
        template <> struct S<real> { static const int v = 2; };""",
        "*x = S<float>::v;",
    ),
    "partial_specialization": (
        """template <class T, int> struct S { static const int v = 1; };
        template <class T> struct S<T, absent> { static const int v = 2; };""",
        "*x = S<float, 1>::v;",
    ),
    "function_specialization": (
        "template <class T> __device__ float f(T) { return 1; } template <> __device__ float f(absent_t) { return 2; }",
        "*x = f(1.f);",
    ),
    "destructor": ("struct S { float* x; __device__ ~S() { absent(x); } }; struct T { S s; };", "T t{{x}};"),
    "virtual": (
        """struct B { __device__ virtual float f() { return 1; } };
        struct D : B { __device__ float f() override { return absent; } };""",
        "D d; B* b = &d; *x = b->f();",
    ),
    "instance": ("template <class T> __device__ float f(T v) { return v.absent; }", "*x = f(1.f);"),
    "instance_first_used_by_host": (
        """template <class T> struct S { typename T::absent a; static __device__ void f(float* x) { *x = 1; } };
        void host() { S<float> s; }""",
        "S<float>::f(x);",
    ),
    "instance_behind_another": (
        """template <class T> struct I { typename T::absent a; }; void host() { I<float> i; }
        template <class T> struct S { I<T> i; static __device__ void f(float* x) { *x = 1; } };
        void other() { S<float> s; }""",
        "S<float>::f(x);",
    ),
    "deduced_result": ("__device__ auto f() { return absent; }", "*x = f();"),
    "host_function": ("float absent_here(); __host__ __device__ float f() { return absent_here(); }", "*x = f();"),
    "lambda": ("", "[&] { absent(x); }();"),
    "directive_in_body": ("__device__ float f() {\n#if ABSENT(1)\nreturn 1;\n#endif\nreturn 2; }", "*x = f();"),
    "operator": (
        """struct V { __device__ operator float() const { return 2; } };
        __device__ float operator%(V, absent_t) { return 1; } __device__ float operator%(V, double) { return 2; }""",
        "*x = V() % 1.f;",
    ),
    "operator_against_built_in": (
        """struct V { __device__ operator int() const { return 2; } };
        __device__ int operator^(V, absent_t) { return 1; }""",
        "*x = V() ^ 1;",
    ),
}

# The same, but the statement keeps clear of the error, and stores 7.
UNREACHED = {
    "host_code": ("void run(absent_t h) { absent::gemm(h, 1); for (auto a : absent) { if (a) } }", "*x = 7;"),
    "host_macros": ("ABSENT_MODULE(name, m) { m.def(1); }\nABSENT_REGISTER(a, &b);", "*x = 7;"),
    "host_overload": ("void f(absent_t) {} __device__ float f(float v) { return v; }", "*x = f(7);"),
    "local_namesake": ("absent_t handle;", "float handle = 7; *x = handle;"),
    "field_namesake": ("absent_t handle; struct S { float handle; };", "*x = S{7}.handle;"),
    "other_method": ("struct S { float v; __device__ float g(absent_t) { return absent; } };", "*x = S{7}.v;"),
    "host_members": (
        "struct S { float v; __device__ S() : v(7) {} S(absent_t a) : v(a) {} void load() { absent(); } };",
        "*x = S().v;",
    ),
    "method_of_other_class": (
        "struct A { __device__ float f(absent_t); }; struct B { __device__ float f() { return 7; } };",
        "*x = B().f();",
    ),
    "other_overloads_body": (
        "__device__ float f(int) { return absent; } __device__ float f(float v) { return v; }",
        "*x = f(7.f);",
    ),
    "other_instance": (
        """template <class T> __device__ float f(T v) { return v.x; }
        __global__ void other(float* x) { *x = f(1.f); }""",
        "*x = f(float2{7});",
    ),
    "other_class_instance": (
        """template <class T> struct S { typename T::type v; }; struct F { using type = float; };
        void host() { S<int> s; }""",
        "*x = S<F>{7}.v;",
    ),
    "other_specializations_body": (
        "template <class T> struct S { static const int v = 7; }; template <> struct S<int> { absent_t v; };",
        "*x = S<float>::v;",
    ),
    "explicit_instance": (
        "template <class T> __device__ float f(T v) { return v; } template __device__ float f<absent_t>(absent_t);",
        "*x = f(7);",
    ),
    "variable": ("__device__ absent_t table[2] = {1, 2}; __constant__ float other = absent;", "*x = 7;"),
    "dynamic_class": ("struct D { __device__ virtual float f() { return absent; } }; void host() { D d; }", "*x = 7;"),
    "using_directive": ("using namespace absent;", "*x = 7;"),
    "attribute_namesake": ("absent_t device, global;", "*x = 7;"),
    "concept": ("template <class T> concept Any = true; __device__ float f(Any auto v) { return v; }", "*x = f(7);"),
}


def source_of(cases):
    """Names are made to differ between the cases, since a damaged name is suspect in every namespace."""
    lines = []
    for number, (case, (declarations, statement)) in enumerate(cases.items()):
        text = f"{declarations}\n__global__ void kernel(float* x) {{ {statement} }}"
        text = re.sub(r"\b([A-Zabfgp]|real|REAL|table|handle|On|If)\b(?<!\d\.f)", rf"\g<1>{number}", text)
        lines.append(f'namespace in_{case} {{\n#line 1 "{case}"\n{text}\n}}')
    return "\n".join(lines)


@pytest.mark.parametrize("case", REACHED)
def test_an_error_that_is_reached_is_refused_in_clangs_words(case):
    with pytest.raises(uw.CompileError, match=rf"(?m)^{case}:\d+:\d+: error: (?!the entry needs)") as refusal:
        module(source_of(REACHED))[f"in_{case}::kernel"]
    assert "absent" in str(refusal.value).lower()


@pytest.mark.parametrize("case", UNREACHED)
def test_an_error_that_is_not_reached_is_no_matter(case):
    x = zeros(1)
    module(source_of(UNREACHED), "interpreter")[f"in_{case}::kernel"][1, 1](x)
    assert x[0] == 7


TEMPLATES = """
typedef absent_t real;
template <class T> __global__ void half_of(float* x) { *x = T(*x / 2); }
template <class T> __global__ void first(float* x) { *x = T{7}.x; }
void launch(absent_t x) { first<float><<<1, 1>>>(nullptr); }
ABSENT_EXPORT(1) __global__ void swallowed(float* x) {}
__constant__ absent_t table[2];
"""


def test_what_is_named_from_outside():
    with raises(uw.CompileError, "unknown type name 'absent_t'"):
        module(TEMPLATES)["half_of<real>"]
    with raises(uw.CompileError, "source.cu:4:", "'float' is not a structure"):
        module(TEMPLATES)["first<float>"]
    with raises(uw.CompileError, "source.cu:6:", "ABSENT_EXPORT"):
        module(TEMPLATES)["swallowed"]
    with raises(uw.CompileError, "source.cu:7:", "absent_t"):
        module(TEMPLATES).symbol("table")
    x = zeros(1)
    module(TEMPLATES)["first<float2>"][1, 1](x)
    assert x[0] == 7


@pytest.mark.parametrize(
    ("text", "cause"),
    [("#error not configured", "not configured"), ("#if ABSENT(2)\n#endif", "ABSENT"), ("void f() {", "'}'")],
)
def test_an_error_that_could_affect_anything_spoils_the_file(text, cause):
    with raises(uw.CompileError, cause):
        uw.compile(f"__global__ void k() {{}}\n{text}\n")


def test_the_real_headers_of_libraries_are_never_read(tmp_path):
    headers = ["cuda_runtime_api.h", "cuda_fp16.h", "cublas_v2.h", "torch/extension.h", "cub/block/block_scan.cuh"]
    for header in headers:
        (tmp_path / header).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / header).write_text("#error this is the real one\n")
    (tmp_path / "neighbour.h").write_text("constexpr int seven = 7;\n")
    source = "".join(f"#include <{header}>\n" for header in [*headers, "neighbour.h"])
    x = zeros(1)
    uw.compile(source + "__global__ void k(float* x) { *x = seven; }", include_dirs=[tmp_path]).k[1, 1](x)
    assert x[0] == 7


def test_host_functions_are_held_to_the_same_rule():
    loaded = uw.compile("""#include <cublas_v2.h>
    template <class T> __global__ void fill(T* x, T value) { *x = __nv_bfloat16(value); }
    __global__ void broken(float* x) { *x = absent; }
    float pick(absent_t) { return 1; }
    float pick(double) { return 2; }
    void multiply(float* x) { cublasSscal(x); }
    void fine(float* x) { fill<<<1, 1>>>(x, 7.f); }
    void calls_library(float* x) { fine(x); multiply(x); }
    void launches_broken(float* x) { broken<<<1, 1>>>(x); }
    void loses_overload(float* x) { fill<<<1, 1>>>(x, pick(1.f)); }""")
    for name, line in {"calls_library": 6, "launches_broken": 3, "loses_overload": 4}.items():
        with raises(uw.CompileError, f"source.cu:{line}:"):
            loaded[name]
    x = zeros(1)
    loaded.fine(x)
    assert x[0] == 7
